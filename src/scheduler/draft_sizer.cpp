#include "scheduler/draft_sizer.h"

#include <algorithm>
#include <cmath>
#include <utility>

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

/// A pass of a draft model, in steps of one stream, until one has been timed.
constexpr double kAssumedPassShare = 0.1;
constexpr double kPassFading = 0.9;

// A trial tries so many tokens, with at most so many streams. There are several at first, and then one after each long
// run of steps without a round.
constexpr int kTrialTokens = 2;
constexpr int kMostTrialStreams = 4;
constexpr int kFirstTrials = 4;
constexpr int kStepsBetweenTrials = 64;

}  // namespace

DraftSizer::DraftSizer(bool streams_weights, bool has_draft_model)
    : assumed_weight_rows_(streams_weights ? kAssumedStreamedWeightRows : kAssumedWeightRows) {
  if (has_draft_model) trials_ = kFirstTrials;
}

void DraftSizer::observe_pass(double seconds) {
  pass_seconds_ = std::lerp(seconds, pass_seconds_.value_or(seconds), kPassFading);
}

void DraftSizer::observe_round(const Round& round) {
  round_ = round;
}

int DraftSizer::sure_drafts(const Sequence& sequence, int streams) const {
  return std::max(sequence.forced_drafts, trials_ > 0 && streams <= kMostTrialStreams ? kTrialTokens : 0);
}

double DraftSizer::least_chance_to_draw(const Round& round, int drawing) const {
  if (mean_seconds_ == 0) return round.streams / (round.streams + assumed_weight_rows_);
  const double row_seconds = seconds_per_row();
  const double pass_seconds = pass_seconds_.value_or(kAssumedPassShare * step_seconds(1));
  const double host_seconds = host_seconds_.value_or(0);
  const double seconds = step_seconds(round.streams) + round.rows * row_seconds + round.seconds;
  // The first pass also costs the overlap of steps.
  const double once = pass_seconds + (round.rows == 0 ? host_seconds : 0);
  const double rate =
      (round.streams + round.tokens) / (round.rows == 0 ? std::max(seconds, host_seconds) : seconds + host_seconds);
  return rate * (row_seconds + once / std::max(drawing, 1)) + kChanceMargin;
}

void DraftSizer::observe(int rows, double seconds) {
  const bool had_round = std::exchange(round_, {}).streams > 0;
  steps_without_round_ = had_round ? 0 : steps_without_round_ + 1;
  if (had_round && trials_ > 0) --*trials_;
  if (trials_ == 0 && steps_without_round_ >= kStepsBetweenTrials) trials_ = 1;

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
  double seconds = step_seconds(static_cast<int>(streams.size()));
  // After a round of passes, the overlap is lost anyway.
  const double overlapped_rate = host_seconds_ && round_.rows == 0 ? tokens / std::max(seconds, *host_seconds_) : 0;
  seconds += host_seconds_.value_or(0) + round_.seconds;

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

  for (std::size_t stream = 0; stream < streams.size(); ++stream) {
    const Sequence& sequence = *streams[stream];
    const int sure = round_.rows > 0 ? sure_drafts(sequence, static_cast<int>(streams.size())) : sequence.forced_drafts;
    const int more = std::min(std::min(sure, sequence.draft.size) - counts_[stream], rows);
    if (more <= 0) continue;
    counts_[stream] += more;
    rows -= more;
  }
  return counts_;
}

bool DraftSizer::is_worth_waiting(std::span<Sequence* const> streams, int rows) {
  return std::ranges::any_of(choose(streams, rows), [](int count) { return count > 0; });
}

}  // namespace quire
