#include "cache/checkpoint_index.h"

#include <algorithm>
#include <functional>

namespace quire {

using Checkpoint = CheckpointIndex::Checkpoint;

bool CheckpointIndex::Order::less(const Key& left, const Key& right) {
  if (left.parent != right.parent) return std::less()(left.parent, right.parent);
  return std::ranges::lexicographical_compare(left.tokens, right.tokens);
}

const Checkpoint* CheckpointIndex::latest_under(const Node* parent, std::span<const TokenId> tokens) const {
  while (true) {
    const auto next = checkpoints_.upper_bound(Key{parent, tokens});
    if (next == checkpoints_.begin() || std::prev(next)->parent != parent) return nullptr;
    const Checkpoint& before = *std::prev(next);
    const auto common = std::ranges::mismatch(tokens, before.tokens()).in1 - tokens.begin();
    if (common == before.count) return &before;
    // Any longer start of `tokens` would have come between the two.
    tokens = tokens.first(common);
  }
}

const Checkpoint* CheckpointIndex::latest(const Node* node, std::span<const TokenId> tokens) const {
  for (; node != nullptr; node = node->parent) {
    const int start = start_of_page(node->depth + 1).value();
    if (start > std::ssize(tokens)) continue;
    if (const Checkpoint* found = latest_under(node, tokens.subspan(start))) return found;
  }
  return nullptr;
}

const Checkpoint* CheckpointIndex::add(const Node* node, std::span<const TokenId> tokens, PageId state) {
  const TokenIndex end(static_cast<int>(tokens.size()));
  while (node->depth >= page_of(end)) node = node->parent;
  Checkpoint checkpoint{.parent = node, .count = slot_of(end).value(), .state = state};
  std::ranges::copy(tokens.last(checkpoint.count), checkpoint.stored.begin());
  const auto [added, is_new] = checkpoints_.insert(checkpoint);
  if (!is_new) return nullptr;
  PrefixIndex::retain(*node);
  names_.retain(added->tokens());
  if (state.value() >= std::ssize(owners_)) owners_.resize(state.value() + 1);
  owners_[state.value()] = &*added;
  pool_.cache(state, node->tenant);
  return &*added;
}

const Checkpoint* CheckpointIndex::owner(PageId state) const {
  return state.value() < std::ssize(owners_) ? owners_[state.value()] : nullptr;
}

void CheckpointIndex::evict(PageId state) {
  const Checkpoint& checkpoint = *std::exchange(owners_[state.value()], nullptr);
  const Node& parent = *checkpoint.parent;
  names_.release(checkpoint.tokens());
  checkpoints_.erase(checkpoints_.find(checkpoint));
  pool_.uncache(state);
  index_.release(parent);
}

void CheckpointIndex::forget(TenantId tenant) {
  for (const Checkpoint* checkpoint : owners_) {
    if (checkpoint != nullptr && checkpoint->parent->tenant == tenant) evict(checkpoint->state);
  }
}

}  // namespace quire
