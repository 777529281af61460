#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <span>
#include <vector>

// The weights of an op::LowRank, which every backend keeps as one vector of 32-bit words:
//
//     headers   a LowRankHeader for each adapter
//     then, for each adapter whose rank is not 0, in f16
//         A     [rank][`padded_width` of the input]
//         B     [rank][`padded_width` of the output]

namespace quire {

inline constexpr int kMostRank = 512;

/// Ranks are padded with zeros to a multiple of this.
inline constexpr int kRankStep = 4;

struct LowRankHeader {
  std::int32_t rank = 0;  ///< 0 for an adapter that leaves this matrix alone.
  std::int32_t first_word = 0;
  float scale = 0;  ///< Multiplies the products with A.
};

/// What one adapter adds to one matrix: `scale` times B's transpose times A.
struct LowRankUpdate {
  int rank = 0;
  float scale = 1;
  std::vector<float> a;  ///< [rank][inputs]
  std::vector<float> b;  ///< [rank][outputs]
};

/// `updates` has one for each adapter, with finite values. Each matrix is scaled by a power of two into the range of
/// f16, and so keeps 11 bits. Throws Error(bad_setting) if the words cannot be counted in 31 bits.
std::vector<float> pack_low_rank(std::span<const LowRankUpdate> updates, int inputs, int outputs);

inline LowRankHeader low_rank_header(std::span<const float> words, int adapter) {
  std::array<float, sizeof(LowRankHeader) / sizeof(float)> own{};
  std::memcpy(own.data(), &words[adapter * own.size()], sizeof own);
  return std::bit_cast<LowRankHeader>(own);
}

}  // namespace quire
