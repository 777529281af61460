#pragma once

#include <cstddef>

#include "spec/attention_span.h"

namespace quire {

inline constexpr int kMaxHeadDim = 512;

/// How one page of one KV head is stored: a tile. Keys lie dimension by dimension, so that a vector holds many tokens;
/// values lie token by token. No byte is shared between slots.
///
///     16 bits   keys f16 [dims][slots]    values f16 [slots][dims]
///      8 bits   keys i8 [dims][slots]     values i8 [slots][dims]       scales
///      4 bits   keys of 6 bits            values of 4 bits              scales
///
/// `scales` is f16 [keys, values][groups][slots], and an element is its signed code, as the top bits of a byte, times
/// its group's scale. Keys get
/// the two bits that values can spare, since their errors pass through the softmax. They are stored as low nibbles
/// [dims / 2][slots], then high pairs of bits [dims / 4][slots].
struct KvFormat {
  int head_dim = 0;
  int bits = 16;

  /// `head_dim`, padded with zeros.
  constexpr int dims() const { return round_up(head_dim, 16); }
  constexpr int group_dims() const { return dims() % 32 == 0 ? 32 : 16; }
  constexpr int groups() const { return bits == 16 ? 0 : dims() / group_dims(); }
  constexpr int key_bits() const { return bits == 4 ? 6 : bits; }

  constexpr std::size_t values_offset() const { return kPageTokens * dims() * key_bits() / 8; }
  constexpr std::size_t scales_offset() const { return values_offset() + kPageTokens * dims() * bits / 8; }
  constexpr std::size_t tile_bytes() const { return scales_offset() + 2 * groups() * kPageTokens * 2; }

  bool operator==(const KvFormat&) const = default;
};

/// How a page of latent rows is stored: row by row, since an indexer picks single tokens. A row is its values, and
/// then the dimensions that serve only as a key. Each of the two is padded with zeros.
///
///     16 bits   f16 [dims]
///      8 bits   i8 [dims], then f16 scales [dims / 32]
///      4 bits   codes of 5 bits: high nibbles [dims / 2], then low bits [dims / 8]; then the scales
struct RowFormat {
  int value_dim = 0;
  int key_only_dim = 0;
  int bits = 16;

  static constexpr int kGroupDims = 32;

  constexpr int value_dims() const { return round_up(value_dim, kGroupDims); }
  constexpr int dims() const { return value_dims() + round_up(key_only_dim, kGroupDims); }
  constexpr int code_bits() const { return bits == 4 ? 5 : bits; }
  constexpr std::size_t scales_offset() const { return dims() * code_bits() / 8; }
  constexpr std::size_t row_bytes() const { return scales_offset() + (bits == 16 ? 0 : dims() / kGroupDims * 2); }

  bool operator==(const RowFormat&) const = default;
};

}  // namespace quire
