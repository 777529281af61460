#include "engine/simulation/fake_tier.h"

#include <algorithm>

namespace quire::testing {

FakeTier::FakeTier(const Parts& parts, const Rig& rig) : parts_(parts), rig_(rig) {
  parts_.scheduler.transfers().set_fetcher(*this);
  parts_.cache.write_back().set_handler(
      [this](const CachedSequence& sequence, std::span<const StatePart> kept, bool fresh) {
        const tiers::KeyChain& keys = keys_of(sequence);
        for (const StatePart& part : kept) {
          const Name name = name_of(keys.key(part.group, part.end));
          if (fresh || !records_.contains(name)) writes_.push_back({name, part.page});
        }
      });
}

void FakeTier::withdraw_offers() {
  while (parts_.cache.offers().withdraw_oldest()) {
  }
}

void FakeTier::add(const Sequence& sequence, SequenceTransfer transfer) {
  transfer.set_model({});
  transfers_.emplace(sequence.cached.id, std::move(transfer));
}

void FakeTier::remove(const Sequence& sequence) {
  if (sequence.offer) pull(sequence);
  transfers_.erase(sequence.cached.id);
}

void FakeTier::pull(const Sequence& sequence) {
  Offers& offers = parts_.cache.offers();
  const tiers::KeyChain& keys = keys_of(sequence.cached);
  std::vector<PageLease> leases = offers.lease(*sequence.offer);
  auto lease = leases.begin();
  for (const StatePart& part : offers.parts(*sequence.offer)) {
    writes_.push_back({name_of(keys.key(part.group, part.end)), part.page, std::move(*lease++)});
  }
  rig_.report[Event::handovers] += leases.empty() ? 0 : 1;
  if (rig_.dice.one_in(2)) offers.withdraw(*sequence.offer);
}

bool FakeTier::search(Sequence& sequence) {
  if (rig_.dice.one_in(10)) return false;
  fetches_.push_back({&sequence, {sequence.computed(), sequence.logits_from}});
  return true;
}

void FakeTier::restore(Sequence& sequence, Restore restore) {
  std::ranges::find(fetches_, &sequence, &Fetch::sequence)->restore = std::move(restore);
}

void FakeTier::abandon(Sequence& sequence) {
  Fetch& fetch = *std::ranges::find(fetches_, &sequence, &Fetch::sequence);
  fetch.sequence = nullptr;
  rig_.report[Event::abandoned_restores] += fetch.restore ? 1 : 0;
}

void FakeTier::poll() {
  Dice& dice = rig_.dice;
  for (int turns = dice.below(8); turns > 0 && !writes_.empty(); --turns) advance_write();
  if (!records_.empty() && dice.one_in(50)) {
    const auto lost = records_.lower_bound({{static_cast<std::uint8_t>(dice.below(256))}, 0});
    if (lost != records_.end()) records_.erase(lost);
  }
  if (fetches_.empty()) return;
  const auto fetch = std::next(fetches_.begin(), dice.below(fetches_.size()));
  if (advance_fetch(*fetch)) fetches_.erase(fetch);
}

void FakeTier::advance_write() {
  const auto write = std::next(writes_.begin(), rig_.dice.below(std::min(static_cast<int>(writes_.size()), 4)));
  if (!write->lease) {
    write->lease = parts_.cache.write_back().lease(write->page);
    if (write->lease) return;
  } else if (!rig_.dice.one_in(50)) {
    records_[write->name] = rig_.device.read(parts_.cache.pool().blocks(write->page.id));
  }
  writes_.erase(write);
}

bool FakeTier::advance_fetch(Fetch& fetch) {
  if (!fetch.restore) {
    if (fetch.sequence == nullptr || fetch.finding) return fetch.sequence == nullptr;
    fetch.finding =
        tiers::search(keys_of(fetch.sequence->cached), parts_.cache.layout(), fetch.lacking, [&](auto keys) {
          std::vector<std::optional<int>> sources;
          for (const tiers::Key& key : keys) {
            sources.push_back(records_.contains(name_of(key)) ? std::optional(0) : std::nullopt);
          }
          return sources;
        });
    TransferScheduler::found(*fetch.sequence, fetch.finding->end);
    return false;
  }
  const std::vector<StatePart>& wanted = fetch.restore->parts;
  if (fetch.filled < wanted.size() && fill_next(fetch)) return false;
  if (fetch.sequence == nullptr) return true;
  const bool is_whole = fetch.filled == wanted.size();
  ++(is_whole ? rig_.report[Event::whole_restores] : rig_.report[Event::failed_restores]);
  parts_.scheduler.transfers().restored(
      *fetch.sequence, is_whole ? fetch.finding->end : start_of_page(pages_before(wanted[fetch.filled].end) - 1));
  return true;
}

bool FakeTier::fill_next(Fetch& fetch) {
  const StatePart& part = fetch.restore->parts[fetch.filled];
  const tiers::SearchResult::Place* place = fetch.finding->place_of(parts_.cache.layout(), part.group, part.end);
  const auto record = place == nullptr ? records_.end() : records_.find(name_of(place->key));
  if (record == records_.end() || rig_.dice.one_in(30)) return false;
  rig_.device.write(parts_.cache.pool().blocks(part.page.id), record->second);
  ++fetch.filled;
  return true;
}

}  // namespace quire::testing
