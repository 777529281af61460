#include "kv_transfer/handovers.h"

#include <algorithm>
#include <ranges>

#include "base/error.h"
#include "base/strings.h"
#include "kv_transfer/tiers/tier.h"

namespace quire {
namespace {

constexpr std::size_t kMostHandovers = 1024;
constexpr std::size_t kMostHandedParts = 1 << 17;

/// Of one answer, before its last record.
constexpr std::size_t kMostAnswerBytes = std::size_t{32} << 20;

constexpr Duration kLeasedAfterUse = tiers::kLongestSilence;

}  // namespace

void Handovers::add(const CachedSequence& sequence, const SequenceTransfer& transfer, OfferId offer) {
  const Duration now = system_clock().elapsed();
  Handover handover{.name = to_hex(transfer.handover_name(sequence)),
                    .offer = offer,
                    .tenant = sequence.scope.tenant,
                    .leases = offers_.lease(offer),
                    .expires = now + lifetime_,
                    .wanted_until = now + kLeasedAfterUse};
  for (const StatePart& part : offers_.parts(offer)) {
    const tiers::Key key = transfer.prompt_keys().key(part.group, part.end);
    handover.items[key.name()] = {key, copier_.locate(part)};
  }
  const std::lock_guard lock(mutex_);
  handovers_.push_back(std::move(handover));
}

void Handovers::poll() {
  const std::lock_guard lock(mutex_);
  const Duration now = system_clock().elapsed();
  due_.reset();
  std::size_t newer = 0;
  std::size_t newer_parts = 0;
  for (Handover& handover : std::views::reverse(handovers_)) {
    const bool is_wanted = now < handover.wanted_until;
    if (!is_wanted && handover.readers == 0) handover.leases.clear();
    if (is_wanted && handover.leases.empty()) handover.leases = offers_.lease(handover.offer);

    const bool is_evicted = handover.leases.empty() && offers_.parts(handover.offer).empty();
    if (is_evicted || now >= handover.expires || newer++ >= kMostHandovers || newer_parts > kMostHandedParts) {
      handover.is_over = true;
    }
    newer_parts += handover.items.size();
    if (handover.is_over) {
      offers_.withdraw(handover.offer);
      continue;
    }
    const Duration due = is_wanted ? std::min(handover.wanted_until, handover.expires) : handover.expires;
    due_ = std::min(due_.value_or(due), due);
  }
  handovers_.remove_if([](const Handover& handover) { return handover.is_over && handover.readers == 0; });
  polled_.notify_all();
}

void Handovers::forget(TenantId tenant) {
  const std::lock_guard lock(mutex_);
  for (Handover& handover : handovers_) handover.is_over = handover.is_over || handover.tenant == tenant;
}

Handovers::Handover* Handovers::want(std::string_view name) {
  const auto found = std::ranges::find_if(handovers_, [&](auto& one) { return !one.is_over && one.name == name; });
  if (found == handovers_.end()) return nullptr;
  found->wanted_until = system_clock().elapsed() + kLeasedAfterUse;
  if (found->leases.empty()) wake_();
  return &*found;
}

std::optional<std::string> Handovers::find(std::string_view name, std::string_view keys) {
  const std::lock_guard lock(mutex_);
  const Handover* handover = want(name);
  if (handover == nullptr) return std::nullopt;
  std::string digits;
  while (!keys.empty()) digits += handover->items.contains(take_line(keys)) ? '1' : '0';
  return digits;
}

std::optional<std::string> Handovers::read(std::string_view name, std::string_view keys) {
  std::unique_lock lock(mutex_);
  Handover* handover = want(name);
  if (handover == nullptr) return std::nullopt;
  ++handover->readers;
  const auto leave = [&](Handover* read) {
    if (!lock) lock.lock();
    --read->readers;
    wake_();
  };
  const std::unique_ptr<Handover, decltype(leave)> reading(handover, leave);
  polled_.wait_for(lock, kLeasedAfterUse, [&] { return !handover->leases.empty() || handover->is_over; });
  if (handover->leases.empty()) return std::nullopt;
  lock.unlock();
  return copy_out(*handover, keys);
}

std::optional<std::string> Handovers::copy_out(const Handover& handover, std::string_view keys) const {
  std::vector<const Item*> items;
  std::size_t bytes = 0;
  while (!keys.empty()) {
    const auto found = handover.items.find(take_line(keys));
    if (found == handover.items.end()) fail(ErrorKind::bad_request, "the handover lacks key {}", items.size() + 1);
    if (bytes > kMostAnswerBytes)
      fail(ErrorKind::bad_request, "ask for at most {} of these keys at once", items.size());
    items.push_back(&found->second);
    bytes += copier_.record_bytes(found->second.location.group, TokenIndex(kPageTokens));
  }
  std::string records;
  records.reserve(bytes);
  for (const Item* item : items) {
    if (!copier_.append_record(item->location, item->key, records)) return std::nullopt;
  }
  return records;
}

bool Handovers::release(std::string_view name) {
  const std::lock_guard lock(mutex_);
  Handover* handover = want(name);
  if (handover == nullptr) return false;
  handover->is_over = true;
  wake_();
  return true;
}

std::size_t Handovers::size() const {
  const std::lock_guard lock(mutex_);
  return handovers_.size();
}

}  // namespace quire
