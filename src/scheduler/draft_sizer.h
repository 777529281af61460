#pragma once

#include <span>
#include <vector>

#include "scheduler/sequence.h"

namespace quire {

/// Learns from past steps what one more row costs, and says which drafted tokens are worth theirs. A lone stream mostly
/// waits for the weights, so a fair draft token pays; among many, a row costs as much as a token, and none does.
/// A token that a model has yet to draw must also pay for its part of a pass.
///
/// Where steps overlap, one with drafts does not, and so must also make up for the host's time.
class DraftSizer {
 public:
  /// What the passes of a draft model have come to, since the last step.
  struct Round {
    int streams = 0;
    int rows = 0;       ///< Tokens drawn,
    double tokens = 0;  ///< and how many of them are expected to be right.
    double seconds = 0;
  };

  /// Where steps stream their weights, a row is taken to fetch experts of its own, until their times show otherwise.
  explicit DraftSizer(bool streams_weights = false, bool has_draft_model = false);

  /// For each stream, how many tokens of its draft to try: at most `rows` in all. Valid until the next call.
  std::span<const int> choose(std::span<Sequence* const> streams, int rows);

  /// With a step in flight: whether what is left of the drafts after its tokens is worth waiting for it.
  bool is_worth_waiting(std::span<Sequence* const> streams, int rows);

  /// The chance above which one more token for each of `drawing` streams is worth a pass and its rows.
  double least_chance_to_draw(const Round& round, int drawing) const;

  /// The tokens to draw and try whatever they cost. Now and then a few streams get some, so that no estimate can keep
  /// itself from being corrected.
  int sure_drafts(const Sequence& sequence, int streams) const;

  void observe_pass(double seconds);
  void observe_round(const Round& round);

  /// The host's work on a step, which an overlap hides.
  void observe_host(double seconds);

  /// Of a step without prompts.
  void observe(int rows, double seconds);

  double seconds_per_row() const;

 private:
  /// Of a step without drafts.
  double step_seconds(int streams) const { return mean_seconds_ + (streams - mean_rows_) * seconds_per_row(); }

  double assumed_weight_rows_;

  /// A straight line through the steps' times, in which old steps fade.
  double weight_ = 0;
  double mean_rows_ = 1;
  double mean_seconds_ = 0;
  double row_spread_ = 0;    ///< The sum of squares about the mean.
  double joint_spread_ = 0;  ///< The sum of products about the means.

  std::optional<double> host_seconds_;
  std::optional<double> pass_seconds_;
  Round round_;                ///< Before the next step.
  std::optional<int> trials_;  ///< Steps that are still to try a draft model's tokens. None without one.
  int steps_without_round_ = 0;
  std::vector<int> counts_;
};

}  // namespace quire
