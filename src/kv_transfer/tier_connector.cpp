#include "kv_transfer/tier_connector.h"

#include <algorithm>

namespace quire {

TierConnector::TierConnector(const Parts& parts, const EngineOptions& options, const Digest& model,
                             const std::function<void()>& wake)
    : tier_set_(options, model),
      copier_(parts.backend, parts.cache.pool(), parts.cache.layout()),
      handovers_(parts.cache.offers(), copier_, options.tiers.handover_expiry, wake),
      saver_(parts.cache.write_back(), copier_, tier_set_.used, wake),
      restorer_(parts, sequences_, copier_, tier_set_, wake) {
  parts.scheduler.transfers().set_fetcher(restorer_);
  if (tier_set_.used.empty()) return;
  parts.cache.write_back().set_handler(
      [this](const CachedSequence& sequence, std::span<const StatePart> saved, bool fresh) {
        tiers::KeyChain& keys = sequences_.at(sequence.id).keys(sequence);
        if (!fresh) keys.date(system_clock().calendar());
        saver_.add(keys, saved, fresh);
      });
}

void TierConnector::add(const Sequence& sequence, SequenceTransfer transfer) {
  sequences_.emplace(sequence.cached.id, std::move(transfer));
}

void TierConnector::remove(const Sequence& sequence) {
  const CachedSequence& cached = sequence.cached;
  restorer_.release_handover(cached);
  if (sequence.offer) handovers_.add(cached, sequences_.at(cached.id), *sequence.offer);
  sequences_.erase(cached.id);
}

void TierConnector::poll() {
  restorer_.poll();
  handovers_.poll();
  saver_.poll();
}

std::optional<Duration> TierConnector::due() const {
  const std::optional<Duration> fetches = restorer_.due();
  const std::optional<Duration> handovers = handovers_.due();
  return fetches && handovers ? std::min(fetches, handovers) : std::max(fetches, handovers);
}

}  // namespace quire
