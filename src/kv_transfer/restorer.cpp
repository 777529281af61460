#include "kv_transfer/restorer.h"

#include <algorithm>

namespace quire {
namespace {

tiers::Peer::HandoverName name_for_peers(const CachedSequence& sequence, const SequenceTransfer& transfer) {
  return {*transfer.model(), transfer.handover_name(sequence)};
}

}  // namespace

/// A request only chooses among the operator's peers, so it cannot have the server call any other address.
std::vector<OpenPeer*> Restorer::prefillers_of(const SequenceTransfer& transfer) const {
  if (!transfer.prefilled_by) return {};
  std::vector<OpenPeer*> all;
  for (OpenPeer& peer : tier_set_.peers) {
    const tiers::Address& address = peer.client.address();
    if (address.host == transfer.prefilled_by->host && address.port == transfer.prefilled_by->port) return {&peer};
    all.push_back(&peer);
  }
  return all;
}

std::vector<Fetch::Origin> Restorer::origins_for(const CachedSequence& sequence,
                                                 const SequenceTransfer& transfer) const {
  std::vector<Fetch::Origin> origins;
  if (tier_set_.host) origins.push_back({&tier_set_.host->storage, tier_set_.host->health});
  const std::vector<OpenPeer*> prefillers = prefillers_of(transfer);
  if (transfer.prefilled_by && (prefillers.empty() || !transfer.model())) {
    const char* cause =
        prefillers.empty() ? "this worker has no --peer to pull from" : "the weights are not hashed yet";
    tier_set_.no_peer.note_fault(tiers::Health::Work::finding, cause, {});
  }
  if (!transfer.model()) return origins;

  for (OpenTier& tier : tier_set_.used) {
    if (!tier.health.is_usable() || tier.deleter.is_pending(transfer.prompt_keys().tenant())) continue;
    origins.push_back({Fetch::Records(std::shared_ptr<void>(), tier.storage.get()), tier.health});
  }
  for (OpenPeer* prefiller : prefillers) {
    if (!prefiller->health.is_usable()) continue;
    origins.push_back(
        {prefiller->client.handover(name_for_peers(sequence, transfer), prefillers.size() == 1), prefiller->health});
  }
  return origins;
}

bool Restorer::search(Sequence& sequence) {
  SequenceTransfer& transfer = sequences_.at(sequence.cached.id);
  tiers::KeyChain& keys = transfer.keys(sequence.cached);
  keys.date(system_clock().calendar());
  std::vector<Fetch::Origin> origins = origins_for(sequence.cached, transfer);
  if (origins.empty()) return false;

  const TokenRange lacking{sequence.computed(), sequence.logits_from};
  const auto fetch = std::make_shared<Fetch>(
      copier_, layout_, Fetch::Options{std::move(origins), keys, lacking, scheduler_.seconds_for(sequence, lacking)});
  open_[&sequence] = {fetch};
  workers_.post([this, fetch] {
    fetch->search();
    wake_();
  });
  return true;
}

void Restorer::restore(Sequence& sequence, Restore restore) {
  Open& open = open_.at(&sequence);
  open.fetch->prepare_restore(restore.parts);
  open.stage = Open::Stage::restoring;
  open.leases = std::move(restore.leases);
  workers_.post([this, fetch = open.fetch] {
    fetch->restore();
    wake_();
  });
}

void Restorer::abandon(Sequence& sequence) {
  open_.at(&sequence).fetch->end(false);
  open_.erase(&sequence);
}

void Restorer::poll() {
  for (auto next = open_.begin(); next != open_.end();) {
    const auto current = next++;
    auto& [sequence, open] = *current;
    if (open.stage == Open::Stage::found || open.fetch->due() > system_clock().elapsed()) continue;
    if (open.stage == Open::Stage::searching) {
      open.stage = Open::Stage::found;
      TransferScheduler::found(*sequence, open.fetch->end(true));
    } else {
      const TokenIndex filled = open.fetch->end(true);
      open.leases.clear();
      scheduler_.transfers().restored(*sequence, filled);
      open_.erase(current);
    }
  }
}

std::optional<Duration> Restorer::due() const {
  std::optional<Duration> earliest;
  for (const auto& [sequence, open] : open_) {
    if (open.stage != Open::Stage::found) earliest = std::min(earliest.value_or(Duration::max()), open.fetch->due());
  }
  return earliest;
}

void Restorer::release_handover(const CachedSequence& sequence) {
  SequenceTransfer& transfer = sequences_.at(sequence.id);
  if (!transfer.model()) return;  // What the other worker holds will expire.
  for (OpenPeer* prefiller : prefillers_of(transfer)) {
    releaser_.post([prefiller, name = name_for_peers(sequence, transfer)] {
      if (prefiller->health.fails_at(tiers::Health::Work::finding)) return;  // What it holds will expire.
      prefiller->health.attempt(tiers::Health::Work::reading, [&] { prefiller->client.release(name); });
    });
  }
  transfer.prefilled_by.reset();
}

}  // namespace quire
