#pragma once

#include <atomic>
#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <vector>

#include "text/grammar/assemble.h"
#include "text/grammar/grammar.h"
#include "text/grammar/machine.h"
#include "text/grammar/token_trie.h"
#include "text/grammar/unique_items.h"
#include "text/tokenizer.h"

namespace quire::grammar {

/// The bytes of states and masks that grammars may remember.
struct LearntMemory {
  std::size_t for_one = 0;
  std::size_t for_all = SIZE_MAX;  ///< Past it, each grammar keeps only a sixty-fourth of `for_one`.
  std::atomic<std::size_t> used = 0;
};

/// A network as a constraint on tokens. Its cursors share one machine and the masks of its states, and take turns.
class TokenGrammar final : public Grammar {
 public:
  /// Where a given text has led, in a machine of its own.
  struct Origin {
    Machine machine;
    Machine::State state;
    UniqueItems items;
    bool ends_scalar = false;  ///< What comes next must not lengthen a number or a word.
  };

  /// Once it has learnt all that `memory` allows, it forgets all but the states that its cursors are in.
  TokenGrammar(Assembly assembly, Tokenizer tokenizer, std::shared_ptr<const TokenTrie> trie,
               std::shared_ptr<LearntMemory> memory);
  ~TokenGrammar() override;

  std::unique_ptr<ConstraintCursor> start() const override;

  /// The origin must outlive the cursor.
  std::unique_ptr<ConstraintCursor> start(const Origin& origin) const;

  const Network& network() const { return network_; }

  /// Of the network, and of what has been learnt.
  std::size_t bytes() const { return network_.bytes() + learnt_bytes_; }

 private:
  class Cursor;

  /// Where a cursor is.
  struct Place {
    std::optional<Machine::State> state;  ///< Unset until it is first used.
    bool overworked = false;
    const Origin* origin = nullptr;  ///< Until it has moved.
    UniqueItems items;
  };

  ConstraintCursor::Next next(Place& place, TokenMask mask) const;
  void advance(Place& place, TokenId token) const;

  /// Runs `action(state, allowance)` under the lock, within the limits of work and memory.
  template <typename Action>
  void work(Place& place, const Action& action) const;

  void forget() const;
  void note_learnt(std::size_t bytes) const;

  Network network_;
  Tokenizer tokenizer_;
  std::shared_ptr<const TokenTrie> trie_;
  std::shared_ptr<LearntMemory> memory_;

  mutable std::mutex mutex_;
  mutable Machine machine_;
  mutable std::unordered_map<Machine::State, std::vector<std::uint64_t>> masks_;
  mutable TokenTrie::PlainMasks plain_masks_;
  mutable std::vector<std::uint64_t> scratch_;
  mutable std::list<Place> places_;
  mutable std::size_t kept_bytes_ = 0;  ///< What the last `forget` left.
  mutable std::atomic<std::size_t> learnt_bytes_ = 0;
};

}  // namespace quire::grammar
