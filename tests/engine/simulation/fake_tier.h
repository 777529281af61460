#pragma once

#include <list>
#include <map>
#include <vector>

#include "engine/simulation/dice.h"
#include "engine/simulation/simulation.h"
#include "kv_transfer/tiers/search.h"
#include "scheduler/fake_device.h"
#include "scheduler/scheduler.h"

namespace quire::testing {

/// A store under the real keys and the real search. Its transfers go a page at a time, late and in any order. They
/// fail, lose records, and go on writing after they have been abandoned.
class FakeTier final : public Fetcher {
 public:
  struct Parts {
    Dice& dice;
    FakeDevice& device;
    KvCache& cache;
    Scheduler& scheduler;
    SimulationReport& report;
  };

  explicit FakeTier(const Parts& parts);

  bool is_busy() const { return !fetches_.empty() || !writes_.empty(); }

  /// Lets one transfer do a little.
  void advance();

  /// Takes in a finished sequence's offer, as another worker would.
  void pull(const Sequence& sequence);

  bool search(Sequence& sequence) override;
  void restore(Sequence& sequence, Restore restore) override;
  void abandon(Sequence& sequence) override;

 private:
  using Name = std::pair<Digest, std::uint32_t>;

  struct Write {
    Name name;
    PageRef page;
    std::optional<PageLease> lease;
  };

  struct Fetch {
    Sequence* sequence;  ///< Null once abandoned.
    TokenRange lacking;
    std::optional<tiers::Finding> finding;
    std::optional<Restore> restore;
    std::size_t filled = 0;
  };

  static Name name_of(const tiers::Key& key) { return {key.digest, key.group}; }
  static tiers::KeyChain keys_of(const CachedSequence& sequence);

  void advance_write();

  /// Gives whether it is over.
  bool advance_fetch(Fetch& fetch);
  bool fill_next(Fetch& fetch);

  Parts parts_;
  std::map<Name, std::vector<std::uint64_t>> records_;
  std::list<Write> writes_;
  std::list<Fetch> fetches_;
};

}  // namespace quire::testing
