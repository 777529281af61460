#pragma once

#include <cstdint>
#include <list>
#include <span>
#include <string>
#include <vector>

#include "chat/misses/request_history.h"
#include "text/tokenizer.h"

namespace quire {

/// A request that is about to be computed.
struct ComparedRequest {
  const PastRequest& own;
  std::span<const TokenId> tokens;
  std::span<const std::uint64_t> prefix_hashes;  ///< For each number of tokens, from none to all.
  const Conversation* conversation = nullptr;    ///< Both are null for a raw prompt.
  const PromptFields* fields = nullptr;
};

/// How a request differs from the closest of its tenant's earlier ones.
struct Comparison {
  /// A field that may be why the prompts part.
  struct Change {
    CacheMiss::Part part = CacheMiss::Part::messages;
    std::string param;
    std::string text;  ///< Empty unless the field is text.
  };

  static Comparison of(const ComparedRequest& request, const std::list<PastRequest>& earlier, const KeyedHash& keyed,
                       const Tokenizer& tokenizer);

  bool has_earlier = false;
  bool is_related = false;  ///< They have the content of some field in common.
  int shared_tokens = 0;    ///< They are known to agree this far, so the cache should have that much.

  /// None if this one goes on from the other, or repeats a part of it. Tools and settings come before messages.
  std::vector<Change> changes;

  std::uint64_t replaced = 0;  ///< The number of the earlier one, if this one holds all of it.
};

/// The bytes of the first of some tokens: `least` or more, if there are that many.
std::string spell_start(std::span<const TokenId> tokens, std::size_t least, const Tokenizer& tokenizer);

/// Templates may trim what they are given.
std::string_view trimmed(std::string_view text);

}  // namespace quire
