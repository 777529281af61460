#pragma once

#include <compare>
#include <cstdint>

namespace quire {

/// An entry of the vocabulary.
using TokenId = std::int32_t;

/// An integer that converts to no other kind of index. The distance between two of a kind is a plain int.
template <typename Tag>
class Index {
 public:
  constexpr Index() = default;
  constexpr explicit Index(std::int32_t value) : value_(value) {}

  constexpr std::int32_t value() const { return value_; }

  friend constexpr auto operator<=>(Index, Index) = default;
  friend constexpr Index operator+(Index index, int distance) { return Index(index.value_ + distance); }
  friend constexpr Index operator-(Index index, int distance) { return Index(index.value_ - distance); }
  friend constexpr int operator-(Index left, Index right) { return left.value_ - right.value_; }

 private:
  std::int32_t value_ = 0;
};

/// A token's place in its sequence. Masks and cache keys speak of these.
using TokenIndex = Index<struct TokenIndexTag>;

/// The rotary position that a token is embedded at.
using Position = Index<struct PositionTag>;

/// Where in its page a token's state is stored.
using Slot = Index<struct SlotTag>;

/// One block of the pool.
using BlockId = Index<struct BlockIdTag>;

template <typename Integer>
constexpr Integer divide_up(Integer value, Integer divisor) {
  return (value + divisor - 1) / divisor;
}

template <typename Integer>
constexpr Integer round_up(Integer value, Integer multiple) {
  return divide_up(value, multiple) * multiple;
}

}  // namespace quire
