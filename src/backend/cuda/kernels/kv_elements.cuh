#pragma once

// Reads 4 or 8 consecutive elements in the formats of spec/kv_format.h. The first is at a multiple of that count.

#include <array>
#include <cstdint>
#include <type_traits>

#include "backend/cuda/kernels/device.cuh"
#include "spec/kv_format.h"

namespace quire::cuda {

template <int kCount>
using Elements = std::array<float, kCount>;

/// A byte for each code, which lies in that byte's top bits.
template <int kCount>
using Codes = std::conditional_t<kCount == 4, std::uint32_t, std::uint64_t>;

template <int kCount>
constexpr Codes<kCount> in_each_byte(int byte) {
  return static_cast<Codes<kCount>>(0x0101010101010101U) * byte;
}

/// Asks for the lines of some bytes, which `lanes` threads share.
QUIRE_DEVICE void prefetch_bytes(const std::byte* bytes, int count, int lane, int lanes) {
  constexpr int kLineBytes = 128;
  for (int at = lane * kLineBytes; at < count; at += lanes * kLineBytes) prefetch_to_l2(bytes + at);
}

QUIRE_DEVICE float read_half(const std::byte* from) {
  return from_f16(load_read_only<std::uint16_t>(from));
}

template <int kCount>
QUIRE_DEVICE Elements<kCount> read_halves(const std::byte* from) {
  std::uint32_t words[4] = {};
  if constexpr (kCount == 4) {
    const auto pairs = load_read_only<uint2>(from);
    words[0] = pairs.x, words[1] = pairs.y;
  } else {
    const auto pairs = load_read_only<uint4>(from);
    words[0] = pairs.x, words[1] = pairs.y, words[2] = pairs.z, words[3] = pairs.w;
  }
  Elements<kCount> elements;
#pragma unroll
  for (int at = 0; at < kCount; ++at) elements[at] = from_f16(words[at / 2] >> at % 2 * 16);
  return elements;
}

/// A conversion from an integer takes a slow unit, so each code is made the low byte of a float beside 2^23.
template <int kCount>
QUIRE_DEVICE Elements<kCount> widen_codes(Codes<kCount> codes) {
  const Codes<kCount> biased = codes ^ in_each_byte<kCount>(0x80);
  Elements<kCount> elements;
#pragma unroll
  for (int at = 0; at < kCount; ++at) {
    const auto word = static_cast<std::uint32_t>(biased >> at / 4 * 32);
    elements[at] = float_of(permute_bytes(word, bits_of(0x1p23F), 0x7650 + at % 4)) - (0x1p23F + 128);
  }
  return elements;
}

/// One page of one KV head. Codes come without their scales.
template <int kBits>
class TileReader {
 public:
  QUIRE_DEVICE TileReader(const std::byte* tile, int head_dim) : tile_(tile), format_{head_dim, kBits} {}

  /// One dimension of some slots.
  template <int kCount>
  QUIRE_DEVICE Elements<kCount> keys(int dim, int slot) const {
    if constexpr (kBits == 16) {
      return read_halves<kCount>(tile_ + (dim * kPageTokens + slot) * 2);
    } else if constexpr (kBits == 8) {
      return widen_codes<kCount>(codes<kCount>(dim * kPageTokens + slot));
    } else {
      const int half = format_.dims() / 2;
      const int in_half = dim < half ? dim : dim - half;
      const int in_quarter = in_half < half / 2 ? in_half : in_half - half / 2;
      const int quarter = (dim < half ? 0 : 2) + (in_half < half / 2 ? 0 : 1);
      const auto low = codes<kCount>(in_half * kPageTokens + slot) >> (dim < half ? 0 : 4);
      const auto high = codes<kCount>((half + in_quarter) * kPageTokens + slot) << (6 - 2 * quarter);
      return widen_codes<kCount>((low << 2 & in_each_byte<kCount>(0x3C)) | (high & in_each_byte<kCount>(0xC0)));
    }
  }

  /// Some dimensions of one slot.
  template <int kCount>
  QUIRE_DEVICE Elements<kCount> values(int slot, int dim) const {
    const int start = static_cast<int>(format_.values_offset()) + slot * (format_.dims() * kBits / 8);
    if constexpr (kBits == 16) {
      return read_halves<kCount>(tile_ + start + dim * 2);
    } else if constexpr (kBits == 8) {
      return widen_codes<kCount>(codes<kCount>(start + dim));
    } else {
      const int half = format_.dims() / 2;
      const auto both = codes<kCount>(start + (dim < half ? dim : dim - half));
      return widen_codes<kCount>(both << (dim < half ? 4 : 0) & in_each_byte<kCount>(0xF0));
    }
  }

  template <int kCount>
  QUIRE_DEVICE Elements<kCount> key_scales(int dim, int slot) const {
    return read_halves<kCount>(scales(dim, slot));
  }

  QUIRE_DEVICE float value_scale(int slot, int dim) const { return read_half(scales(format_.dims() + dim, slot)); }

 private:
  template <int kCount>
  QUIRE_DEVICE Codes<kCount> codes(int offset) const {
    return load_read_only<Codes<kCount>>(tile_ + offset);
  }

  /// The values' dimensions follow the keys'.
  QUIRE_DEVICE const std::byte* scales(int dim, int slot) const {
    const int group = dim >> (format_.group_dims() == 32 ? 5 : 4);
    return tile_ + format_.scales_offset() + (group * kPageTokens + slot) * 2;
  }

  const std::byte* tile_;
  KvFormat format_;
};

/// Some dimensions of a latent row of `dims`, times their scale. A row of codes is aligned only to 2 bytes.
template <int kBits, int kCount>
QUIRE_DEVICE Elements<kCount> read_row(const std::byte* row, int dims, int dim) {
  if constexpr (kBits == 16) {
    return read_halves<kCount>(row + 2 * dim);
  } else {
    const int group = dim / RowFormat::kGroupDims;
    const std::byte* from = row + (kBits == 8 ? dim : 16 * group + dim % 16);
    Codes<kCount> codes = 0;
#pragma unroll
    for (int at = 0; at < kCount; at += 2) codes |= Codes<kCount>{load_read_only<std::uint16_t>(from + at)} << 8 * at;
    if constexpr (kBits == 4) {
      codes = codes << (dim % RowFormat::kGroupDims < 16 ? 4 : 0) & in_each_byte<kCount>(0xF0);
      const std::uint32_t low_bits = load_read_only<std::uint8_t>(row + dims / 2 + dim / 8) >> dim % 8;
#pragma unroll
      for (int at = 0; at < kCount; at += 4) {
        // The product has bit i of the four in bit 3 of its byte i.
        codes |= Codes<kCount>{(low_bits >> at & 0xF) * 0x01020408U & 0x08080808U} << 8 * at;
      }
    }
    const float scale = read_half(row + dims / 8 * RowFormat{0, 0, kBits}.code_bits() + 2 * group);
    Elements<kCount> elements = widen_codes<kCount>(codes);
#pragma unroll
    for (float& element : elements) element *= scale;
    return elements;
  }
}

}  // namespace quire::cuda
