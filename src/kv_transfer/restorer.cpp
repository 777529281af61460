#include "kv_transfer/restorer.h"

#include <algorithm>

namespace quire {

/// A request only chooses among the operator's peers, so it cannot have the server call any other address.
std::vector<Neighbour*> Restorer::prefillers_of(const Job& job) const {
  if (!job.prefilled_by) return {};
  std::vector<Neighbour*> all;
  for (Neighbour& neighbour : outside_.neighbours) {
    const tiers::Address& address = neighbour.peer.address();
    if (address.host == job.prefilled_by->host && address.port == job.prefilled_by->port) return {&neighbour};
    all.push_back(&neighbour);
  }
  return all;
}

bool Restorer::search(Sequence& sequence) {
  Job& job = static_cast<Job&>(sequence);
  tiers::KeyChain& keys = job.keys();
  keys.date(system_clock().calendar());

  std::vector<Fetch::Origin> origins;
  for (Shelf& shelf : outside_.shelves) {
    if (!shelf.health().is_usable() || shelf.deleter().is_pending(keys.tenant())) continue;
    origins.push_back({{std::shared_ptr<void>(), &shelf.tier()}, shelf.health()});
  }
  const std::vector<Neighbour*> prefillers = prefillers_of(job);
  for (Neighbour* prefiller : prefillers) {
    if (!prefiller->health.is_usable()) continue;
    origins.push_back({prefiller->peer.handover(job.handover_name(), prefillers.size() == 1), prefiller->health});
  }
  if (job.prefilled_by && prefillers.empty()) {
    outside_.strangers.note_fault(tiers::Health::Work::finding, "this worker has no --peer to pull from", {});
  }
  if (origins.empty()) return false;

  const TokenRange lacking{job.computed(), job.logits_from};
  const auto fetch = std::make_shared<Fetch>(
      copier_, layout_, Fetch::Terms{std::move(origins), keys, lacking, scheduler_.seconds_for(job, lacking)});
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

void Restorer::tend() {
  for (auto next = open_.begin(); next != open_.end();) {
    const auto current = next++;
    auto& [sequence, open] = *current;
    if (open.stage == Open::Stage::found || open.fetch->due() > system_clock().elapsed()) continue;
    if (open.stage == Open::Stage::searching) {
      open.stage = Open::Stage::found;
      scheduler_.found(*sequence, open.fetch->end(true));
    } else {
      const TokenIndex filled = open.fetch->end(true);
      open.leases.clear();
      scheduler_.restored(*sequence, filled);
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

void Restorer::release_handover(Job& job) {
  for (Neighbour* prefiller : prefillers_of(job)) {
    releaser_.post([prefiller, name = job.handover_name()] {
      if (prefiller->health.fails_at(tiers::Health::Work::finding)) return;  // What it holds will expire.
      prefiller->health.attempt(tiers::Health::Work::reading, [&] { prefiller->peer.release(name); });
    });
  }
  job.prefilled_by.reset();
}

}  // namespace quire
