#pragma once

#include <stdexcept>
#include <vector>

#include "cache/kv_cache.h"

namespace quire::testing {

using Tokens = std::vector<TokenId>;

inline Tokens run_of(TokenId token, int count, Tokens before = {}) {
  before.insert(before.end(), count, token);
  return before;
}

inline Tokens pages_of(TokenId token, int pages, Tokens before = {}) {
  return run_of(token, pages * kPageTokens, std::move(before));
}

/// A cache that serves one sequence at a time, with no scheduler and no device.
class Cache {
 public:
  explicit Cache(std::size_t blocks, const std::vector<LayerState>& layers = {{1, 16}}, KvBound bound = {},
                 const std::vector<RecurrentState>& recurrent = {})
      : cache(KvLayout::plan(layers, 16, bound, recurrent), {blocks, 1, 1 << 22, kPageTokens}, true) {}

  struct Owner {
    int tenant = 0;
    int priority = 0;
    int reply_tokens = 0;  ///< Of the tokens, those that count as generated.
    ChatOffsets chat;
    std::uint32_t salt = 0;
  };

  /// Computes the tokens a page at a time, and lets go. Gives how many the cache supplied.
  int serve(const Tokens& tokens, const Owner& owner) {
    CachedSequence sequence = make(tokens, owner);
    cache.attach(sequence, TokenIndex(sequence.prompt_length - 1));
    while (sequence.computed() < sequence.end()) {
      const int count =
          cache.grow(sequence, std::min(sequence.end() - sequence.computed(), kPageTokens), Evict::anything);
      if (count == 0) throw std::logic_error("a sequence is stuck");
      Batch batch;
      cache.pool().begin_step();
      cache.describe(sequence, count, Evict::anything, batch);
      cache.commit(sequence, sequence.computed() + count);
      cache.pool().retire_step();
    }
    cache.release(sequence);
    return sequence.reused_tokens();
  }

  int serve(const Tokens& tokens) { return serve(tokens, {}); }

  int tokens_known(const Tokens& tokens, int tenant = 0) {
    const CachedSequence sequence = make(tokens, {tenant});
    return cache.match(sequence, sequence.end()).end.value();
  }

  int pages_known(const Tokens& tokens, int tenant = 0) { return tokens_known(tokens, tenant) / kPageTokens; }

  KvCache cache;

 private:
  static CachedSequence make(const Tokens& tokens, const Owner& owner) {
    CachedSequence sequence;
    sequence.scope = {TenantId(owner.tenant), {owner.salt}};
    sequence.priority = owner.priority;
    sequence.tokens = tokens;
    sequence.chat = owner.chat;
    sequence.prompt_length = sequence.end().value() - owner.reply_tokens;
    return sequence;
  }
};

}  // namespace quire::testing
