#include "engine/transfers/outside.h"

#include <algorithm>

#include "base/error.h"
#include "base/units.h"
#include "tiers/disk_tier.h"
#include "tiers/store_tier.h"

namespace quire {
namespace {

constexpr std::size_t kSmallestFolder = std::size_t{32} << 10;

void add_traffic(const tiers::Traffic& traffic, TierStats& stats) {
  stats.read_bytes += traffic.read_bytes;
  stats.written_bytes += traffic.written_bytes;
  stats.failures += traffic.failures;
  stats.skipped_restores += traffic.skipped_restores;
}

}  // namespace

void Shelf::condemn(const tiers::Owner& owner) {
  const std::lock_guard lock(mutex_);
  condemned_.insert(owner);
}

bool Shelf::is_condemned(const tiers::Owner& owner) const {
  const std::lock_guard lock(mutex_);
  return condemned_.contains(owner);
}

bool Shelf::settle(const tiers::Owner& owner) {
  if (!is_condemned(owner)) return true;
  if (!health_.attempt(tiers::Health::Work::writing, [&] { tier_->forget(owner); })) return false;
  const std::lock_guard lock(mutex_);
  condemned_.erase(owner);
  return true;
}

void Outside::check(const TierOptions& options) {
  if (options.cache_dir) tiers::make_disk_tier(*options.cache_dir, options.cache_dir_size);
  if (options.cache_dir_size < kSmallestFolder) {
    fail(ErrorKind::bad_setting, "--cache-dir-size is {}, but must be at least {}", format_size(options.cache_dir_size),
         format_size(kSmallestFolder));
  }
  if (options.cache_store) tiers::parse_store_address(*options.cache_store);
  for (const std::string& peer : options.peers) tiers::parse_peer_address(peer);
  if (!options.peers.empty() && options.peer_key.empty()) {
    fail(ErrorKind::bad_setting, "--peer needs the workers' shared secret; set QUIRE_PEER_KEY to it on each of them");
  }
  if (!std::ranges::all_of(options.peer_key, [](char letter) { return letter > ' ' && letter <= '~'; })) {
    fail(ErrorKind::bad_setting, "QUIRE_PEER_KEY must be printable ASCII characters, without spaces");
  }
}

bool Outside::is_wanted(const EngineOptions& options) {
  const TierOptions& tiers = options.tiers;
  return !tiers.peer_key.empty() || (options.prefix_cache && (tiers.cache_dir || tiers.cache_store));
}

Outside::Outside(const EngineOptions& options, const Digest& digest) : model(digest) {
  const TierOptions& chosen = options.tiers;
  if (options.prefix_cache && chosen.cache_dir) {
    shelves.emplace_back("disk", "the disk cache (--cache-dir)",
                         tiers::make_disk_tier(*chosen.cache_dir, chosen.cache_dir_size));
  }
  if (options.prefix_cache && chosen.cache_store) {
    tiers::StoreAddress address = tiers::parse_store_address(*chosen.cache_store);
    if (address.password.empty()) address.password = chosen.store_password;
    shelves.emplace_back(
        "store", fmt::format("the store {} (--cache-store)", address.text()),
        tiers::make_store_tier(address, std::chrono::ceil<std::chrono::milliseconds>(chosen.cache_store_expiry)));
  }
  for (const std::string& peer : chosen.peers) {
    neighbours.emplace_back(tiers::parse_peer_address(peer), chosen.peer_key, model);
  }
}

std::vector<TierStats> Outside::stats() {
  std::vector<TierStats> all;
  for (Shelf& shelf : shelves) add_traffic(shelf.health().traffic(), all.emplace_back(TierStats{shelf.name()}));
  TierStats peers{"peer"};
  add_traffic(strangers.traffic(), peers);
  for (const Neighbour& neighbour : neighbours) add_traffic(neighbour.health.traffic(), peers);
  if (!neighbours.empty() || peers.failures > 0) all.push_back(std::move(peers));
  return all;
}

}  // namespace quire
