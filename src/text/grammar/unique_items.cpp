#include "text/grammar/unique_items.h"

#include <algorithm>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace quire::grammar {
namespace {

/// A tracker is small unless a value is very deep or long. The search keeps its copies, and the walk over tokens few.
constexpr std::size_t kBytesKeptInAStep = 32;
constexpr std::size_t kBytesCopiedInAStep = 256;

struct TrackedState {
  Machine::State state = Machine::kDead;
  ItemTracker tracker;
};

/// Looks for a way to end the open items as new ones. Only texts that follow earlier items need to be tried to their
/// ends, so it is short.
class ItemSearch {
 public:
  ItemSearch(Machine& machine, const ItemTracker::Memory& memory, Allowance& allowance)
      : machine_(machine), memory_(memory), allowance_(allowance) {}

  Machine::State step(Machine::State state, ItemTracker& tracker, std::uint8_t byte) {
    const bool was_idle = tracker.is_idle();
    const bool is_repetition = !was_idle && tracker.read(static_cast<char>(byte), memory_);
    state = is_repetition ? machine_.step_after_repetition(state, byte, allowance_)
                          : machine_.step(state, byte, allowance_);
    if (was_idle) {
      if (byte == '[' && machine_.is_in_unique_items(state)) tracker.open();
    } else if (!machine_.is_in_unique_items(state)) {
      tracker = {};
    }
    return state;
  }

  /// Past its limits it hopes for the best, since a repetition is refused where it ends.
  bool finds_way(const TrackedState& from, int depth = 0) {
    if (from.state == Machine::kDead) return false;
    if (from.tracker.is_settled() || depth == kDeepest || found_.size() >= kMostPlaces) return true;
    const std::uint64_t place = from.tracker.fingerprint() + from.state;
    if (const auto [entry, is_new] = found_.try_emplace(place, false); !is_new) return entry->second;

    TrackedState next;
    const auto leads_on = [&](std::uint8_t byte) {
      if (machine_.step(from.state, byte, allowance_) == Machine::kDead) return false;
      allowance_.spend(from.tracker.bytes() / kBytesKeptInAStep);
      next.tracker = from.tracker;
      next.state = step(from.state, next.tracker, byte);
      return next.state != Machine::kDead && (next.tracker.has_ended_last_doubt() || finds_way(next, depth + 1));
    };
    // A string is soonest made new by one more character, and anything else by its end. A space is needed only where
    // nothing else can come, and other white space never.
    const std::string_view firsts = from.tracker.is_in_string() ? "" : "]},";
    const std::string_view lasts = from.tracker.is_in_string() ? "\\\" " : " ";
    bool found = std::ranges::any_of(firsts, leads_on);
    for (int byte = '!'; byte <= 0xFF && !found; ++byte) {
      const auto is_in = [&](std::string_view bytes) {
        return bytes.find(static_cast<char>(byte)) != std::string_view::npos;
      };
      found = machine_.step(from.state, byte, allowance_) != Machine::kDead && !is_in(firsts) && !is_in(lasts) &&
              leads_on(byte);
    }
    found = found || std::ranges::any_of(lasts, leads_on);
    return found_[place] = found;
  }

 private:
  static constexpr int kDeepest = 1000;
  static constexpr std::size_t kMostPlaces = 20'000;

  Machine& machine_;
  const ItemTracker::Memory& memory_;
  Allowance& allowance_;
  std::unordered_map<std::uint64_t, bool> found_;
};

/// What a token must have before it can unsettle a tracker.
int unsettling_punctuation(const ItemTracker& tracker) {
  if (!tracker.is_settled()) return 0;
  if (tracker.is_idle()) return TokenTrie::kBracket | TokenTrie::kComma;
  return tracker.is_in_string() ? TokenTrie::kQuote | TokenTrie::kComma : TokenTrie::kComma;
}

}  // namespace

Machine::State UniqueItems::advance(Machine& machine, Machine::State state, std::uint8_t byte, Allowance& allowance) {
  if (tracker_.is_idle() && byte != '[') return machine.step(state, byte, allowance);
  state = ItemSearch(machine, memory_, allowance).step(state, tracker_, byte);
  tracker_.commit(memory_);
  return state;
}

bool UniqueItems::can_go_on(Machine& machine, Machine::State state, Allowance& allowance) const {
  return ItemSearch(machine, memory_, allowance).finds_way({state, tracker_});
}

void UniqueItems::prune(Machine& machine, Machine::State state, const TokenTrie& trie, TokenMask mask,
                        Allowance& allowance) const {
  using Ruling = TokenTrie::Ruling;
  ItemSearch search(machine, memory_, allowance);
  std::vector<TrackedState> path{{state, tracker_}};
  std::vector<int> needed{unsettling_punctuation(tracker_)};
  trie.prune(mask, [&](std::size_t depth, std::uint8_t byte, int punctuation) {
    if ((needed[depth] & ~punctuation) != 0) return Ruling::keep;
    if (machine.step(path[depth].state, byte, allowance) == Machine::kDead) return Ruling::keep;
    if (path.size() == depth + 1) {
      path.emplace_back();
      needed.emplace_back();
    }
    TrackedState& next = path[depth + 1];
    allowance.spend(path[depth].tracker.bytes() / kBytesCopiedInAStep);
    next.tracker = path[depth].tracker;
    next.state = search.step(path[depth].state, next.tracker, byte);
    needed[depth + 1] = unsettling_punctuation(next.tracker);
    return search.finds_way(next) ? Ruling::look_further : Ruling::forbid;
  });
}

}  // namespace quire::grammar
