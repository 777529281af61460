#pragma once

// A tile of weights times some tokens, on tensor cores. Every kernel that uses them makes its parts here, and adds them
// in column order by `total = fma(part, activation scale, total)`; so all of them give the same bits.

#include <cstddef>
#include <type_traits>
#include <utility>

#include "backend/cuda/kernels/products.h"
#include "backend/cuda/kernels/tile_decoding.cuh"

namespace quire::cuda {

/// The columns of one `mma`.
inline constexpr int kOctet = 8;

/// A lane's share of eight tokens' OperandTiles. It supplies values of token `lane / 4`, and receives four outputs:
/// those of its upper and then its lower row, for tokens `lane % 4 * 2` and the next. What is not used is not loaded.
struct OctetInputs {
  Vector<Word, 4> values[2];
  Vector<float, kTileBlocks> scales[2];  ///< For each of the two tokens, as is the next.
  Vector<float, kTileBlocks> sums[2];

  /// `tile_of(token)` gives the address of an OperandTile.
  template <typename TileOf>
  QUIRE_DEVICE explicit OctetInputs(const TileOf& tile_of) {
#pragma unroll
    for (int at = 0; at < 2; ++at) {
      values[at] = load<Vector<Word, 4>>(tile_of(lane_index() / 4) + lane_index() % 4 * 32 + at * 16);
      const std::byte* received = tile_of(lane_index() % 4 * 2 + at);
      scales[at] = load<Vector<float, kTileBlocks>>(received + offsetof(OperandTile, scales));
      sums[at] = load<Vector<float, kTileBlocks>>(received + offsetof(OperandTile, sums));
    }
  }

  QUIRE_DEVICE Word word(int index) const { return values[index / 4][index % 4]; }
};

/// The CPU's parts, one for each block. `kBlocks` is as in CodeTile.
template <Arithmetic kArithmetic, int kBlocks = kTileBlocks>
class CodeParts {
 public:
  static constexpr int kParts = kTileBlocks;

  QUIRE_DEVICE void start(const std::byte* /*strip*/) {}

  QUIRE_DEVICE void decode(const TileForm& form, const std::byte* tile) {
    tile_.decode(form, tile);
    const auto starts = load<Vector<int, 4>>(form.sum_starts);
#pragma unroll
    for (int at = 0; at < 4; ++at) starts_[at] = starts[at];
  }

  /// One block's parts for eight tokens.
  QUIRE_DEVICE void make(const OctetInputs& inputs, int block, float (&parts)[4]) const {
    const Word activations[2] = {inputs.word(2 * block), inputs.word(2 * block + 1)};
    Dots dots;
    add_dots(dots, block, activations, true);
    scale(dots, block, activations, {inputs.sums[0][block], inputs.sums[1][block]}, parts);
  }

  /// All blocks' parts for two tokens, of which a lane receives those of block `lane % 4`. Column `2 * block + token`
  /// of the `mma`s is zero in all the other blocks. So no lane scales sums that nobody needs.
  QUIRE_DEVICE void make_for_pair(const std::byte* first, const std::byte* second, float (&parts)[4]) const {
    const int supplied = lane_index() / 8;
    const auto words =
        load<Vector<Word, 2>>((lane_index() / 4 % 2 == 0 ? first : second) + lane_index() % 4 * 32 + supplied * 8);
    Dots dots;
#pragma unroll
    for (int block = 0; block < kTileBlocks; ++block) {
      add_dots(dots, block, {block == supplied ? words[0] : 0, block == supplied ? words[1] : 0}, block == 0);
    }
    const int sum_at = offsetof(OperandTile, sums) + lane_index() % 4 * sizeof(float);
    scale(dots, 0, {words[0], words[1]}, {load<float>(first + sum_at), load<float>(second + sum_at)}, parts);
  }

 private:
  using Tile = CodeTile<kArithmetic, kBlocks>;
  using Code = std::conditional_t<Tile::kOffsets, std::uint8_t, std::int8_t>;
  using Dots = int[Tile::kBlockGroups][4];

  QUIRE_DEVICE void add_dots(Dots& dots, int block, const Word (&activations)[2], bool is_first) const {
    const Word(&codes)[4] = tile_.codes[block];
#pragma unroll
    for (int group = 0; group < Tile::kBlockGroups; ++group) {
      const int(&before)[4] = is_first ? starts_ : std::as_const(dots[group]);
      if constexpr (Tile::kPaired) {
        mma_k16<Code, std::int8_t>(dots[group], {codes[2 * group], codes[2 * group + 1]}, activations[group], before);
      } else {
        mma_k32<Code, std::int8_t>(dots[group], codes, activations, before);
      }
    }
  }

