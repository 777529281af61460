#include "kv_transfer/tier_connector.h"

#include <algorithm>

namespace quire {

TierConnector::TierConnector(const Parts& parts, const EngineOptions& options, std::size_t host_bytes,
                             const std::function<void()>& wake)
    : offers_(parts.cache.offers()),
      wake_(wake),
      tier_set_(options, host_bytes, parts.cache.layout().block_bytes),
      copier_(parts.backend, parts.cache.pool(), parts.cache.layout()),
      handovers_(offers_, copier_, options.tiers.handover_expiry, wake),
      saver_(parts.cache.write_back(), copier_, tier_set_.used, wake),
      restorer_(parts, sequences_, copier_, tier_set_, wake) {
  parts.scheduler.transfers().set_fetcher(restorer_);
  if (tier_set_.host) host_saver_.emplace(parts.cache.write_back(), copier_, *tier_set_.host, wake);
  if (host_saver_ || !tier_set_.used.empty()) {
    parts.cache.write_back().set_handler(std::bind_front(&TierConnector::save, this));
  }
}

void TierConnector::set_model(const std::optional<tiers::ModelDigests>& model) {
  model_ = model;
  is_model_set_ = true;
  wake_();
}

void TierConnector::adopt_model() {
  is_model_adopted_ = true;
  if (!model_) return postponed_.clear();
  for (auto& [id, transfer] : sequences_) transfer.set_model(*model_);
  postponed_.hand_to(saver_, *model_);
}

void TierConnector::prepare(const Sequence& sequence, SequenceTransfer& transfer) const {
  if (const std::optional<tiers::ModelDigests> known = model()) transfer.set_model(*known);
  transfer.keys(sequence.cached);
}

void TierConnector::add(const Sequence& sequence, SequenceTransfer transfer) {
  prepare(sequence, transfer);
  sequences_.emplace(sequence.cached.id, std::move(transfer));
}

/// Without the model's digests, fresh parts can be passed over: a sequence that stops lists all that it has used, and
/// a tier is then given those that it lacks.
void TierConnector::save(const CachedSequence& sequence, std::span<const StatePart> parts, bool fresh) {
  tiers::KeyChain& keys = sequences_.at(sequence.id).keys(sequence);
  if (!fresh) keys.date(system_clock().calendar());
  if (host_saver_) host_saver_->add(keys, parts);
  if (tier_set_.used.empty()) return;
  if (keys.model()) {
    saver_.add(keys, parts, fresh);
  } else if (!fresh && !is_model_adopted_) {
    postponed_.add(keys, parts);
  }
}

void TierConnector::remove(const Sequence& sequence) {
  const CachedSequence& cached = sequence.cached;
  const SequenceTransfer& transfer = sequences_.at(cached.id);
  restorer_.release_handover(cached);
  if (sequence.offer && transfer.model()) {
    handovers_.add(cached, transfer, *sequence.offer);
  } else if (sequence.offer) {
    offers_.withdraw(*sequence.offer);  // Its name is unknown, so the other worker computes the prompt.
  }
  sequences_.erase(cached.id);
}

void TierConnector::forget_copies(const tiers::TenantTag& tenant) {
  if (host_saver_) host_saver_->forget(tenant);
  postponed_.forget(tenant);
}

void TierConnector::poll() {
  if (!is_model_adopted_ && is_model_set_) adopt_model();
  restorer_.poll();
  handovers_.poll();
  if (host_saver_) host_saver_->poll();
  saver_.poll();
}

std::size_t TierConnector::pending_writes() const {
  // Postponed writes enter the saver's count before they leave their own, so in this order none is missed.
  const std::size_t postponed = postponed_.pending();
  return postponed + saver_.pending() + (host_saver_ ? host_saver_->pending() : 0);
}

std::optional<Duration> TierConnector::due() const {
  const std::optional<Duration> fetches = restorer_.due();
  const std::optional<Duration> handovers = handovers_.due();
  return fetches && handovers ? std::min(fetches, handovers) : std::max(fetches, handovers);
}

}  // namespace quire
