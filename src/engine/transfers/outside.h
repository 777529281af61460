#pragma once

#include <deque>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "engine/engine.h"
#include "tiers/health.h"
#include "tiers/peer.h"

namespace quire {

/// A tier, and how it is doing. Any thread may use it.
class Shelf {
 public:
  Shelf(std::string name, std::string label, std::unique_ptr<tiers::Tier> tier)
      : name_(std::move(name)), tier_(std::move(tier)), health_(std::move(label)) {}

  const std::string& name() const { return name_; }
  tiers::Tier& tier() const { return *tier_; }
  tiers::Health& health() { return health_; }

  /// From now until `settle` succeeds, none of this owner's records is used.
  void condemn(const tiers::Owner& owner);
  bool is_condemned(const tiers::Owner& owner) const;

  /// Deletes the records of a condemned owner. Gives whether none is left to delete.
  bool settle(const tiers::Owner& owner);

 private:
  std::string name_;
  std::unique_ptr<tiers::Tier> tier_;
  tiers::Health health_;
  mutable std::mutex mutex_;
  std::set<tiers::Owner> condemned_;
};

struct Neighbour {
  Neighbour(const tiers::Address& address, const std::string& secret, const Digest& model)
      : peer(address, secret, model), health("the peer " + address.text()) {}

  tiers::Peer peer;
  tiers::Health health;
};

/// All the places beyond this process that have state for it.
struct Outside {
  /// Throws Error(bad_setting) for what could never work, without touching any of them.
  static void check(const TierOptions& options);

  /// Whether there is any use for keys.
  static bool is_wanted(const EngineOptions& options);

  /// `digest` is of the weights and the numeric settings.
  Outside(const EngineOptions& options, const Digest& digest);

  std::vector<TierStats> stats();

  Digest model;
  std::deque<Shelf> shelves;  ///< The quickest first.
  std::deque<Neighbour> neighbours;
  tiers::Health strangers{"a handover"};  ///< Takes the faults of pulls when there is no peer.
};

}  // namespace quire
