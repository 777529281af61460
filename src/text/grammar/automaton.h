#pragma once

#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "text/grammar/allowance.h"
#include "text/grammar/char_set.h"

namespace quire::grammar {

/// A set of texts, as a deterministic automaton over code points. It starts in state 0, and from every state some text
/// leads to one that accepts. So the empty set has no states. Whatever takes an Allowance may throw Exhausted.
class Automaton {
 public:
  struct Arc {
    char32_t low;
    char32_t high;
    int to;
  };
  struct State {
    bool accepts = false;
    std::vector<Arc> arcs;  ///< In order.
  };
  static constexpr int kNowhere = -1;

  /// Makes a state of each key that can be reached from `start`. `visit(key, arc)` says whether the key accepts, and
  /// calls `arc(low, high, next_key)` for ascending ranges.
  template <typename Key, typename Visit>
  static Automaton explore(Key start, Allowance& allowance, const Visit& visit);

  /// Texts of `least` characters or more.
  static Automaton any_text(int least, Allowance& allowance);
  static Automaton one_of(std::vector<std::u32string> words, Allowance& allowance);

  /// Texts of `alphabet` that contain no marker.
  static Automaton avoiding(const std::vector<std::u32string>& markers, const CharSet& alphabet, Allowance& allowance);

  Automaton intersect(const Automaton& other, Allowance& allowance) const { return combine(other, true, allowance); }
  Automaton subtract(const Automaton& other, Allowance& allowance) const { return combine(other, false, allowance); }

  bool empty() const { return states_.empty(); }
  const std::vector<State>& states() const { return states_; }
  int next(int state, char32_t character) const;
  bool accepts(std::u32string_view text) const;

  /// For each state, the fewest characters that lead to one that accepts.
  std::vector<int> distances() const;

 private:
  static constexpr std::size_t kStepsForAState = 24;

  Automaton combine(const Automaton& other, bool in_other, Allowance& allowance) const;
  void drop_dead_ends();

  std::vector<State> states_;
};

template <typename Key, typename Visit>
Automaton Automaton::explore(Key start, Allowance& allowance, const Visit& visit) {
  std::map<Key, int> numbers;
  std::vector<const Key*> keys{&numbers.emplace(std::move(start), 0).first->first};
  Automaton automaton;
  while (automaton.states_.size() < keys.size()) {
    State state;
    const auto arc = [&](char32_t low, char32_t high, const Key& next) {
      const auto [entry, is_new] = numbers.try_emplace(next, static_cast<int>(keys.size()));
      allowance.spend(is_new ? kStepsForAState : 1);
      if (is_new) keys.push_back(&entry->first);
      if (!state.arcs.empty() && state.arcs.back().to == entry->second && state.arcs.back().high + 1 == low) {
        state.arcs.back().high = high;
      } else {
        state.arcs.push_back({low, high, entry->second});
      }
    };
    state.accepts = visit(*keys[automaton.states_.size()], arc);
    state.arcs.shrink_to_fit();
    automaton.states_.push_back(std::move(state));
  }
  numbers.clear();
  automaton.drop_dead_ends();
  return automaton;
}

}  // namespace quire::grammar
