#include "cache/prefix_index.h"

#include <algorithm>
#include <functional>

namespace quire {
namespace {

using Node = PrefixIndex::Node;

/// A root is a node without a parent, whose tokens spell its scope.
std::array<TokenId, 10> spell(const CacheScope& scope) {
  std::array<TokenId, 10> spelling{scope.tenant.value(), scope.is_long ? 1 : 0};
  std::ranges::copy(scope.salt, spelling.begin() + 2);
  return spelling;
}

int common_length(std::span<const TokenId> left, std::span<const TokenId> right) {
  return static_cast<int>(std::ranges::mismatch(left, right).in1 - left.begin());
}

/// Whether `longer` makes its sibling `shorter` needless.
bool covers(const Node& longer, const Node& shorter) {
  return longer.parent == shorter.parent && shorter.references == 0 && longer.has_every_page() &&
         common_length(longer.tokens(), shorter.tokens()) == shorter.count;
}

}  // namespace

bool Node::has_every_page() const {
  return std::ranges::count(pages, std::optional<PageId>()) == 0;
}

bool PrefixIndex::Order::less(const Key& left, const Key& right) {
  if (left.parent != right.parent) return std::less()(left.parent, right.parent);
  const auto order = std::lexicographical_compare_three_way(left.tokens.begin(), left.tokens.end(),
                                                            right.tokens.begin(), right.tokens.end());
  return std::is_eq(order) ? left.serial < right.serial : std::is_lt(order);
}

const Node* PrefixIndex::find_child(const Node* parent, std::span<const TokenId> tokens) const {
  const auto found = nodes_.lower_bound(Key{parent, tokens, 0});
  const bool equal = found != nodes_.end() && found->parent == parent && std::ranges::equal(found->tokens(), tokens);
  return equal ? &*found : nullptr;
}

const Node* PrefixIndex::find_stem(const Node* node, int keep) const {
  return node != nullptr && node->depth + 1 == branch_page_ ? find_child(node, std::array{keep}) : node;
}

const Node* PrefixIndex::make_stem(const Node* node, int keep) {
  if (const Node* found = find_stem(node, keep)) return found;
  ++node->references;
  count_idle(node->tenant, 1);
  return &*nodes_.insert({.parent = node, .stored = {keep}, .count = 1, .tenant = node->tenant, .depth = node->depth})
               .first;
}

PrefixIndex::Closest PrefixIndex::closest_child(const Node* parent, std::span<const TokenId> tokens) const {
  tokens = tokens.first(std::min<std::size_t>(tokens.size(), kPageTokens));
  Closest best;
  const auto consider = [&](const Node& node) {
    const int length = node.parent == parent ? common_length(node.tokens(), tokens) : 0;
    if (length > best.length || (length > 0 && length == best.length && node.has_every_page())) best = {&node, length};
  };
  const auto after = nodes_.lower_bound(Key{parent, tokens, 0});
  if (after != nodes_.begin()) consider(*std::prev(after));
  if (after != nodes_.end()) consider(*after);
  return best;
}

void PrefixIndex::find(const CacheScope& scope, std::span<const TokenId> tokens, Path& path) const {
  path.nodes.clear();
  path.end = TokenIndex(0);
  path.last_full = nullptr;
  for (const Node* parent = find_child(nullptr, spell(scope)); parent != nullptr;) {
    path.last_full = parent;
    parent = find_stem(parent, scope.keep);
    if (parent == nullptr) return;
    path.last_full = parent;
    const Closest child = closest_child(parent, tokens.subspan(path.end.value()));
    if (child.node != nullptr) path.nodes.push_back(child.node);
    path.end = path.end + child.length;
    parent = child.length == kPageTokens ? child.node : nullptr;
  }
}

PrefixIndex::Closest PrefixIndex::closest_whole_child(const Node* parent, std::span<const TokenId> tokens) const {
  Closest best;
  // Children share less with the tokens the further they lie from where those would go.
  const auto search = [&](auto node, const auto& end) {
    for (; node != end && node->parent == parent; ++node) {
      const int length = common_length(node->tokens(), tokens);
      if (length <= best.length) return;
      if (node->has_every_page()) best = {&*node, length};
    }
  };
  const auto after = nodes_.lower_bound(Key{parent, tokens, 0});
  search(after, nodes_.end());
  search(std::make_reverse_iterator(after), nodes_.rend());
  return best;
}

std::vector<const Node*> PrefixIndex::ends_of(TenantId tenant) const {
  std::vector<const Node*> ends;
  for (const Node& node : nodes_) {
    if (node.tenant == tenant && node.ended_by != 0) ends.push_back(&node);
  }
  return ends;
}

const Node* PrefixIndex::owner(PageId page) const {
  return page.value() < std::ssize(owners_) ? owners_[page.value()] : nullptr;
}

PrefixIndex::Cursor PrefixIndex::enter(const CacheScope& scope, const Node* parent) {
  if (parent == nullptr) parent = find_child(nullptr, spell(scope));
  if (parent == nullptr) parent = &*add_node(nullptr, scope.tenant, spell(scope));
  parent = make_stem(parent, scope.keep);
  ++parent->references;
  count_idle(parent->tenant, -(parent->depth + 1));
  return {.parent = parent, .keep = scope.keep};
}

const Node* PrefixIndex::record(Cursor& cursor, std::span<const TokenId> tokens, Pages pages) {
  const bool full = tokens.size() == kPageTokens;
  const Node* node = full ? find_child(cursor.parent, tokens) : nullptr;
  if (node != nullptr) {
    ++node->references;
    if (cursor.tail != nullptr) {
      --cursor.tail->references;
      drop_pages(*cursor.tail);
      prune(cursor.tail);
    }
    give_pages(*node, pages);
  } else {
    const auto grown = grow_tail(cursor, tokens, pages);
    node = &*grown;
    if (grown != nodes_.begin() && covers(*node, *std::prev(grown))) {
      const Node& needless = *std::prev(grown);
      drop_pages(needless);
      prune(&needless);
    }
  }
  if (full) {
    --cursor.parent->references;
    cursor = {.parent = make_stem(node, cursor.keep), .keep = cursor.keep};
    --node->references;
    ++cursor.parent->references;
    count_idle(node->tenant, -1);
  }
  return node;
}

PrefixIndex::Nodes::iterator PrefixIndex::grow_tail(Cursor& cursor, std::span<const TokenId> tokens, Pages pages) {
  if (cursor.tail != nullptr) {
    names_.retain(tokens.subspan(cursor.tail->count));
    Nodes::node_type handle = nodes_.extract(*cursor.tail);
    std::ranges::copy(tokens, handle.value().stored.begin());
    handle.value().count = static_cast<int>(tokens.size());
    return nodes_.insert(std::move(handle)).position;
  }
  const auto added = add_node(cursor.parent, cursor.parent->tenant, tokens);
  give_pages(*added, pages);
  ++added->references;
  cursor.tail = &*added;
  return added;
}

void PrefixIndex::leave(Cursor& cursor) {
  if (const Node* tail = cursor.tail) {
    --tail->references;
    const auto next = nodes_.upper_bound(*tail);
    if (next != nodes_.end() && covers(*next, *tail)) {
      // The sibling now serves in the tail's place, so it must last as long as the tail would have.
      for (int group = 0; group < groups_; ++group) {
        if (const auto rank = pool_.rank(*tail->pages[group])) pool_.raise_rank(*next->pages[group], *rank);
      }
      next->ended_by = std::max(next->ended_by, std::exchange(tail->ended_by, 0));
      drop_pages(*tail);
    }
    prune(tail);
  }
  if (cursor.parent != nullptr) {
    count_idle(cursor.parent->tenant, cursor.parent->depth + 1);
    release(*cursor.parent);
  }
  cursor = {};
}

void PrefixIndex::release(const Node& node) {
  --node.references;
  prune(&node);
}

void PrefixIndex::evict(PageId page) {
  const Node* node = owner(page);
  take_page(*std::ranges::find(node->pages, std::optional(page)));
  prune(node);
}

void PrefixIndex::forget(TenantId tenant) {
  // By page, since the order of nodes depends on their addresses, and that of free blocks must not.
  for (const Node* owner : owners_) {
    if (owner != nullptr && owner->tenant == tenant) drop_pages(*owner);
  }
  std::erase_if(nodes_, [&](const Node& node) {
    if (node.tenant != tenant) return false;
    count_idle(tenant, -1);
    if (node.parent != nullptr) names_.release(node.tokens());
    return true;
  });
}

PrefixIndex::Nodes::iterator PrefixIndex::add_node(const Node* parent, TenantId tenant,
                                                   std::span<const TokenId> tokens) {
  Node node{.parent = parent, .count = static_cast<int>(tokens.size()), .serial = ++serials_, .tenant = tenant};
  std::ranges::copy(tokens, node.stored.begin());
  if (parent != nullptr) {
    node.depth = parent->depth + 1;
    node.pages.resize(groups_);
    names_.retain(tokens);
    ++parent->references;
  }
  count_idle(tenant, 1);
  return nodes_.insert(std::move(node)).first;
}

void PrefixIndex::count_idle(TenantId tenant, std::ptrdiff_t change) {
  if (tenant.value() >= std::ssize(idle_nodes_by_tenant_)) idle_nodes_by_tenant_.resize(tenant.value() + 1);
  idle_nodes_by_tenant_[tenant.value()] += change;
  idle_nodes_ += change;
}

TenantId PrefixIndex::tenant_with_most_idle_nodes() const {
  return TenantId(static_cast<int>(std::ranges::max_element(idle_nodes_by_tenant_) - idle_nodes_by_tenant_.begin()));
}

void PrefixIndex::give_pages(const Node& node, Pages pages) {
  for (int group = 0; group < groups_; ++group) {
    const std::optional<PageId> page = pages[group];
    if (!page || node.pages[group]) continue;
    node.pages[group] = page;
    if (page->value() >= std::ssize(owners_)) owners_.resize(page->value() + 1);
    owners_[page->value()] = &node;
    pool_.cache(*page, node.tenant);
  }
}

void PrefixIndex::take_page(std::optional<PageId>& page) {
  owners_[page->value()] = nullptr;
  pool_.uncache(*page);
  page.reset();
}

void PrefixIndex::drop_pages(const Node& node) {
  for (std::optional<PageId>& page : node.pages) {
    if (page) take_page(page);
  }
}

void PrefixIndex::prune(const Node* node) {
  while (node != nullptr && node->references == 0 &&
         std::ranges::count(node->pages, std::optional<PageId>()) == std::ssize(node->pages)) {
    const Node* parent = node->parent;
    if (parent != nullptr) {
      names_.release(node->tokens());
      // What is left of a sequence ends a page earlier, unless that is another's too.
      if (parent->references == 1) parent->ended_by = std::max(parent->ended_by, node->ended_by);
    }
    count_idle(node->tenant, -1);
    nodes_.erase(nodes_.find(*node));
    if (parent != nullptr) --parent->references;
    node = parent;
  }
}

}  // namespace quire
