// The instructions that a warp's lanes do together, with the layouts of the PTX manual's "Warp Level Matrix
// Multiply-Accumulate Instructions".

#include <algorithm>
#include <cstring>

#include "backend/cuda_emulation/block.h"
#include "backend/cuda_emulation/device_twin.h"

namespace quire::cuda::emulation {
namespace {

using Lanes = void* const[kWarpLanes];

template <typename Operands>
Operands& of(Lanes& lanes, int lane) {
  return *static_cast<Operands*>(lanes[lane]);
}

/// Rows of A, or columns of B, as the bytes that they have along k.
template <int kLines>
struct Fragments {
  std::uint32_t words[kLines][8]{};

  template <typename Stored, typename Number, int kDepth, typename Convert>
  void convert(Number (&to)[kLines][kDepth], const Convert& number_of) const {
    Stored stored[kLines][kDepth];
    std::memcpy(stored, words, sizeof(words));
    for (int line = 0; line < kLines; ++line) {
      std::ranges::transform(stored[line], to[line], number_of);
    }
  }

  void unpack(Element type, std::int16_t (&to)[kLines][32]) const {
    const auto widen = [](auto byte) { return byte; };
    type == Element::s8 ? convert<std::int8_t>(to, widen) : convert<std::uint8_t>(to, widen);
  }

  void unpack(Element type, float (&to)[kLines][16]) const {
    type == Element::f16 ? convert<std::uint16_t>(to, from_f16) : convert<std::uint16_t>(to, from_bf16);
  }
};

void multiply(const std::int16_t (&a)[16][32], const std::int16_t (&b)[8][32], std::uint32_t (&sums)[16][8]) {
  for (int row = 0; row < 16; ++row) {
    for (int column = 0; column < 8; ++column) {
      int sum = 0;
#pragma GCC unroll 1
      for (int k = 0; k < 32; ++k) sum += a[row][k] * b[column][k];
      sums[row][column] += sum;
    }
  }
}

void multiply(const float (&a)[16][16], const float (&b)[8][16], float (&sums)[16][8]) {
  using Row = float __attribute__((vector_size(32)));
  Row by_k[16];
  for (int k = 0; k < 16; ++k) {
    for (int column = 0; column < 8; ++column) by_k[k][column] = b[column][k];
  }
  for (int row = 0; row < 16; ++row) {
    Row sum{};
    for (int k = 0; k < 16; ++k) sum += a[row][k] * by_k[k];
    for (int column = 0; column < 8; ++column) sums[row][column] += sum[column];
  }
}

template <typename Number, int kDepth, typename Sum>
void multiply_fragments(Lanes& lanes) {
  const MmaOperands& first = of<MmaOperands>(lanes, 0);
  const bool is_wrong = planted_fault() == Fault::wrong_mma_lane;
  Fragments<16> a;
  Fragments<8> b;
  Sum sums[16][8];
  for (int lane = 0; lane < kWarpLanes; ++lane) {
    const MmaOperands& own = of<MmaOperands>(lanes, lane);
    const int group = lane / 4;
    const int quarter = lane % 4;
    for (int half = 0; half < first.b_registers; ++half) {
      a.words[group][4 * half + quarter] = own.a[2 * half];
      a.words[group + 8][4 * half + quarter] = own.a[2 * half + 1];
      b.words[group][4 * half + (is_wrong && lane < 2 ? 1 - quarter : quarter)] = own.b[half];
    }
    std::memcpy(&sums[group][2 * quarter], own.c, 2 * sizeof(Sum));
    std::memcpy(&sums[group + 8][2 * quarter], static_cast<const Sum*>(own.c) + 2, 2 * sizeof(Sum));
  }
  Number rows[16][kDepth];
  Number columns[8][kDepth];
  a.unpack(first.a_type, rows);
  b.unpack(first.b_type, columns);
  multiply(rows, columns, sums);
  for (int lane = 0; lane < kWarpLanes; ++lane) {
    Sum* d = static_cast<Sum*>(of<MmaOperands>(lanes, lane).d);
    std::memcpy(d, &sums[lane / 4][2 * (lane % 4)], 2 * sizeof(Sum));
    std::memcpy(d + 2, &sums[lane / 4 + 8][2 * (lane % 4)], 2 * sizeof(Sum));
  }
}

}  // namespace

void do_nothing(Lanes& /*lanes*/) {}

void do_shuffle(Lanes& lanes) {
  if (planted_fault() == Fault::wrong_shuffle_lane) of<ShuffleOperands>(lanes, 0).source ^= 1;
  for (int lane = 0; lane < kWarpLanes; ++lane) {
    auto& own = of<ShuffleOperands>(lanes, lane);
    own.result = of<ShuffleOperands>(lanes, own.source).value;
  }
}

void do_ballot(Lanes& lanes) {
  std::uint32_t votes = 0;
  for (int lane = 0; lane < kWarpLanes; ++lane) votes |= of<std::uint32_t>(lanes, lane) << lane;
  for (int lane = 0; lane < kWarpLanes; ++lane) of<std::uint32_t>(lanes, lane) = votes;
}

void do_matrix_load(Lanes& lanes) {
  const MatrixLoadOperands& first = of<MatrixLoadOperands>(lanes, 0);
  for (int matrix = 0; matrix < first.count; ++matrix) {
    std::uint16_t rows[8][8];
    for (int row = 0; row < 8; ++row) std::memcpy(rows[row], of<MatrixLoadOperands>(lanes, 8 * matrix + row).row, 16);
    for (int lane = 0; lane < kWarpLanes; ++lane) {
      const auto element = [&](int at) -> std::uint32_t {
        return first.is_transposed ? rows[at][lane / 4] : rows[lane / 4][at];
      };
      of<MatrixLoadOperands>(lanes, lane).out[matrix] = element(2 * (lane % 4)) | element(2 * (lane % 4) + 1) << 16;
    }
  }
}

void do_mma(Lanes& lanes) {
  const Element type = of<MmaOperands>(lanes, 0).a_type;
  if (type == Element::s8 || type == Element::u8) return multiply_fragments<std::int16_t, 32, std::uint32_t>(lanes);
  multiply_fragments<float, 16, float>(lanes);
}

}  // namespace quire::cuda::emulation
