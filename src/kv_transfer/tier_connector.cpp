#include "kv_transfer/tier_connector.h"

#include <algorithm>

namespace quire {

Transfers::Transfers(const Parts& parts, const EngineOptions& options, const Digest& model,
                     const std::function<void()>& wake)
    : cache_(parts.cache),
      outside_(options, model),
      copier_(parts.backend, cache_.pool(), cache_.layout()),
      handovers_(cache_.offers(), copier_, options.tiers.handover_expiry, wake),
      saver_(cache_, copier_, outside_.shelves, wake),
      restorer_(parts.scheduler, cache_.layout(), copier_, outside_, wake) {
  parts.scheduler.set_fetcher(restorer_);
  if (outside_.shelves.empty()) return;
  cache_.set_keeper([this](CachedSequence& sequence, std::span<const StatePart> kept, bool fresh) {
    tiers::KeyChain& keys = static_cast<Job&>(sequence).keys();
    if (!fresh) keys.date(system_clock().calendar());
    saver_.add(keys, kept, fresh);
  });
}

void Transfers::tend() {
  restorer_.tend();
  handovers_.tend();
  saver_.tend();
}

std::optional<Duration> Transfers::due() const {
  const std::optional<Duration> fetches = restorer_.due();
  const std::optional<Duration> handovers = handovers_.due();
  return fetches && handovers ? std::min(fetches, handovers) : std::max(fetches, handovers);
}

void Transfers::job_ended(Job& job) {
  restorer_.release_handover(job);
  if (!job.offer) return;
  if (job.update.finish == FinishReason::cancelled) return cache_.offers().withdraw(*job.offer);
  handovers_.add(job, *job.offer);
}

void Transfers::add_stats(EngineStats& stats) {
  stats.tiers = outside_.stats();
  stats.pending_writes = pending_writes();
  stats.handovers = handovers_.size();
}

}  // namespace quire
