#pragma once

#include <optional>
#include <span>
#include <vector>

#include "formats/config.h"
#include "spec/attention_span.h"
#include "spec/step.h"

namespace quire {

/// A rotary embedding: how fast each pair of a head's dimensions turns with the position.
struct Rope {
  std::vector<double> frequencies;
  double magnitude = 1;
  std::vector<int> axes;     ///< For each pair, the axis of a Place that turns it. Empty for the first alone.
  int extended_context = 0;  ///< The context that YaRN stretches the original one to, or 0.
  int revision = 0;          ///< As `Model::revision`.

  /// LongRoPE has other frequencies for a sequence of at most `short_context` tokens.
  int short_context = 0;
  std::vector<double> short_frequencies;

  /// Llama 4's scale of queries: the magnitude times 1 + beta * ln(1 + the whole periods before the position).
  struct Growth {
    double beta = 0;
    int period = 1;
    KvBound bound;  ///< It stops growing where the number of keys does.

    bool operator==(const Growth&) const = default;
  };
  std::optional<Growth> growth;

  struct Defaults {
    double theta = 10000;
    int head_dim = 0;
    int context = 0;
    double share = 1;          ///< Of a head that turns.
    int original_context = 0;  ///< LongRoPE's, if the config has it outside the parameters.
  };

  /// From a `rope_scaling` or `rope_parameters` object, if there is one. An unknown type is refused.
  static Rope read(const std::optional<Config>& parameters, const Defaults& defaults);

  /// Gives rows and columns every third pair each, as far as `mrope_section` or else `usual` says.
  void interleave_axes(const std::optional<Config>& parameters, const std::vector<int>& usual);

  /// Gives time, rows and columns runs of pairs in turn, as long as the config's `mrope_section` or else `usual` says.
  void split_axes(const Config& config, const std::vector<int>& usual);

  /// The first so many of a head's dimensions are paired.
  int head_dim() const { return 2 * static_cast<int>(frequencies.size()); }

  /// Writes the cosines and then the sines for one place. Angles are in double precision, since a float's error
  /// grows with the position. `is_long` says that the place's sequence has outgrown `short_context`.
  void fill(const Place& place, std::span<float> out, bool is_long = false) const;

  bool operator==(const Rope&) const = default;
};

}  // namespace quire
