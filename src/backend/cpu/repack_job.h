#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "backend/packing.h"

namespace quire::cpu {

/// Where the bits of one stored block go in a panel. The block is read as 32-bit words, a window of four at a time, and
/// each packed field is the XOR of a constant and of some terms.
struct RepackPlan {
  static constexpr int kWindowBytes = 16;
  static constexpr int kWindowWords = kWindowBytes / 4;
  static constexpr int kMostWindows = divide_up(facts_of(WeightFormat::q6_k).bytes, kWindowBytes);

  /// `words[word] & mask`, shifted by `distance`.
  struct Term {
    int word = 0;
    std::uint32_t mask = 0;
    int distance = 0;
  };

  /// In the panel, a field is an array of 32 rows.
  struct Field {
    int bytes = 0;  ///< For one row: 1, 2 or 4.
    std::uint32_t constant = 0;
    int right_terms = 0;  ///< It has so many that are shifted right,
    int left_terms = 0;   ///< and then so many that are shifted left.
  };

  int stored_bytes = 0;
  std::vector<int> windows;   ///< Where each starts. They may overlap, as none goes beyond the block.
  std::vector<Field> fields;  ///< In the panel's order, with no gaps.
  std::vector<Term> terms;    ///< Those of the first field, then those of the next.
};

/// The stored blocks of 32 rows, to be repacked to a panel.
struct RepackJob {
  const RepackPlan* plan = nullptr;
  const std::byte* first_row = nullptr;
  std::ptrdiff_t row_bytes = 0;  ///< From the start of one row to that of the next.
  int blocks = 0;
  std::byte* out = nullptr;

  /// So many bytes of `out` are passed over before each span of blocks.
  int header_bytes = 0;
  int span_blocks = 1;
};

}  // namespace quire::cpu