  /// The CPU's float steps. `block` counts among those whose scales this lane has.
  QUIRE_DEVICE void scale(const Dots& dots, int block, const Word (&activations)[2], const float (&block_sums)[2],
                          float (&parts)[4]) const {
#pragma unroll
    for (int group = 0; group < Tile::kBlockGroups; ++group) {
      const int index = block * Tile::kBlockGroups + group;
      float sums[2] = {block_sums[0], block_sums[1]};
      if constexpr (kArithmetic == Arithmetic::paired_offset) sum_group(activations[group], sums);
#pragma unroll
      for (int at = 0; at < 4; ++at) {
        const float scale = tile_.scales[at / 2][index];
        parts[at] = group == 0 ? times(dots[group][at], scale) : fma_rn(value(dots[group][at]), scale, parts[at]);
        if constexpr (Tile::kOffsets) parts[at] = fma_rn(sums[at % 2], tile_.offsets[at / 2][index], parts[at]);
      }
    }
  }

  /// Only q2_k needs the sums of 16 activation codes, so it makes them itself, with weights of 1.
  QUIRE_DEVICE void sum_group(Word activations, float (&sums)[2]) const {
    constexpr Word kOnes = kEachByte << (8 - 2);
    int found[4];
    mma_k16<Code, std::int8_t>(found, {kOnes, kOnes}, activations, starts_);
    sums[0] = value(found[0]), sums[1] = value(found[1]);
  }

  QUIRE_DEVICE float value(int dot) const { return float_of(dot) - float_of(starts_[0]); }

  /// value(dot) * scale. With a scale of at most 22 bits, and under 2^104, its product with the start is exact; so one
  /// FMA rounds as the CPU does, and all tokens share that product. The tiles of q2_k leave no registers for it.
  QUIRE_DEVICE float times(int dot, float scale) const {
    constexpr bool kShares = kBlocks > 1 && !Tile::kF32Scales && kArithmetic != Arithmetic::paired_offset;
    return kShares ? fma_rn(float_of(dot), scale, -float_of(starts_[0]) * scale) : value(dot) * scale;
  }

  Tile tile_;
  int starts_[4];
};

/// The `native` parts of float weights, one for each tile. Weights and activations are scaled by powers of two into
/// the range of f16, whose 11 bits hold a bf16 exactly. Totals are too large by their rows' factors.
class HalfParts {
 public:
  static constexpr int kParts = 1;

  QUIRE_DEVICE void start(const std::byte* strip) {
#pragma unroll
    for (int row = 0; row < 2; ++row) factors_[row] = load_read_only<float>(strip + (row * 8 + lane_index() / 4) * 4);
  }

  QUIRE_DEVICE void decode(const TileForm& form, const std::byte* tile) {
    if (form.values == TileForm::Values::f16) {
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        const auto words = load_operand(tile, step);
#pragma unroll
        for (int at = 0; at < 4; ++at) halves_[step][at] = words[at];
      }
      return;
    }
    float values[2][16];
    decode_floats(form, tile, values);
#pragma unroll
    for (int at = 0; at < 4 * kSteps; ++at) {
      const float* pair = &values[at % 2][at / 2 * 2];
      halves_[at / 4][at % 4] = to_f16_pair(pair[0] * factors_[at % 2], pair[1] * factors_[at % 2]);
    }
  }

  QUIRE_DEVICE void make(const OctetInputs& inputs, int /*part*/, float (&parts)[4]) const {
#pragma unroll
    for (float& part : parts) part = 0;
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      mma_f16(parts, halves_[step], {inputs.word(2 * step), inputs.word(2 * step + 1)}, parts);
    }
  }

 private:
  static constexpr int kSteps = kFloatTileColumns / 16;

  Word halves_[kSteps][4];
  float factors_[2];
};

template <Arithmetic kArithmetic, int kBlocks = kTileBlocks>
using TileParts = std::conditional_t<kArithmetic == Arithmetic::floats, HalfParts, CodeParts<kArithmetic, kBlocks>>;

}  // namespace quire::cuda
