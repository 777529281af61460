#pragma once

#include <span>
#include <vector>

#include "scheduler/sequence.h"

namespace quire {

/// Learns from past steps what one more row costs, and says which drafted tokens are worth theirs. A lone stream mostly
/// waits for the weights, so a fair draft token pays; among many, a row costs as much as a token, and none does.
///
/// Where steps overlap, one with drafts does not, and so must also make up for the host's time.
class DraftSizer {
 public:
  /// Where steps stream their weights, a row is taken to fetch experts of its own, until their times show otherwise.
  explicit DraftSizer(bool streams_weights = false);

  /// For each stream, how many tokens of its draft to try: at most `rows` in all. Valid until the next call.
  std::span<const int> choose(std::span<Sequence* const> streams, int rows);

  /// With a step in flight: whether what is left of the drafts after its tokens is worth waiting for it.
  bool is_worth_waiting(std::span<Sequence* const> streams, int rows);

  /// The host's work on a step, which an overlap hides.
  void observe_host(double seconds);

  /// Of a step without prompts.
  void observe(int rows, double seconds);

  double seconds_per_row() const;

 private:
  double assumed_weight_rows_;

  /// A straight line through the steps' times, in which old steps fade.
  double weight_ = 0;
  double mean_rows_ = 1;
  double mean_seconds_ = 0;
  double row_spread_ = 0;    ///< The sum of squares about the mean.
  double joint_spread_ = 0;  ///< The sum of products about the means.

  std::optional<double> host_seconds_;
  std::vector<int> counts_;
};

}  // namespace quire
