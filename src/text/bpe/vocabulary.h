#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/index.h"

namespace quire::bpe {

/// Many short strings in one allocation.
class StringList {
 public:
  void push_back(std::string_view text) {
    bytes_ += text;
    bounds_.push_back(bytes_.size());
  }

  std::string_view operator[](std::size_t index) const {
    return {bytes_.data() + bounds_[index], bytes_.data() + bounds_[index + 1]};
  }

  int size() const { return static_cast<int>(bounds_.size()) - 1; }
  std::size_t total_bytes() const { return bytes_.size(); }

 private:
  std::string bytes_;
  std::vector<std::uint32_t> bounds_{0};
};

/// A hash table of indices into an array that holds the keys. It never grows.
class IndexTable {
 public:
  static constexpr std::int32_t kEmpty = -1;

  explicit IndexTable(std::size_t capacity = 0)
      : slots_(std::bit_ceil(capacity + capacity / 2 + 2), kEmpty), shift_(64 - std::countr_zero(slots_.size())) {}

  /// The slot whose index `has_key` accepts, or else the empty one where that index belongs.
  std::size_t find(std::uint64_t hash, const auto& has_key) const {
    std::size_t slot = scatter(hash) >> shift_;
    while (slots_[slot] != kEmpty && !has_key(slots_[slot])) slot = (slot + 1) & (slots_.size() - 1);
    return slot;
  }

  std::int32_t operator[](std::size_t slot) const { return slots_[slot]; }
  std::int32_t& operator[](std::size_t slot) { return slots_[slot]; }

  /// Fibonacci hashing: the high bits of the result depend on all of `key`.
  static constexpr std::uint64_t scatter(std::uint64_t key) { return key * 0x9E3779B97F4A7C15; }

 private:
  std::vector<std::int32_t> slots_;
  int shift_;
};

/// The model's tokens, by id and by spelling.
class Vocabulary {
 public:
  struct Entry {
    std::string_view spelling;
    TokenId id = 0;
  };

  Vocabulary() = default;

  /// Throws Error(bad_file) if an id or a spelling occurs twice.
  explicit Vocabulary(std::span<const Entry> entries);

  std::optional<TokenId> find(std::string_view spelling) const;

  /// Nothing for an id that no token has.
  std::optional<std::string_view> spelling(TokenId token) const;

  /// One more than the highest id.
  int size() const { return spellings_.size(); }

 private:
  std::size_t slot_of(std::string_view spelling) const;

  StringList spellings_;
  IndexTable ids_;
};

}  // namespace quire::bpe
