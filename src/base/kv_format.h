#pragma once

#include <cstddef>

#include "base/reach.h"

namespace quire {

inline constexpr int kMaxHeadDim = 512;

/// How one page of one KV head is stored: a tile. Keys lie dimension by dimension, so that a vector holds many tokens;
/// values lie token by token. No byte is shared between slots.
///
///     16 bits   keys f16 [dims][slots]    values f16 [slots][dims]
///      8 bits   keys u8 [dims][slots]     values u8 [slots][dims]       scales
///      4 bits   keys 5-bit                values 4-bit                  scales
///
/// `scales` is f16 [key scale, key offset, value scale, value offset][groups][slots]; an element is
/// `code * scale + offset`. 5-bit keys are low nibbles [dims / 2][slots], then fifth bits [dims / 8][slots].
struct KvFormat {
  int head_dim = 0;
  int bits = 16;

  /// `head_dim`, padded with zeros.
  constexpr int dims() const { return round_up(head_dim, 16); }
  constexpr int group_dims() const { return dims() % 32 == 0 ? 32 : 16; }
  constexpr int groups() const { return bits == 16 ? 0 : dims() / group_dims(); }
  constexpr int key_bits() const { return bits == 4 ? 5 : bits; }

  constexpr std::size_t values_offset() const { return kPageTokens * dims() * key_bits() / 8; }
  constexpr std::size_t scales_offset() const { return values_offset() + kPageTokens * dims() * bits / 8; }
  constexpr std::size_t tile_bytes() const { return scales_offset() + 4 * groups() * kPageTokens * 2; }

  bool operator==(const KvFormat&) const = default;
};

}  // namespace quire
