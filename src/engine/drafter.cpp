#include "engine/drafter.h"

#include <cmath>

namespace quire {

void Drafter::run_round(const Plan& step) {
  scheduler_.begin(step);
  while (const DraftScheduler::Pass* pass = scheduler_.next_pass()) {
    const Duration start = clock_.elapsed();
    if (!run(*pass)) return scheduler_.discard();
    scheduler_.commit(drawn_, clock_.elapsed() - start);
  }
}

bool Drafter::run(const DraftScheduler::Pass& pass) {
  samples_.entries.clear();
  samples_.rows.clear();
  for (const auto& [sequence, place] : pass.draws) {
    request_of_(*sequence).sampler.describe_draft(sequence->slot(), place, samples_);
  }
  const StepResult result = executor_.draft(pass.batch, pass.long_rows, samples_);
  if (!result.failure.empty()) return false;

  drawn_.assign(pass.draws.size(), {});
  for (std::size_t output = 0; output < drawn_.size(); ++output) {
    const SampledRow& row = result.rows[output];
    if (!row.is_finite) continue;
    const auto [sequence, place] = pass.draws[output];
    Request& request = request_of_(*sequence);
    const auto confidence = static_cast<float>(std::exp(row.logit - row.highest) / row.total);
    drawn_[output] = {row.token, request.model_proposer->take(place, row.token, confidence, request.sequence.draft)};
  }
  return true;
}

}  // namespace quire
