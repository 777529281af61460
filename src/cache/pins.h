#pragma once

#include <map>
#include <optional>
#include <vector>

#include "cache/cached_sequence.h"
#include "cache/checkpoint_index.h"

namespace quire {

/// Prefixes that eviction passes over. Each is named by the id of the sequence that computed it, and is found through
/// the prefix index like any other.
class Pins {
 public:
  Pins(const KvLayout& layout, PagePool& pool, PrefixIndex& index, const CheckpointIndex& checkpoints)
      : layout_(layout), pool_(pool), index_(index), checkpoints_(checkpoints) {}

  /// The most blocks that a pin of so many tokens takes. It also covers the pin's nodes in the index.
  static std::size_t blocks_for(const KvLayout& layout, int tokens);

  /// For a sequence that has computed its last token itself. Gives false if the cache lacks any of its state.
  bool add(const CachedSequence& sequence);

  /// Its pages stay cached. There need not be such a pin.
  void remove(SequenceId id);

  /// For a sequence that cannot end otherwise: removes the newest pin, of its own tenant if that has one.
  std::optional<SequenceId> give_way_to(TenantId tenant);

  std::vector<SequenceId> of(TenantId tenant) const;
  void forget(TenantId tenant);

 private:
  struct Pin {
    const PrefixIndex::Node* last = nullptr;
    std::vector<PagePin> pages;
  };

  const KvLayout& layout_;
  PagePool& pool_;
  PrefixIndex& index_;
  const CheckpointIndex& checkpoints_;
  std::map<SequenceId, Pin> pins_;
};

}  // namespace quire
