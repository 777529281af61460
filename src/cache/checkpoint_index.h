#pragma once

#include <array>
#include <set>
#include <span>
#include <vector>

#include "cache/prefix_index.h"

namespace quire {

/// Finds saved recurrent states. A checkpoint's key is exactly the tokens that it has processed: the prefix index's
/// node for their last full page, and the tokens after that. A state cannot be cut back, so it serves only sequences
/// that start with all of them.
class CheckpointIndex {
 public:
  using Node = PrefixIndex::Node;

  struct Checkpoint {
    const Node* parent = nullptr;
    std::array<TokenId, kPageTokens - 1> stored{};
    int count = 0;

    // These are no part of the key.
    PageId state;
    mutable int branches = 0;  ///< Requests that resumed here, and were not repeats.
    mutable bool ends_system_prompt = false;

    std::span<const TokenId> tokens() const { return std::span(stored).first(count); }
    TokenIndex end() const { return start_of_page(parent->depth + 1) + count; }
  };

  CheckpointIndex(PagePool& pool, TileNames& names, PrefixIndex& index) : pool_(pool), names_(names), index_(index) {}

  std::size_t size() const { return checkpoints_.size(); }

  /// The furthest checkpoint of a start of `tokens`, or null. The search goes back from `node`: a root or full node
  /// that agrees with `tokens`, or null.
  const Checkpoint* latest(const Node* node, std::span<const TokenId> tokens) const;

  /// Records that `state` has processed `tokens`, whose full pages all lie on the way to `node`. Gives null if there is
  /// such a checkpoint already: equal tokens mean equal bits.
  const Checkpoint* add(const Node* node, std::span<const TokenId> tokens, PageId state);

  /// The checkpoint that has this state, or null.
  const Checkpoint* owner(PageId state) const;

  /// Takes a state out of the cache.
  void evict(PageId state);

  void forget(TenantId tenant);

 private:
  struct Key {
    const Node* parent;
    std::span<const TokenId> tokens;
  };

  struct Order {
    using is_transparent = void;
    static Key key(const Key& key) { return key; }
    static Key key(const Checkpoint& checkpoint) { return {checkpoint.parent, checkpoint.tokens()}; }
    static bool less(const Key& left, const Key& right);
    bool operator()(const auto& left, const auto& right) const { return less(key(left), key(right)); }
  };

  const Checkpoint* latest_under(const Node* parent, std::span<const TokenId> tokens) const;

  PagePool& pool_;
  TileNames& names_;
  PrefixIndex& index_;
  std::set<Checkpoint, Order> checkpoints_;
  std::vector<const Checkpoint*> owners_;  ///< By page.
};

}  // namespace quire
