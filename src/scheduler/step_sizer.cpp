#include "scheduler/step_sizer.h"

#include <algorithm>

namespace quire {
namespace {

/// How long a cancel or a new request waits for a step, at most, unless the model is too large for that.
constexpr double kStepSeconds = 0.1;
constexpr int kFewestAlone = 64;

/// Beside streams, prompts may add this many of the streams' usual token times to a step.
constexpr double kTokenTimes = 4;
constexpr double kAssumedTokenSeconds = 0.005;
constexpr int kFewestBesideStreams = 4;

constexpr double kFading = 0.75;

}  // namespace

void StepSizer::Rate::add(double more_seconds, double more_units) {
  seconds = seconds * kFading + more_seconds;
  units = units * kFading + more_units;
}

StepSizer::Budget StepSizer::budget(bool beside_streams, int most_tokens) const {
  if (per_token_.units == 0) return {0, kFewestAlone, most_tokens};
  if (!beside_streams) return {kStepSeconds, kFewestAlone, most_tokens};
  const double usual = per_decode_step_.units > 0 ? per_decode_step_.value() : kAssumedTokenSeconds;
  return {std::clamp(kStepSeconds - usual, usual, kTokenTimes * usual), kFewestBesideStreams, most_tokens};
}

double StepSizer::keys(TokenRange tokens) const {
  const TokenIndex middle = tokens.begin + tokens.size() / 2;
  double keys = 0;
  for (const KvGroup& group : layout_.groups) {
    keys += static_cast<double>(group.blocks_per_page) *
            (group.reach.recent(middle).size() + group.reach.pinned(middle).size());
  }
  return keys * tokens.size();
}

double StepSizer::seconds(TokenRange tokens) const {
  return tokens.size() * per_token_.value() + keys(tokens) * per_key_.value();
}

int StepSizer::fit(const Budget& budget, TokenRange wanted) const {
  int most = std::min(wanted.size(), budget.most_tokens);
  int fitting = std::clamp(budget.fewest_tokens, 1, most);
  while (fitting < most && budget.seconds > 0) {
    const int tried = (fitting + most + 1) / 2;
    if (seconds({wanted.begin, wanted.begin + tried}) <= budget.seconds) {
      fitting = tried;
    } else {
      most = tried - 1;
    }
  }
  return fitting;
}

void StepSizer::spend(Budget& budget, TokenRange tokens) const {
  budget.seconds -= seconds(tokens);
  budget.fewest_tokens -= tokens.size();
  budget.most_tokens -= tokens.size();
  if (budget.seconds < seconds({tokens.end, tokens.end + 1})) budget.seconds = 0;
}

void StepSizer::observe(const Batch& batch, bool had_prompts, const StepTiming& timing) {
  if (!had_prompts) return per_decode_step_.add(to_seconds(timing.total), 1);
  double all_keys = 0;
  for (const BatchEntry& entry : batch.entries) all_keys += keys(entry.tokens);
  per_token_.add(to_seconds(timing.total - timing.attention), batch.rows());
  per_key_.add(to_seconds(timing.attention), all_keys);
}

}  // namespace quire
