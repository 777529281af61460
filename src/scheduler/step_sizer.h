#pragma once

#include "spec/sampling.h"
#include "spec/step.h"

namespace quire {

/// Learns from past steps how long prompt tokens and the encoder take, and says how much fits the next one.
class StepSizer {
 public:
  /// What is left of one step for prompts.
  struct Budget {
    double seconds = 0;
    int fewest_tokens = 0;  ///< These fit however long they take: fewer would mostly pay for reading the weights.
    int most_tokens = 0;

    bool spent() const { return most_tokens <= 0 || (seconds <= 0 && fewest_tokens <= 0); }
  };

  /// Where steps stream their weights, a small one fetches nearly as much as a large one, so none is cut short.
  /// `sparsity` is as in SchedulerLimits.
  StepSizer(const KvLayout& layout, const Vision& vision, bool streams_weights = false, int sparsity = 1)
      : layout_(layout), vision_(vision), streams_weights_(streams_weights), sparsity_(sparsity) {}

  /// What computing these tokens takes. 0 until a prompt has been measured.
  double seconds(TokenRange tokens) const;

  Budget budget(bool beside_streams, int most_tokens, int prompts = 1) const;

  void set_loading(bool is_loading) { is_loading_ = is_loading; }

  /// How many of `wanted`, from its start, fit a budget that is not spent. At least one.
  int fit(const Budget& budget, TokenRange wanted) const;

  void spend(Budget& budget, TokenRange tokens) const;

  /// How many tokens of the rest of a stage fit, likewise. Each patch counts as one of the budget's fewest tokens.
  int fit(const Budget& budget, const EncoderPiece& rest) const;

  void spend(Budget& budget, const EncoderPiece& piece) const;

  /// A piece's part of all the work on its tile.
  double share(const EncoderPiece& piece) const;

  /// The time to encode one of a tile's tokens, in prompt tokens. 1 until both have been measured.
  double relative_cost(const TileSpan& tile) const;

  /// `had_prompts` speaks of the rows alone.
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

  /// For each of a tile's tokens: in one stage, and in all.
  double multiplications(const EncoderPiece& piece) const;
  double multiplications(const TileSpan& tile) const;

  const KvLayout& layout_;
  const Vision& vision_;
  bool streams_weights_;
  int sparsity_;
  bool is_loading_ = false;
  Rate per_token_;
  Rate per_key_;
  Rate per_decode_step_;
  Rate per_multiplication_;
};

}  // namespace quire
