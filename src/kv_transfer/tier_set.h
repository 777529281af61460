#pragma once

#include <deque>
#include <memory>
#include <string>
#include <vector>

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

/// Another worker, and how it is doing.
struct OpenPeer {
  OpenPeer(const tiers::Address& address, const std::string& secret, const Digest& model)
      : client(address, secret, model), health("the peer " + address.text()) {}

  tiers::Peer client;
  tiers::Health health;
};

/// All the places beyond this process that have KV for it.
struct TierSet {
  /// Throws Error(bad_setting) for what could never work, without touching any of them.
  static void check(const TierOptions& options);

  /// Whether the options name any of them.
  static bool is_wanted(const EngineOptions& options);

  /// `digest` is of the weights and the numeric settings.
  TierSet(const EngineOptions& options, const Digest& digest);

  std::vector<TierStats> stats();

  /// Of every tier.
  std::vector<tiers::Deleter*> deleters();

  Digest model;
  std::deque<OpenTier> used;    ///< The quickest first.
  std::deque<OpenTier> unused;  ///< In their place without the prefix cache: only deletions reach them.
  std::deque<OpenPeer> peers;
  tiers::Health no_peer{"a handover"};  ///< Takes the faults of pulls when there is no peer.
};

}  // namespace quire
