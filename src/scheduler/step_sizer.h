#pragma once

#include "base/step.h"

namespace quire {

/// Learns from past steps how long prompt tokens take, and says how many fit the next one.
class StepSizer {
 public:
  /// What is left of one step for prompts.
  struct Budget {
    double seconds = 0;
    int fewest_tokens = 0;  ///< These fit however long they take: fewer would mostly pay for reading the weights.
    int most_tokens = 0;

    bool spent() const { return most_tokens <= 0 || (seconds <= 0 && fewest_tokens <= 0); }
  };

  explicit StepSizer(const KvLayout& layout) : layout_(layout) {}

  Budget budget(bool beside_streams, int most_tokens) const;

  /// How many of `wanted`, from its start, fit a budget that is not spent. At least one.
  int fit(const Budget& budget, TokenRange wanted) const;

  void spend(Budget& budget, TokenRange tokens) const;

  void observe(const Batch& batch, bool had_prompts, const StepTiming& timing);

 private:
  /// A ratio of two sums in which old terms fade.
  struct Rate {
    double seconds = 0;
    double units = 0;

    void add(double more_seconds, double more_units);
    double value() const { return units > 0 ? seconds / units : 0; }
  };

  /// The keys that these tokens read, over all layers.
  double keys(TokenRange tokens) const;
  double seconds(TokenRange tokens) const;

  const KvLayout& layout_;
  Rate per_token_;
  Rate per_key_;
  Rate per_decode_step_;
};

}  // namespace quire
