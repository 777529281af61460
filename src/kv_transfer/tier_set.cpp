#include "kv_transfer/tier_set.h"

#include <algorithm>
#include <filesystem>

#include "base/error.h"
#include "base/units.h"
#include "base/user_folders.h"
#include "kv_transfer/tiers/disk_tier.h"
#include "kv_transfer/tiers/store_tier.h"

namespace quire {
namespace {

constexpr std::size_t kSmallestFolder = std::size_t{32} << 10;

void add_traffic(const TierStats& traffic, TierStats& stats) {
  stats.read_bytes += traffic.read_bytes;
  stats.written_bytes += traffic.written_bytes;
  stats.failures += traffic.failures;
  stats.skipped_restores += traffic.skipped_restores;
}

/// A tier that cannot delete may be unable to note that too, so it has a journal in the user's folder for state.
/// `address` tells it from other tiers.
std::vector<tiers::DeletionJournal> journals_for(const std::string& address) {
  const std::optional<std::filesystem::path> folder = user_state_folder();
  if (!folder) return {};
  return {tiers::DeletionJournal(*folder / "deletions" / to_hex(sha256(address)).substr(0, tiers::kTagLetters))};
}

}  // namespace

void TierSet::check(const TierOptions& options) {
  if (options.cache_dir) tiers::check_cache_dir(*options.cache_dir);
  if (options.cache_dir_size != 0 && options.cache_dir_size < kSmallestFolder) {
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

bool TierSet::is_wanted(const EngineOptions& options) {
  const TierOptions& tiers = options.tiers;
  return !tiers.peer_key.empty() || tiers.cache_dir || tiers.cache_store;
}

bool TierSet::needs_digests(const EngineOptions& options) {
  return !options.tiers.peer_key.empty() || (options.prefix_cache && is_wanted(options));
}

TierSet::TierSet(const EngineOptions& options, std::size_t host_bytes, std::size_t block_bytes) {
  if (options.prefix_cache && host_bytes > 0) host.emplace(host_bytes, block_bytes);
  const TierOptions& chosen = options.tiers;
  std::deque<OpenTier>& made = options.prefix_cache ? used : unused;
  if (chosen.cache_dir) {
    std::error_code ignored;
    const std::filesystem::path journal =
        (std::filesystem::absolute(*chosen.cache_dir, ignored) / "deletions").lexically_normal();
    std::vector<tiers::DeletionJournal> journals = journals_for(journal.string());
    journals.emplace_back(journal);
    made.emplace_back("disk", "the disk cache (--cache-dir)",
                      tiers::make_disk_tier(*chosen.cache_dir, chosen.cache_dir_size), std::move(journals));
  }
  if (chosen.cache_store) {
    tiers::StoreAddress address = tiers::parse_store_address(*chosen.cache_store);
    if (address.password.empty()) address.password = chosen.store_password;
    made.emplace_back(
        "store", fmt::format("the store {} (--cache-store)", address.text()),
        tiers::make_store_tier(address, std::chrono::ceil<std::chrono::milliseconds>(chosen.cache_store_expiry)),
        journals_for(fmt::format("redis://{}/{}", address.text(), address.database)));
  }
  for (const std::string& peer : chosen.peers) {
    peers.emplace_back(tiers::parse_peer_address(peer), chosen.peer_key);
  }
}

std::vector<tiers::Deleter*> TierSet::deleters() {
  std::vector<tiers::Deleter*> all;
  for (OpenTier& tier : used.empty() ? unused : used) all.push_back(&tier.deleter);
  return all;
}

std::vector<TierStats> TierSet::stats() {
  std::vector<TierStats> all;
  for (OpenTier& tier : used) add_traffic(tier.health.traffic(), all.emplace_back(TierStats{tier.name}));
  TierStats pulls{"peer"};
  add_traffic(no_peer.traffic(), pulls);
  for (const OpenPeer& peer : peers) add_traffic(peer.health.traffic(), pulls);
  if (!peers.empty() || pulls.failures > 0) all.push_back(std::move(pulls));
  if (host) add_traffic(host->health.traffic(), all.emplace_back(TierStats{"host"}));
  return all;
}

}  // namespace quire
