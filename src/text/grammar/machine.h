#pragma once

#include <compare>
#include <cstdint>
#include <span>
#include <unordered_map>
#include <vector>

#include "text/grammar/network.h"

namespace quire::grammar {

/// Runs a network. A state stands for all readings of a text at once. States and the moves between them are made when
/// first needed and then remembered, so a step is mostly one look-up. Only one thread may use it at a time.
///
/// Whatever makes a state spends from an allowance, and throws Exhausted if that runs out or the states do. The machine
/// is still sound then.
class Machine {
 public:
  using State = std::uint16_t;
  static constexpr State kDead = 0;

  /// The network must outlive it.
  explicit Machine(const Network& network);

  State start(Allowance& allowance);

  State step(State state, std::uint8_t byte, Allowance& allowance) {
    const State known = moves_[state * kBytes + byte];
    return known != kUnknown ? known : find_move(state, byte, allowance);
  }

  /// The same for a byte that ends an item which equals an earlier one of its array.
  State step_after_repetition(State state, std::uint8_t byte, Allowance& allowance);

  State step_special(State state, TokenId token, Allowance& allowance);

  bool accepts(State state) const;

  /// Whether some reading is inside an array whose items must differ.
  bool is_in_unique_items(State state) const { return sets_[state_sets_[state]].in_unique_items; }

  /// The special tokens that may come next. Some may be there twice.
  std::vector<TokenId> special_tokens(State state) const;

  /// The state that means what one of another machine of the same network does.
  State adopt(const Machine& other, State state);

  std::size_t bytes() const;

 private:
  static constexpr State kUnknown = 0xFFFF;
  static constexpr std::size_t kBytes = 256;

  using SetId = std::int32_t;
  static constexpr SetId kNoItems = 0;
  static constexpr SetId kUnsettled = -1;

  /// One reading: a place in a routine, and the set of places to go on from when that returns.
  struct Item {
    NodeId node;
    std::int32_t count;
    SetId callers;

    auto operator<=>(const Item&) const = default;
  };

  /// Sorted items, of which no two differ only in their callers. So readings that meet in a routine run it once, and an
  /// ambiguous recursive schema does not double them at each level. Equal sets have one id, above those of its callers.
  struct Set {
    std::uint32_t first = 0;
    std::uint32_t size = 0;
    SetId waiting = kUnsettled;  ///< Where its items come to before they read anything.
    State settled = kUnknown;    ///< The state of that set.
    bool in_unique_items = false;
  };

  std::span<const Item> items(SetId set) const { return std::span(items_).subspan(sets_[set].first, sets_[set].size); }
  SetId intern(std::span<const Item> wanted);
  SetId merge(std::vector<Item> all, int depth, Allowance& allowance);
  State state_of(SetId set);
  State settle(std::vector<Item> moved, Allowance& allowance);
  SetId waiting_set(SetId set, int depth, Allowance& allowance);
  std::vector<Item> follow_silent_edges(std::vector<Item> moving, int depth, Allowance& allowance);
  State find_move(State state, std::uint8_t byte, Allowance& allowance);

  const Network* network_;
  std::vector<Item> items_;
  std::vector<Set> sets_;
  std::unordered_multimap<std::uint64_t, SetId> sets_by_hash_;
  std::vector<SetId> state_sets_;
  std::unordered_map<SetId, State> states_by_set_;
  std::vector<State> moves_;
};

}  // namespace quire::grammar
