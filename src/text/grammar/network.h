#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "base/index.h"
#include "text/grammar/allowance.h"

namespace quire::grammar {

using NodeId = std::int32_t;

/// Reaching this node ends a routine, and its caller goes on.
inline constexpr NodeId kReturn = 0;

/// Reaching this node, the reply may end.
inline constexpr NodeId kAccept = 1;

/// An array whose items must differ is a call that goes on at this node, which only returns. So a state shows whether
/// it is inside one.
inline constexpr NodeId kAfterUniqueItems = 2;

/// Whether the number whose first digits leave a remainder can still become a multiple of `modulus`.
struct RemainderTest {
  /// The ways to end with some number of further digits, which shift the remainder by `scale` and add one of `count`
  /// successive values from `first`.
  struct Ending {
    std::int64_t scale;
    std::int64_t first;
    std::int64_t count;
  };

  std::int64_t modulus;
  std::vector<Ending> endings;

  bool passes(std::int64_t remainder) const;
};

struct Edge {
  enum class Kind : std::uint8_t {
    bytes,  ///< Reads a byte from `low` to `high`.
    token,  ///< Reads the special token `value`.
    skip,
    call,   ///< Runs the routine that starts at the node `value`.
    count,  ///< Adds one to a count, unless it has reached `value`. Each run of a routine has its own, from 0.

    /// Takes the count for a remainder, makes it `high` times itself plus `low`, and applies the RemainderTest `value`.
    remainder,
  };

  /// The `value` of an edge that reads a byte, but not after an item that equals an earlier one of its array.
  static constexpr std::int32_t kAfterNewItem = 1;

  Kind kind = Kind::skip;
  std::uint8_t low = 0;
  std::uint8_t high = 0;
  std::int32_t value = 0;
  NodeId to = kReturn;
};

inline Edge byte_edge(char32_t low, char32_t high, NodeId to) {
  return {Edge::Kind::bytes, static_cast<std::uint8_t>(low), static_cast<std::uint8_t>(high), 0, to};
}

/// A compiled grammar: routines that read bytes and call each other. It has no dead ends, so whatever has been read can
/// be finished. Immutable.
class Network {
 public:
  NodeId start() const { return start_; }
  std::span<const Edge> edges(NodeId node) const {
    return std::span(edges_).subspan(firsts_[node], firsts_[node + 1] - firsts_[node]);
  }
  const RemainderTest& test(std::int32_t number) const { return tests_[number]; }
  bool has_unique_items() const { return !edges(kAfterUniqueItems).empty(); }
  std::size_t bytes() const { return bytes_; }

 private:
  friend class NetworkBuilder;

  NodeId start_ = kAccept;
  std::vector<std::uint32_t> firsts_;
  std::vector<Edge> edges_;
  std::vector<RemainderTest> tests_;
  std::size_t bytes_ = 0;
};

/// Each step may throw Exhausted. Two things are left to its users: no routine calls itself before it has read a byte,
/// and a count's limit leaves room to finish.
class NetworkBuilder {
 public:
  explicit NetworkBuilder(Allowance& allowance) : allowance_(allowance) {}

  NodeId node() { return nodes_++; }
  void link(NodeId from, Edge edge);
  void skip(NodeId from, NodeId to) { link(from, {.to = to}); }

  // These give a node from which one thing is done, before going on at `next`.
  NodeId text(std::string_view bytes, NodeId next);
  NodeId token(TokenId token, NodeId next) { return before({.kind = Edge::Kind::token, .value = token, .to = next}); }
  NodeId call(NodeId routine, NodeId next) { return before({.kind = Edge::Kind::call, .value = routine, .to = next}); }
  NodeId count(int limit, NodeId next) { return before({.kind = Edge::Kind::count, .value = limit, .to = next}); }
  NodeId either(NodeId first, NodeId second);

  /// Reads the byte that ends an item, unless the item is a repetition.
  NodeId after_new_item(char byte, NodeId next);

  /// Runs the routine of an array, from after its bracket, whose items end with `after_new_item`. Then it returns.
  NodeId unique_items(NodeId routine);

  /// Gives its number, for an edge.
  std::int32_t add_test(RemainderTest test);

  /// A list of routines' texts.
  struct List {
    std::vector<NodeId> first_items;
    NodeId other_items;
    NodeId separator;
    int least = 0;
    std::optional<int> most;
    NodeId after_none = kReturn;
    NodeId after_some = kReturn;
  };

  /// It uses the count of the routine that it is in.
  NodeId list(const List& list);

  /// A list of routines' texts in which the named ones keep their order, each at most once, and others follow.
  struct Members {
    struct Named {
      NodeId routine;
      bool required;
    };
    std::vector<Named> named;
    std::optional<NodeId> other;
    NodeId separator = kReturn;
    NodeId after_none = kReturn;
    NodeId after_some = kReturn;
    int least = 0;  ///< The others might all be the same, so only one counts, unless more are needed.
    std::optional<int> most;
  };

  NodeId members(const Members& members);

  /// For each node, whether some text leads from it to kReturn.
  std::vector<bool> finishing() const;

  /// The network of a routine, without the edges that lead to dead ends.
  Network finish(NodeId routine);

 private:
  NodeId before(Edge edge);

  Allowance& allowance_;
  NodeId nodes_ = kAfterUniqueItems + 1;
  std::deque<NodeId> sources_;  ///< Of each edge.
  std::deque<Edge> edges_;      ///< Unlike a vector, it never holds them twice.
  std::vector<RemainderTest> tests_;
  bool has_unique_items_ = false;
};

}  // namespace quire::grammar
