#pragma once

// A tile of weights times eight tokens, on tensor cores. Every kernel that uses them makes its parts here, and adds
// them in column order by `total = fma(part, activation scale, total)`; so all of them give the same bits.

#include <cstddef>
#include <type_traits>

#include "backend/cuda/kernels/products.h"
#include "backend/cuda/kernels/tile_decoding.cuh"

namespace quire::cuda {

/// The tokens of one `mma`.
inline constexpr int kOctet = 8;

/// A lane's share of eight tokens' OperandTiles. It supplies values of token `lane / 4`, and receives four outputs:
/// those of its upper and then its lower row, for tokens `lane % 4 * 2` and the next. What is not used is not loaded.
struct OctetInputs {
  Vector<Word, 4> values[2];
  Vector<float, kTileBlocks> scales[2];  ///< For each of the two tokens, as is the next.
  Vector<float, kTileBlocks> sums[2];

  /// `tile_of(token)` gives the address of an OperandTile.
  template <typename TileOf>
  QUIRE_DEVICE void read(const TileOf& tile_of) {
#pragma unroll
    for (int at = 0; at < 2; ++at) {
      values[at] = load<Vector<Word, 4>>(tile_of(lane_index() / 4) + lane_index() % 4 * 32 + at * 16);
      const std::byte* received = tile_of(lane_index() % 4 * 2 + at);
      scales[at] = load<Vector<float, kTileBlocks>>(received + offsetof(OperandTile, scales));
      sums[at] = load<Vector<float, kTileBlocks>>(received + offsetof(OperandTile, sums));
    }
  }

  QUIRE_DEVICE Word word(int index) const {
    return values[index / 4][index % 4];
  }
};

/// The CPU's parts, one for each block.
template <Arithmetic kArithmetic>
class CodeParts {
 public:
  static constexpr int kParts = kTileBlocks;

  QUIRE_DEVICE void start(const std::byte* /*strip*/) {}
  QUIRE_DEVICE void decode(const TileForm& form, const std::byte* tile) { tile_.decode(form, tile); }

  QUIRE_DEVICE void make(const OctetInputs& inputs, int block, float (&parts)[4]) const {
    const Word(&codes)[4] = tile_.codes[block];
    const int start = rounder_bits(tile_.shift);
    const int starts[4] = {start, start, start, start};
    if constexpr (!Tile::kPaired) {
      int dots[4];
      mma_k32<Code, std::int8_t>(dots, codes, {inputs.word(2 * block), inputs.word(2 * block + 1)}, starts);
#pragma unroll
      for (int at = 0; at < 4; ++at) {
        parts[at] = times(dots[at], tile_.scales[at / 2][block]);
        if constexpr (Tile::kOffsets)
          parts[at] = fma_rn(inputs.sums[at % 2][block], tile_.offsets[at / 2][block], parts[at]);
      }
    } else {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int group = 2 * block + half;
        int dots[4];
        mma_k16<Code, std::int8_t>(dots, {codes[2 * half], codes[2 * half + 1]}, inputs.word(group), starts);
#pragma unroll
        for (int at = 0; at < 4; ++at) {
          const float scale = tile_.scales[at / 2][group];
          parts[at] = half == 0 ? times(dots[at], scale) : fma_rn(value(dots[at]), scale, parts[at]);
        }
        if constexpr (Tile::kOffsets) add_group_offsets(inputs.word(group), group, starts, parts);
      }
    }
  }

 private:
  using Tile = CodeTile<kArithmetic>;
  using Code = std::conditional_t<Tile::kOffsets, std::uint8_t, std::int8_t>;

  /// An integer sum starts from the bits of a float, and so ends as that float plus the sum: no conversion is needed.
  QUIRE_DEVICE float rounder() const {
    return float_of(rounder_bits(tile_.shift));
  }
  QUIRE_DEVICE float value(int sum) const {
    return float_of(sum) - rounder();
  }

  /// sum * scale, rounded once. With a scale of at most 22 bits, `rounder * scale` is exact, so one FMA does it, and
  /// all tokens share the product. The tiles of q2_k leave no registers for those products.
  QUIRE_DEVICE float times(int sum, float scale) const {
    if (kArithmetic == Arithmetic::offset_f32 || kArithmetic == Arithmetic::paired_offset) return value(sum) * scale;
    return fma_rn(float_of(sum), scale, -rounder() * scale);
  }

  /// Only q2_k needs the sums of 16 activation codes, so it makes them itself, with weights of 1.
  QUIRE_DEVICE void add_group_offsets(Word activations, int group, const int (&starts)[4], float (&parts)[4]) const {
    const Word ones = kEachByte << tile_.shift;
    int sums[4];
    mma_k16<Code, std::int8_t>(sums, {ones, ones}, activations, starts);
#pragma unroll
    for (int at = 0; at < 4; ++at) parts[at] = fma_rn(value(sums[at % 2]), tile_.offsets[at / 2][group], parts[at]);
  }

  Tile tile_;
};

/// The `native` parts of float weights, one for each tile. Weights and activations are scaled by powers of two into
/// the range of f16, whose 11 bits hold a bf16 exactly. Totals are too large by their rows' factors.
class HalfParts {
 public:
  static constexpr int kParts = 1;

  QUIRE_DEVICE void start(const std::byte* strip) {
#pragma unroll
    for (int row = 0; row < 2; ++row) factors_[row] = load<float>(strip + (row * 8 + lane_index() / 4) * 4);
  }

  QUIRE_DEVICE void decode(const TileForm& form, const std::byte* tile) {
    if (form.values == TileForm::Values::f16) {
#pragma unroll
      for (int at = 0; at < 4; ++at) {
        const auto words = load<Vector<Word, 4>>(tile + (at * kWarpLanes + lane_index()) * 16);
#pragma unroll
        for (int index = 0; index < 4; ++index) pair(at % 2, at / 2 * 4 + index) = words[index];
      }
      return;
    }
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      float values[16];
      decode_floats(form, tile, row, values);
#pragma unroll
      for (int index = 0; index < 8; ++index) {
        pair(row, index) = to_f16_pair(values[2 * index] * factors_[row], values[2 * index + 1] * factors_[row]);
      }
    }
  }

  QUIRE_DEVICE void make(const OctetInputs& inputs, int /*part*/, float (&parts)[4]) const {
#pragma unroll
    for (float& part : parts) part = 0;
#pragma unroll
    for (int step = 0; step < 4; ++step) {
      mma_f16(parts, halves_[step], {inputs.word(2 * step), inputs.word(2 * step + 1)}, parts);
    }
  }

 private:
  QUIRE_DEVICE Word& pair(int row, int index) {
    return halves_[index / 2][index % 2 * 2 + row];
  }

  Word halves_[4][4];
  float factors_[2];
};

template <Arithmetic kArithmetic>
using TileParts = std::conditional_t<kArithmetic == Arithmetic::floats, HalfParts, CodeParts<kArithmetic>>;

}  // namespace quire::cuda
