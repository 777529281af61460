#pragma once

#include <cstdint>

#include "text/grammar/item_tracker.h"
#include "text/grammar/machine.h"
#include "text/grammar/token_trie.h"

namespace quire::grammar {

/// Enforces `uniqueItems` on one reply. No machine's state can hold the items so far, so a state's mask takes every
/// item for a new one, and this takes out the tokens after which the open item could only be a repetition. The network
/// sees to it that an item which must come has a value left. Each function may throw Exhausted.
class UniqueItems {
 public:
  /// In place of Machine::step.
  Machine::State advance(Machine& machine, Machine::State state, std::uint8_t byte, Allowance& allowance);

  /// Whether the open items can end as new ones.
  bool can_go_on(Machine& machine, Machine::State state, Allowance& allowance) const;

  /// `mask` is the state's, and of the vocabulary's size.
  void prune(Machine& machine, Machine::State state, const TokenTrie& trie, TokenMask mask, Allowance& allowance) const;

 private:
  ItemTracker tracker_;
  ItemTracker::Memory memory_;
};

}  // namespace quire::grammar
