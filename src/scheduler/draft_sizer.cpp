#include "scheduler/draft_sizer.h"

#include <algorithm>

namespace quire {
namespace {

constexpr double kStepFading = 0.97;

/// While all steps have had the same rows, reading the weights is taken to cost as much as this many more.
constexpr double kAssumedWeightRows = 3;
constexpr double kAssumptionSpread = 8;

/// The least share of a step's time that is put down to its rows, however the noise falls.
constexpr double kLeastRowShare = 0.1;

/// A draft token must beat its cost by this chance, since both are only estimates.
constexpr double kChanceMargin = 0.05;

}  // namespace

void DraftSizer::observe(int rows, double seconds) {
  weight_ = weight_ * kStepFading + 1;
  const double more_rows = rows - mean_rows_;
  mean_rows_ += more_rows / weight_;
  mean_seconds_ += (seconds - mean_seconds_) / weight_;
  row_spread_ = row_spread_ * kStepFading + more_rows * (rows - mean_rows_);
  joint_spread_ = joint_spread_ * kStepFading + more_rows * (seconds - mean_seconds_);
}

double DraftSizer::seconds_per_row() const {
  const double assumed = mean_seconds_ / (mean_rows_ + kAssumedWeightRows);
  const double fitted = (joint_spread_ + kAssumptionSpread * assumed) / (row_spread_ + kAssumptionSpread);
  return std::clamp(fitted, kLeastRowShare * mean_seconds_ / mean_rows_, mean_seconds_ / mean_rows_);
}

std::span<const int> DraftSizer::choose(std::span<Sequence* const> streams, int rows) {
  counts_.assign(streams.size(), 0);
  const double row_seconds = seconds_per_row();
  auto tokens = static_cast<double>(streams.size());
  double seconds = mean_seconds_ + (tokens - mean_rows_) * row_seconds;

  // The likeliest draft token goes first, for as long as that raises the tokens to be expected for each second.
  for (; rows > 0 && seconds > 0; --rows) {
    int* likeliest = nullptr;
    double chance = tokens / seconds * row_seconds + kChanceMargin;
    for (std::size_t stream = 0; stream < streams.size(); ++stream) {
      const Draft& draft = streams[stream]->draft;
      if (counts_[stream] == draft.size || draft.chances[counts_[stream]] <= chance) continue;
      chance = draft.chances[counts_[stream]];
      likeliest = &counts_[stream];
    }
    if (likeliest == nullptr) break;
    ++*likeliest;
    tokens += chance;
    seconds += row_seconds;
  }
  return counts_;
}

}  // namespace quire
