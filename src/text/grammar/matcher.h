#pragma once

#include <atomic>
#include <cstdint>
#include <list>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <vector>

#include "text/grammar/machine.h"
#include "text/grammar/token_trie.h"
#include "text/grammar/unique_items.h"
#include "text/tokenizer.h"

namespace quire::grammar {

/// The bytes of states and masks that matchers may remember.
struct LearntMemory {
  std::size_t for_one = 0;
  std::size_t for_all = SIZE_MAX;  ///< Past it, each matcher keeps only a sixty-fourth of `for_one`.
  std::atomic<std::size_t> used = 0;
};

/// Where a given text has led, in a machine of its own.
struct Origin {
  Machine machine;
  Machine::State state;
  UniqueItems items;
  bool ends_scalar = false;  ///< What comes next must not lengthen a number or a word.
};

/// Follows some replies through a network. They share its machine and the masks of that machine's states, and take
/// turns. Once it has learnt all that its memory allows, it forgets all but the states that they are in.
class Matcher {
 public:
  /// All of these must outlive it.
  struct Parts {
    const Network& network;
    const Tokenizer& tokenizer;
    const TokenTrie& trie;
    LearntMemory& memory;
  };

  /// Where a reply is.
  struct Place {
    std::optional<Machine::State> state;  ///< Unset until it is first used.
    bool overworked = false;
    const Origin* origin = nullptr;  ///< Until it has moved.
    UniqueItems items;
  };

  using Reply = std::list<Place>::iterator;

  explicit Matcher(const Parts& parts);
  ~Matcher();

  /// Takes a place that no matcher has used.
  Reply add(Place place);
  Reply copy(Reply reply);
  void remove(Reply reply);

  ConstraintCursor::Next next(Reply reply, TokenMask mask);
  void advance(Reply reply, TokenId token);

  /// It never waits for a turn.
  std::size_t learnt_bytes() const { return learnt_bytes_; }

 private:
  /// Runs `action(state, allowance)` under the lock, within the limits of work and memory.
  template <typename Action>
  void work(Place& place, const Action& action);

  void forget();
  void note_learnt(std::size_t bytes);

  const Parts parts_;
  std::atomic<std::size_t> learnt_bytes_ = 0;

  std::mutex mutex_;  ///< For the members below.
  Machine machine_;
  std::unordered_map<Machine::State, std::vector<std::uint64_t>> masks_;
  TokenTrie::PlainMasks plain_masks_;
  std::vector<std::uint64_t> scratch_;
  std::list<Place> places_;
  std::size_t kept_bytes_ = 0;  ///< What the last `forget` left.
};

}  // namespace quire::grammar
