#include "text/stop_matcher.h"

#include <algorithm>
#include <map>
#include <span>
#include <utility>

#include "base/error.h"
#include "base/interrupts.h"
#include "base/utf8.h"

namespace quire {

/// A state is the start of a string. States are in preorder, so a state's first child is the next one, and only the
/// few further children need a table.
class StopMatcher::Trie {
 public:
  using Index = std::uint32_t;

  struct State {
    Index depth = 0;
    Index fallback = 0;  ///< The longest other state that ends this one.
    Index matched = 0;   ///< The length of the longest string that ends this state, or 0.
  };

  /// `strings` are sorted and distinct.
  explicit Trie(std::span<const std::string> strings) {
    std::size_t bytes = 1;
    for (const std::string& text : strings) bytes += text.size();
    states_.reserve(bytes);
    last_bytes_.reserve(bytes);
    states_.emplace_back();
    last_bytes_ += '\0';
    for (const std::string& text : strings) insert(text);
    link(strings);
  }

  const State& operator[](Index state) const { return states_[state]; }

  Index advance(Index state, char byte) const {
    while (state != 0 && child(state, byte) == 0) state = states_[state].fallback;
    return child(state, byte);
  }

  /// Falls back from a whole string to what may still grow into one.
  Index unfinished(Index state) const {
    while (!has_children(state)) state = states_[state].fallback;
    return state;
  }

 private:
  bool has_children(Index state) const {
    return state + 1 < states_.size() && states_[state + 1].depth > states_[state].depth;
  }

  /// 0 if there is none.
  Index child(Index state, char byte) const {
    if (has_children(state) && last_bytes_[state + 1] == byte) return state + 1;
    const auto found = further_children_.find({state, byte});
    return found == further_children_.end() ? 0 : found->second;
  }

  void insert(std::string_view text) {
    check_interrupts();
    Index state = 0;
    for (const char byte : text) {
      Index next = child(state, byte);
      if (next == 0) {
        next = static_cast<Index>(states_.size());
        if (next != state + 1) further_children_[{state, byte}] = next;
        states_.push_back({states_[state].depth + 1});
        last_bytes_ += byte;
      }
      state = next;
    }
    states_[state].matched = states_[state].depth;
  }

  /// Walks down all strings abreast, since a state's fallback depends on those of shallower states.
  void link(std::span<const std::string> strings) {
    std::vector<std::pair<std::string_view, Index>> walks;
    walks.reserve(strings.size());
    for (const std::string& text : strings) walks.emplace_back(text, 0);
    while (!walks.empty()) {
      check_interrupts();
      for (auto& [rest, state] : walks) {
        const Index fallback = state == 0 ? 0 : advance(states_[state].fallback, rest.front());
        state = child(state, rest.front());
        states_[state].fallback = fallback;
        states_[state].matched = std::max(states_[state].matched, states_[fallback].matched);
        rest.remove_prefix(1);
      }
      std::erase_if(walks, [](const auto& walk) { return walk.first.empty(); });
    }
  }

  std::vector<State> states_;
  std::string last_bytes_;  ///< Of each state.
  std::map<std::pair<Index, char>, Index> further_children_;
};

StopMatcher::StopMatcher(std::vector<std::string> strings) {
  for (const std::string& text : strings) {
    if (text.empty()) fail_field("stop", "holds an empty string");
    if (!utf8::is_valid(text)) fail_field("stop", "holds a string that is not valid UTF-8");
  }
  std::ranges::sort(strings);
  strings.erase(std::unique(strings.begin(), strings.end()), strings.end());
  if (!strings.empty()) trie_ = std::make_shared<const Trie>(strings);
}

std::optional<StopMatcher::Match> StopMatcher::read(std::string_view piece, Progress& progress,
                                                    std::size_t exempt_bytes) const {
  std::optional<Match> first;
  if (!trie_) {
    progress.offset += piece.size();
    return first;
  }
  for (const char byte : piece) {
    const std::size_t end = ++progress.offset;
    const Trie::Index state = trie_->advance(progress.state, byte);
    const std::size_t begin = end - (*trie_)[state].matched;
    if (begin < end && end > exempt_bytes && (!first || begin < first->begin)) first = Match{begin, end};
    progress.state = trie_->unfinished(state);
  }
  return first;
}

std::size_t StopMatcher::undecided(const Progress& progress) const {
  return trie_ ? (*trie_)[progress.state].depth : 0;
}

}  // namespace quire
