#include "scheduler/draft_sizer.h"

#include <algorithm>
#include <cmath>

namespace quire {
namespace {

constexpr double kStepFading = 0.97;

/// While all steps have had the same rows, reading the weights is taken to cost as much as this many more.
constexpr double kAssumedWeightRows = 3;
constexpr double kAssumedStreamedWeightRows = 0.25;
constexpr double kAssumptionSpread = 8;

/// The least share of a step's time that is put down to its rows, however the noise falls.
constexpr double kLeastRowShare = 0.1;

/// A draft token must beat its cost by this chance, since both are only estimates.
constexpr double kChanceMargin = 0.05;

}  // namespace

DraftSizer::DraftSizer(bool streams_weights)
    : assumed_weight_rows_(streams_weights ? kAssumedStreamedWeightRows : kAssumedWeightRows) {}

void DraftSizer::observe(int rows, double seconds) {
  weight_ = weight_ * kStepFading + 1;
  const double more_rows = rows - mean_rows_;
  mean_rows_ += more_rows / weight_;
  mean_seconds_ += (seconds - mean_seconds_) / weight_;
  row_spread_ = row_spread_ * kStepFading + more_rows * (rows - mean_rows_);
  joint_spread_ = joint_spread_ * kStepFading + more_rows * (seconds - mean_seconds_);
}

void DraftSizer::observe_host(double seconds) {
  host_seconds_ = std::lerp(seconds, host_seconds_.value_or(seconds), kStepFading);
}

double DraftSizer::seconds_per_row() const {
  const double assumed = mean_seconds_ / (mean_rows_ + assumed_weight_rows_);
  const double fitted = (joint_spread_ + kAssumptionSpread * assumed) / (row_spread_ + kAssumptionSpread);
  return std::clamp(fitted, kLeastRowShare * mean_seconds_ / mean_rows_, mean_seconds_ / mean_rows_);
}

std::span<const int> DraftSizer::choose(std::span<Sequence* const> streams, int rows) {
  counts_.assign(streams.size(), 0);
  const double row_seconds = seconds_per_row();
  auto tokens = static_cast<double>(streams.size());
  double seconds = mean_seconds_ + (tokens - mean_rows_) * row_seconds;
  const double overlapped_rate = host_seconds_ ? tokens / std::max(seconds, *host_seconds_) : 0;
  seconds += host_seconds_.value_or(0);

  // The likeliest draft token goes first, for as long as that raises the tokens to be expected for each second.
  for (; rows > 0 && seconds > 0; --rows) {
    int* likeliest = nullptr;
    double chance = tokens / seconds * row_seconds + kChanceMargin;
    for (std::size_t stream = 0; stream < streams.size(); ++stream) {
      const Draft& draft = streams[stream]->draft;
      const int next = counts_[stream] + (streams[stream]->awaits_token() ? 1 : 0);
      if (next >= draft.size || draft.chances[next] <= chance) continue;
      chance = draft.chances[next];
      likeliest = &counts_[stream];
    }
    if (likeliest == nullptr) break;
    ++*likeliest;
    tokens += chance;
    seconds += row_seconds;
  }
  if (tokens <= overlapped_rate * seconds) std::ranges::fill(counts_, 0);
  return counts_;
}

bool DraftSizer::is_worth_waiting(std::span<Sequence* const> streams, int rows) {
  return std::ranges::any_of(choose(streams, rows), [](int count) { return count > 0; });
}

}  // namespace quire
