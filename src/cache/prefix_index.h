#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <set>
#include <span>
#include <vector>

#include "cache/page_pool.h"
#include "cache/tile_names.h"

namespace quire {

using SequenceId = std::uint64_t;

/// Sequences share cached state only within one scope.
struct CacheScope {
  TenantId tenant;
  std::array<std::uint32_t, 8> salt{};  ///< A digest.
  bool is_long = false;                 ///< Its keys are turned by LongRoPE's long factors.
  int keep = 0;  ///< For AttentionSpan::with_keep. It parts scopes only from the layout's branch page on.

  auto operator<=>(const CacheScope&) const = default;
};

/// Finds pages by the tokens that they were computed from: a tree with a node for each page of tokens, and a root for
/// each scope. A node has at most one page of each group, and loses them one by one to eviction.
///
/// A node's tokens are exactly those whose state has been committed to its pages. Only a sequence's last node has fewer
/// than a page of them, and it grows as the sequence does.
///
/// If sequences have a `keep` of their own, their paths lead through a node for that just before the branch page. Like
/// a root, such a branch has no pages. It has its parent's depth, and is not among a path's `nodes`.
class PrefixIndex {
 public:
  struct Node {
    const Node* parent = nullptr;
    std::array<TokenId, kPageTokens> stored{};
    int count = 0;
    std::uint64_t serial = 0;  ///< Tells apart equal partial nodes, of sequences that have not parted yet.
    TenantId tenant;
    int depth = -1;  ///< Its page's number.

    // These are no part of the key.
    mutable std::vector<std::optional<PageId>> pages;  ///< [groups]
    mutable int references = 0;                        ///< From children, sequences and checkpoints.
    mutable int hits = 0;                              ///< Requests that reused it.
    mutable SequenceId ended_by = 0;  ///< The last sequence that ended here, or further on before an eviction.

    std::span<const TokenId> tokens() const { return std::span(stored).first(count); }
    bool has_every_page() const;
  };

  /// The longest known start of some tokens.
  struct Path {
    std::vector<const Node*> nodes;   ///< By page. The last may match only in part.
    const Node* last_full = nullptr;  ///< The last that matches in full, or else the root, if there is one.
    TokenIndex end;
  };

  struct Closest {
    const Node* node = nullptr;
    int length = 0;
  };

  /// Where a sequence stands in the tree. Its nodes stay while it does.
  struct Cursor {
    const Node* parent = nullptr;  ///< Its last full page, or the root. Null outside the tree.
    const Node* tail = nullptr;    ///< Its own partial page.
    int keep = 0;
  };

  PrefixIndex(PagePool& pool, TileNames& names, int groups, int branch_page = kUnlimited)
      : pool_(pool), names_(names), groups_(groups), branch_page_(branch_page) {}

  std::size_t size() const { return nodes_.size(); }

  /// The nodes, less the full ones on the way to each cursor. A way that cursors share is taken off for each of them.
  std::ptrdiff_t idle_nodes() const { return idle_nodes_; }

  /// There must be a node.
  TenantId tenant_with_most_idle_nodes() const;

  void find(const CacheScope& scope, std::span<const TokenId> tokens, Path& path) const;

  /// The child that shares the longest start with `tokens`, if any shares a token.
  Closest closest_child(const Node* parent, std::span<const TokenId> tokens) const;

  /// The same, among the children that have every page.
  Closest closest_whole_child(const Node* parent, std::span<const TokenId> tokens) const;

  /// Those of a tenant's nodes at which a sequence has ended.
  std::vector<const Node*> ends_of(TenantId tenant) const;

  /// The node that has this page, or null.
  const Node* owner(PageId page) const;

  /// A cursor after `parent`, or at the start of the scope if that is null.
  Cursor enter(const CacheScope& scope, const Node* parent);

  /// One for each group. Only a full page may lack some.
  using Pages = std::span<const std::optional<PageId>>;

  /// Records that `pages` now hold `tokens` after the cursor's parent. A full page moves the cursor on. If the tree has
  /// that page already, its node stands: equal tokens mean equal bits. Gives the node.
  const Node* record(Cursor& cursor, std::span<const TokenId> tokens, Pages pages);

  void leave(Cursor& cursor);

  /// Keeps a node in the tree, with or without its pages, until it is released. No longer sibling takes its place.
  static void retain(const Node& node) { ++node.references; }
  void release(const Node& node);

  /// Takes a page out of the cache.
  void evict(PageId page);

  /// Removes all of a tenant's nodes. None may have a cursor or be retained.
  void forget(TenantId tenant);

 private:
  struct Key {
    const Node* parent;
    std::span<const TokenId> tokens;
    std::uint64_t serial;
  };

  /// By parent, then by tokens. So the child that shares most with some tokens is next to where they would go.
  struct Order {
    using is_transparent = void;
    static Key key(const Key& key) { return key; }
    static Key key(const Node& node) { return {node.parent, node.tokens(), node.serial}; }
    static bool less(const Key& left, const Key& right);
    bool operator()(const auto& left, const auto& right) const { return less(key(left), key(right)); }
  };

  using Nodes = std::set<Node, Order>;

  const Node* find_child(const Node* parent, std::span<const TokenId> tokens) const;
  /// Of a full node or a root: the parent of the next page's nodes. That is the node itself, or else its branch.
  const Node* find_stem(const Node* node, int keep) const;
  const Node* make_stem(const Node* node, int keep);

  Nodes::iterator add_node(const Node* parent, TenantId tenant, std::span<const TokenId> tokens);
  Nodes::iterator grow_tail(Cursor& cursor, std::span<const TokenId> tokens, Pages pages);

  void count_idle(TenantId tenant, std::ptrdiff_t change);

  /// Those that the node lacks.
  void give_pages(const Node& node, Pages pages);
  void take_page(std::optional<PageId>& page);
  void drop_pages(const Node& node);

  /// Removes a node that nothing needs any more, and then any such ancestors.
  void prune(const Node* node);

  PagePool& pool_;
  TileNames& names_;
  int groups_;
  int branch_page_;
  Nodes nodes_;
  std::uint64_t serials_ = 0;
  std::ptrdiff_t idle_nodes_ = 0;
  std::vector<std::ptrdiff_t> idle_nodes_by_tenant_;
  std::vector<const Node*> owners_;  ///< By page.
};

}  // namespace quire
