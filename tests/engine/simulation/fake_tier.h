#pragma once

#include <list>
#include <map>
#include <vector>

#include "engine/simulation/dice.h"
#include "engine/simulation/simulation.h"
#include "kv_transfer/connector.h"
#include "kv_transfer/tiers/search.h"
#include "scheduler/fake_device.h"

namespace quire::testing {

/// A store under the real keys and the real search. Its transfers go a page at a time, late and in any order. They
/// fail, lose records, and go on writing after they have been abandoned.
class FakeTier final : public KvConnector, public Fetcher {
 public:
  struct Rig {
    Dice& dice;
    FakeDevice& device;
    SimulationReport& report;
  };

  FakeTier(const Parts& parts, const Rig& rig);

  bool is_busy() const { return !fetches_.empty() || !writes_.empty(); }
  void withdraw_offers();

  void add(const Sequence& sequence, SequenceTransfer transfer) override;
  void prompt_done(const Sequence& /*sequence*/) override {}
  void forget(TenantId /*tenant*/) override {}

  /// Takes in the sequence's offer, as another worker would.
  void remove(const Sequence& sequence) override;

  /// Lets the transfers do a little.
  void poll() override;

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
    std::optional<tiers::SearchResult> finding;
    std::optional<Restore> restore;
    std::size_t filled = 0;
  };

  static Name name_of(const tiers::Key& key) { return {key.digest, key.group}; }
  const tiers::KeyChain& keys_of(const CachedSequence& sequence) { return transfers_.at(sequence.id).keys(sequence); }
  void pull(const Sequence& sequence);

  void advance_write();

  /// Gives whether it is over.
  bool advance_fetch(Fetch& fetch);
  bool fill_next(Fetch& fetch);

  Parts parts_;
  Rig rig_;
  std::map<SequenceId, SequenceTransfer> transfers_;
  std::map<Name, std::vector<std::uint64_t>> records_;
  std::list<Write> writes_;
  std::list<Fetch> fetches_;
};

}  // namespace quire::testing
