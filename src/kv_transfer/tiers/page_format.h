#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "spec/kv_layout.h"

namespace quire::tiers {

/// A record's payload is the filled part of each of its page's blocks, one after another, less the slots that its
/// tokens leave unused. Whatever else a block holds was left by earlier users, and stays behind.
class PageFormat {
 public:
  explicit PageFormat(KvLayout layout);

  /// By block. The group after the layout's last is the recurrent state.
  std::span<const std::size_t> filled_bytes(int group) const { return filled_[group]; }
  std::size_t payload_bytes(int group, int tokens = kPageTokens) const;

  /// Both work in place, in room for a whole page, whose start is the payload of its first `tokens`.
  void drop_unused_slots(int group, int tokens, std::span<char> page) const;
  void add_unused_slots(int group, int tokens, std::span<char> page) const;

 private:
  /// A page is a series of rows, each of which has some bytes for each slot. None for a state.
  std::vector<std::size_t> slot_bytes_by_row(int group) const;

  KvLayout layout_;
  std::vector<std::vector<std::size_t>> filled_;
};

}  // namespace quire::tiers
