#include "text/grammar/machine.h"

#include <algorithm>
#include <array>
#include <map>
#include <memory_resource>
#include <unordered_set>

namespace quire::grammar {
namespace {

constexpr int kMaxMergeDepth = 256;

/// Where a return to so many callers leads is remembered, since each state of their routine may return again.
constexpr std::size_t kManyCallers = 16;
constexpr int kMostNestedReturns = 8;

/// What an entry of a hash table takes, with the allocator's share.
constexpr std::size_t kEntryBytes = 48;

template <typename Item>
std::uint64_t hash_item(const Item& item, std::uint64_t hash = 0) {
  for (const std::int32_t field : {item.node, item.count, item.callers}) {
    hash = (hash ^ hash >> 29 ^ static_cast<std::uint32_t>(field)) * 0x9E3779B97F4A7C15U;
  }
  return hash;
}

}  // namespace

Machine::Machine(const Network& network) : network_(&network) {
  state_of(intern({}));
}

Machine::State Machine::start(Allowance& allowance) {
  return settle({{network_->start(), 0, kNoItems}}, allowance);
}

Machine::SetId Machine::intern(std::span<const Item> wanted) {
  std::uint64_t hash = 0;
  for (const Item& item : wanted) hash = hash_item(item, hash);
  for (auto [entry, end] = sets_by_hash_.equal_range(hash); entry != end; ++entry) {
    if (std::ranges::equal(items(entry->second), wanted)) return entry->second;
  }
  sets_.push_back({static_cast<std::uint32_t>(items_.size()), static_cast<std::uint32_t>(wanted.size())});
  sets_.back().in_unique_items = std::ranges::any_of(
      wanted, [&](const Item& item) { return item.node == kAfterUniqueItems || sets_[item.callers].in_unique_items; });
  items_.insert(items_.end(), wanted.begin(), wanted.end());
  return sets_by_hash_.emplace(hash, static_cast<SetId>(sets_.size()) - 1)->second;
}

Machine::SetId Machine::merge(std::vector<Item> all, int depth, Allowance& allowance) {
  if (depth > kMaxMergeDepth) throw Exhausted();
  allowance.spend(1 + all.size());
  std::ranges::sort(all);
  all.erase(std::unique(all.begin(), all.end()), all.end());
  std::size_t kept = 0;
  for (std::size_t first = 0, end = 0; first < all.size(); first = end) {
    Item item = all[first];
    while (end < all.size() && all[end].node == item.node && all[end].count == item.count) ++end;
    if (end - first > 1) {
      std::vector<Item> callers;
      for (std::size_t at = first; at < end; ++at) {
        const std::span<const Item> some = items(all[at].callers);
        allowance.spend(some.size() / 4);
        callers.insert(callers.end(), some.begin(), some.end());
      }
      item.callers = merge(std::move(callers), depth + 1, allowance);
    }
    all[kept++] = item;
  }
  return intern(std::span(all).first(kept));
}

Machine::State Machine::state_of(SetId set) {
  const auto known = states_by_set_.find(set);
  if (known != states_by_set_.end()) return known->second;
  if (state_sets_.size() == kUnknown) throw Exhausted();
  state_sets_.push_back(set);
  moves_.resize(moves_.size() + kBytes, kUnknown);
  return states_by_set_[set] = static_cast<State>(state_sets_.size() - 1);
}

Machine::State Machine::settle(std::vector<Item> moved, Allowance& allowance) {
  if (moved.empty()) return kDead;
  const SetId set = merge(std::move(moved), 0, allowance);
  if (sets_[set].settled == kUnknown) {
    const State state = state_of(waiting_set(set, 0, allowance));
    sets_[set].settled = state;
  }
  return sets_[set].settled;
}

Machine::SetId Machine::waiting_set(SetId set, int depth, Allowance& allowance) {
  if (sets_[set].waiting == kUnsettled) {
    const SetId waiting =
        merge(follow_silent_edges({items(set).begin(), items(set).end()}, depth, allowance), 0, allowance);
    sets_[set].waiting = waiting;
  }
  return sets_[set].waiting;
}

std::vector<Machine::Item> Machine::follow_silent_edges(std::vector<Item> moving, int depth, Allowance& allowance) {
  std::array<std::byte, 4096> room;
  std::pmr::monotonic_buffer_resource memory(room.data(), room.size());
  const auto hash = [](const Item& item) { return hash_item(item); };
  std::pmr::unordered_set<Item, decltype(hash)> seen(32, hash, {}, &memory);

  std::vector<Item> waiting;
  while (!moving.empty()) {
    const Item item = moving.back();
    moving.pop_back();
    if (!seen.insert(item).second) continue;
    if (item.node == kReturn && items(item.callers).size() >= kManyCallers && depth < kMostNestedReturns) {
      const std::span<const Item> known = items(waiting_set(item.callers, depth + 1, allowance));
      allowance.spend(1 + known.size() / 4);
      waiting.insert(waiting.end(), known.begin(), known.end());
      continue;
    }
    const std::span<const Edge> edges = network_->edges(item.node);
    const std::span<const Item> callers = items(item.node == kReturn ? item.callers : kNoItems);
    allowance.spend(4 + edges.size() + callers.size());
    moving.insert(moving.end(), callers.begin(), callers.end());

    bool waits = item.node == kAccept;
    for (const Edge& edge : edges) {
      const Item next{edge.to, item.count, item.callers};
      if (edge.kind == Edge::Kind::skip) {
        moving.push_back(next);
      } else if (edge.kind == Edge::Kind::call) {
        moving.push_back({edge.value, 0, edge.to == kReturn ? item.callers : intern({&next, 1})});
      } else if (edge.kind == Edge::Kind::remainder) {
        const RemainderTest& test = network_->test(edge.value);
        const auto remainder =
            static_cast<std::int32_t>((std::int64_t{item.count} * edge.high + edge.low) % test.modulus);
        if (test.passes(remainder)) moving.push_back({edge.to, remainder, item.callers});
      } else if (edge.kind != Edge::Kind::count) {
        waits = true;
      } else if (item.count < edge.value) {
        moving.push_back({edge.to, item.count + 1, item.callers});
      }
    }
    if (waits) waiting.push_back(item);
  }
  return waiting;
}

Machine::State Machine::find_move(State state, std::uint8_t byte, Allowance& allowance) {
  // The bytes from `low` to `high` take the same edges as this one.
  int low = 0;
  int high = kBytes - 1;
  std::size_t edges = 0;
  std::vector<Item> moved;
  for (const Item& item : items(state_sets_[state])) {
    for (const Edge& edge : network_->edges(item.node)) {
      ++edges;
      if (edge.kind != Edge::Kind::bytes) continue;
      if (byte < edge.low) {
        high = std::min(high, edge.low - 1);
      } else if (byte > edge.high) {
        low = std::max(low, edge.high + 1);
      } else {
        low = std::max<int>(low, edge.low);
        high = std::min<int>(high, edge.high);
        moved.push_back({edge.to, item.count, item.callers});
      }
    }
  }
  allowance.spend(1 + edges / 4);
  const State next = settle(std::move(moved), allowance);
  std::fill_n(moves_.begin() + state * kBytes + low, high - low + 1, next);
  return next;
}

Machine::State Machine::step_after_repetition(State state, std::uint8_t byte, Allowance& allowance) {
  std::vector<Item> moved;
  for (const Item& item : items(state_sets_[state])) {
    for (const Edge& edge : network_->edges(item.node)) {
      const bool reads = edge.kind == Edge::Kind::bytes && byte >= edge.low && byte <= edge.high;
      if (reads && edge.value != Edge::kAfterNewItem) moved.push_back({edge.to, item.count, item.callers});
    }
  }
  return settle(std::move(moved), allowance);
}

Machine::State Machine::step_special(State state, TokenId token, Allowance& allowance) {
  std::vector<Item> moved;
  for (const Item& item : items(state_sets_[state])) {
    for (const Edge& edge : network_->edges(item.node)) {
      if (edge.kind == Edge::Kind::token && edge.value == token) moved.push_back({edge.to, item.count, item.callers});
    }
  }
  return settle(std::move(moved), allowance);
}

bool Machine::accepts(State state) const {
  const std::span<const Item> all = items(state_sets_[state]);
  return !all.empty() && all.front().node == kAccept;
}

std::vector<TokenId> Machine::special_tokens(State state) const {
  std::vector<TokenId> tokens;
  for (const Item& item : items(state_sets_[state])) {
    for (const Edge& edge : network_->edges(item.node)) {
      if (edge.kind == Edge::Kind::token) tokens.push_back(edge.value);
    }
  }
  return tokens;
}

Machine::State Machine::adopt(const Machine& other, State state) {
  // A stack may be as deep as a reply is long, so this does not recurse. In order of their ids, callers come first.
  std::map<SetId, SetId> copies;
  for (std::vector<SetId> found{other.state_sets_[state]}; !found.empty();) {
    const SetId set = found.back();
    found.pop_back();
    if (!copies.try_emplace(set).second) continue;
    for (const Item& item : other.items(set)) found.push_back(item.callers);
  }
  for (auto& [set, copy] : copies) {
    std::vector<Item> copied(other.items(set).begin(), other.items(set).end());
    for (Item& item : copied) item.callers = copies[item.callers];
    copy = intern(copied);
  }
  return state_of(copies[other.state_sets_[state]]);
}

std::size_t Machine::bytes() const {
  return items_.size() * sizeof(Item) + sets_.size() * (sizeof(Set) + kEntryBytes) +
         state_sets_.size() * (kBytes * sizeof(State) + kEntryBytes);
}

}  // namespace quire::grammar
