#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "text/grammar/assemble.h"
#include "text/grammar/grammar.h"
#include "text/grammar/matcher.h"

namespace quire::grammar {

/// A network as a constraint on tokens. Replies that run at once are spread over matchers, so that their masks are made
/// in parallel. The first matcher stays, with what it has learnt; the others last as long as their replies.
class TokenGrammar final : public Grammar {
 public:
  TokenGrammar(Assembly assembly, Tokenizer tokenizer, std::shared_ptr<const TokenTrie> trie,
               std::shared_ptr<LearntMemory> memory, int most_matchers);

  std::unique_ptr<ConstraintCursor> start() const override;

  /// The origin must outlive the cursor.
  std::unique_ptr<ConstraintCursor> start(const Origin& origin) const;

  const Network& network() const { return network_; }

  /// Of the network, and of what the first matcher has learnt.
  std::size_t bytes() const { return network_.bytes() + first_.learnt_bytes(); }

 private:
  class Cursor;

  /// Gives the matcher that has the fewest replies. Each copy of the pointer counts as one.
  std::shared_ptr<Matcher> choose_matcher() const;

  Network network_;
  Tokenizer tokenizer_;
  std::shared_ptr<const TokenTrie> trie_;
  std::shared_ptr<LearntMemory> memory_;
  mutable Matcher first_;

  mutable std::mutex mutex_;
  mutable std::vector<std::weak_ptr<Matcher>> matchers_;
};

}  // namespace quire::grammar
