#include "text/grammar/network.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace quire::grammar {
namespace {

constexpr std::size_t kStepsForAnEdge = 8;

/// Each number of members that is told apart has its own nodes, so a far limit is brought this near.
constexpr int kMostCountedOthers = 1000;

}  // namespace

bool RemainderTest::passes(std::int64_t remainder) const {
  return std::ranges::any_of(endings, [&](const Ending& ending) {
    return (modulus - (remainder * ending.scale + ending.first) % modulus) % modulus < ending.count;
  });
}

void NetworkBuilder::link(NodeId from, Edge edge) {
  allowance_.spend(kStepsForAnEdge);
  sources_.push_back(from);
  edges_.push_back(edge);
}

NodeId NetworkBuilder::before(Edge edge) {
  const NodeId from = node();
  link(from, edge);
  return from;
}

NodeId NetworkBuilder::text(std::string_view bytes, NodeId next) {
  for (; !bytes.empty(); bytes.remove_suffix(1)) {
    const auto byte = static_cast<std::uint8_t>(bytes.back());
    next = before({.kind = Edge::Kind::bytes, .low = byte, .high = byte, .to = next});
  }
  return next;
}

NodeId NetworkBuilder::either(NodeId first, NodeId second) {
  const NodeId fork = before({.to = first});
  skip(fork, second);
  return fork;
}

NodeId NetworkBuilder::after_new_item(char byte, NodeId next) {
  const auto value = static_cast<std::uint8_t>(byte);
  return before({Edge::Kind::bytes, value, value, Edge::kAfterNewItem, next});
}

NodeId NetworkBuilder::unique_items(NodeId routine) {
  if (!std::exchange(has_unique_items_, true)) skip(kAfterUniqueItems, kReturn);
  return call(routine, kAfterUniqueItems);
}

std::int32_t NetworkBuilder::add_test(RemainderTest test) {
  allowance_.spend(8 + 3 * test.endings.size());
  tests_.push_back(std::move(test));
  return static_cast<std::int32_t>(tests_.size()) - 1;
}

NodeId NetworkBuilder::list(const List& list) {
  // Items are laid out one by one until enough are there, and all that may follow are alike. A loop counts the rest.
  const int laid_out = std::max({list.least, static_cast<int>(list.first_items.size()), 1});
  const NodeId start = node();
  NodeId at = start;
  for (int items = 0;; ++items) {
    if (items >= list.least) skip(at, items == 0 ? list.after_none : list.after_some);
    if (items == list.most) return start;
    if (items == laid_out) break;
    const NodeId next = node();
    const NodeId item = call(items < std::ssize(list.first_items) ? list.first_items[items] : list.other_items, next);
    skip(at, items == 0 ? item : call(list.separator, item));
    at = next;
  }
  const NodeId another = call(list.separator, call(list.other_items, at));
  skip(at, list.most ? count(*list.most - laid_out, another) : another);
  return start;
}

NodeId NetworkBuilder::members(const Members& members) {
  const int named = static_cast<int>(members.named.size());
  std::optional<int> most = members.most;
  if (most) most = std::min(*most, std::max(named + kMostCountedOthers, members.least));
  if (!members.other && most >= named) most.reset();
  const int top = most.value_or(std::max(members.least, 1));

  // Before each named member, and before the others, there is a row of nodes: a pair for each number of members so far,
  // up to `top`. The place leads to the end or past a separator to the pick, which leads to a member.
  struct Pair {
    NodeId place;
    NodeId pick;
  };
  const auto make_row = [&](int highest, bool may_end) {
    std::vector<Pair> row;
    for (int count = 0; count <= highest; ++count) {
      const NodeId pick = node();
      row.push_back({call(count == 0 ? kReturn : members.separator, pick), pick});
      if (may_end && count >= members.least) {
        skip(row.back().place, count == 0 ? members.after_none : members.after_some);
      }
    }
    return row;
  };
  const auto add_member = [&](const Pair& pair, int count, NodeId routine, const std::vector<Pair>& next_row) {
    if (count == most) return;
    link(pair.pick, {.kind = Edge::Kind::call, .value = routine, .to = next_row[std::min(count + 1, top)].place});
  };

  std::vector<Pair> row = make_row(top, true);
  for (int count = 0; members.other && count <= top; ++count) {
    if (count + 1 >= members.least || members.least > named + 1) add_member(row[count], count, *members.other, row);
  }
  bool may_end = true;
  for (int at = named - 1; at >= 0; --at) {
    const Members::Named& member = members.named[at];
    may_end = may_end && !member.required;
    const std::vector<Pair> next_row = std::exchange(row, make_row(std::min(at, top), may_end));
    for (int count = 0; count < std::ssize(row); ++count) {
      add_member(row[count], count, member.routine, next_row);
      if (!member.required) skip(row[count].pick, next_row[count].pick);
    }
  }
  return row[0].place;
}

std::vector<bool> NetworkBuilder::finishing() const {
  // An edge waits for its target, and a call for its routine too. Each node has a chain of those that wait for it.
  constexpr int kNone = -1;
  std::vector<int> first_waiting(nodes_, kNone);
  std::vector<int> next_waiting(2 * edges_.size());
  for (int at = 0; at < std::ssize(edges_); ++at) {
    next_waiting[2 * at] = std::exchange(first_waiting[edges_[at].to], 2 * at);
    if (edges_[at].kind != Edge::Kind::call) continue;
    next_waiting[2 * at + 1] = std::exchange(first_waiting[edges_[at].value], 2 * at + 1);
  }

  check_interrupts();
  std::vector<bool> finishes(nodes_);
  finishes[kReturn] = finishes[kAccept] = true;
  for (std::vector<NodeId> found{kReturn, kAccept}; !found.empty();) {
    const NodeId reached = found.back();
    found.pop_back();
    for (int waiting = first_waiting[reached]; waiting != kNone; waiting = next_waiting[waiting]) {
      const Edge& edge = edges_[waiting / 2];
      const NodeId source = sources_[waiting / 2];
      if (finishes[source] || !finishes[edge.to] || (edge.kind == Edge::Kind::call && !finishes[edge.value])) continue;
      finishes[source] = true;
      found.push_back(source);
    }
  }
  return finishes;
}

Network NetworkBuilder::finish(NodeId routine) {
  Network network;
  network.start_ = call(routine, kAccept);
  const std::vector<bool> finishes = finishing();
  const auto lives = [&](const Edge& edge) {
    return finishes[edge.to] && (edge.kind != Edge::Kind::call || finishes[edge.value]);
  };

  // A counting sort by source: each node's end moves down to its start.
  std::vector<std::uint32_t>& firsts = network.firsts_;
  firsts.resize(nodes_ + 1);
  for (std::size_t at = 0; at < edges_.size(); ++at) firsts[sources_[at]] += lives(edges_[at]);
  std::partial_sum(firsts.begin(), firsts.end(), firsts.begin());
  network.edges_.resize(firsts.back());
  for (std::size_t at = 0; at < edges_.size(); ++at) {
    if (lives(edges_[at])) network.edges_[--firsts[sources_[at]]] = edges_[at];
  }
  network.bytes_ = std::span(network.edges_).size_bytes() + std::span(firsts).size_bytes();
  for (const RemainderTest& test : tests_) network.bytes_ += sizeof(test) + std::span(test.endings).size_bytes();
  network.tests_ = std::move(tests_);
  return network;
}

}  // namespace quire::grammar
