#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "kv_transfer/host_tier.h"
#include "kv_transfer/tiers/deleter.h"
#include "kv_transfer/tiers/health.h"
#include "kv_transfer/tiers/peer.h"
#include "quire/options.h"
#include "spec/transfers.h"

namespace quire {

/// A tier, how it is doing, and what it has yet to delete. Any thread may use it.
struct OpenTier {
  OpenTier(std::string own_name, std::string label, std::unique_ptr<tiers::Tier> tier,
           std::vector<tiers::DeletionJournal> journals)
      : name(std::move(own_name)),
        storage(std::move(tier)),
        health(std::move(label)),
        deleter(*storage, health, std::move(journals)) {}

  const std::string name;
  const std::unique_ptr<tiers::Tier> storage;
  tiers::Health health;
  tiers::Deleter deleter;
};

/// The host's memory, and how it is doing.
struct OpenHostTier {
  OpenHostTier(std::size_t bytes, std::size_t block_bytes) : storage(bytes, block_bytes) {}

  HostTier storage;
  tiers::Health health{"the host's cache (--host-cache-memory)"};
};

/// Another worker, and how it is doing.
struct OpenPeer {
  OpenPeer(const tiers::Address& address, const std::string& secret)
      : client(address, secret), health("the peer " + address.text()) {}

  tiers::Peer client;
  tiers::Health health;
};

/// All the places beyond the pool that have KV for it.
struct TierSet {
  /// Throws Error(bad_setting) for what could never work, without touching any of them.
  static void check(const TierOptions& options);

  /// Whether the options name any beyond this process.
  static bool is_wanted(const EngineOptions& options);

  /// Whether any of those is read or written, which takes the model's digests. Otherwise only deletions reach them.
  static bool needs_digests(const EngineOptions& options);

  /// The host tier takes `host_bytes`, if any, in blocks of `block_bytes`.
  TierSet(const EngineOptions& options, std::size_t host_bytes, std::size_t block_bytes);

  std::vector<TierStats> stats();

  /// Of every tier beyond this process.
  std::vector<tiers::Deleter*> deleters();

  std::optional<OpenHostTier> host;  ///< It comes before all others.
  std::deque<OpenTier> used;         ///< The quickest first.
  std::deque<OpenTier> unused;       ///< In their place without the prefix cache: only deletions reach them.
  std::deque<OpenPeer> peers;
  tiers::Health no_peer{"a handover"};  ///< Takes the faults of pulls for which no peer is asked.
};

}  // namespace quire
