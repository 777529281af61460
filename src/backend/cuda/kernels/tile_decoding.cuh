#pragma once

// Turns a tile of weights into a warp's registers. Lane `l` gets rows `l / 4` and `l / 4 + 8`, here called its upper
// and lower row. A tile may lie in shared or in global memory.

#include "backend/cuda/kernels/vector.cuh"
#include "backend/cuda/kernels/weight_tiles.h"

namespace quire::cuda {

inline constexpr Word kEachByte = 0x01010101;

/// One of the 16-byte pieces of a lane's share of a tile of bytes: two words of each of its rows, by turns.
QUIRE_DEVICE Vector<Word, 4> load_operand(const std::byte* tile, int index) {
  return load<Vector<Word, 4>>(tile + (index * kWarpLanes + lane_index()) * 16);
}

QUIRE_DEVICE float exponent_scale(int exponent) {
  return float_of(greater((exponent - 1) * (1 << 23), (exponent + 1) << 21));
}

/// One set of scales, or of offsets, for a lane's two rows.
template <TileForm::Scales kType>
QUIRE_DEVICE void decode_set(const std::byte* sets, int set, float& upper, float& lower) {
  const int pair = set * 8 + lane_index() / 4;
  if constexpr (kType == TileForm::Scales::f32) {
    const auto both = load<Vector<float, 2>>(sets + pair * 8);
    upper = both[0], lower = both[1];
  } else if constexpr (kType == TileForm::Scales::exponent) {
    const int both = load<std::uint16_t>(sets + pair * 2);
    upper = exponent_scale(both & 0xFF), lower = exponent_scale(both >> 8);
  } else if constexpr (kType == TileForm::Scales::bf16) {
    const Word both = load<Word>(sets + pair * 4);
    upper = float_of(both << 16), lower = float_of(both & 0xFFFF0000);
  } else {
    const Word both = load<Word>(sets + pair * 4);
    upper = from_f16(both & 0xFFFF), lower = from_f16(both >> 16);
  }
}

/// One set of zero points: a byte for a lane's upper row, and one for its lower.
QUIRE_DEVICE Word load_zero_points(const TileForm& form, const std::byte* tile, int set) {
  return load<std::uint16_t>(tile + form.offsets_at + (set * 8 + lane_index() / 4) * 2);
}

/// Integer codes, as the first operands of four `mma.m16n8k32`, and the scales of `kBlocks`: either of all four blocks,
/// or only of block `lane % 4`.
template <Arithmetic kArithmetic, int kBlocks = kTileBlocks>
struct CodeTile {
  template <Arithmetic... kOthers>
  static constexpr bool kIsAny = ((kArithmetic == kOthers) || ...);

  static constexpr bool kPaired = kIsAny<Arithmetic::paired, Arithmetic::paired_offset, Arithmetic::paired_f32>;
  static constexpr bool kOffsets = kIsAny<Arithmetic::offset, Arithmetic::paired_offset, Arithmetic::offset_f32>;
  static constexpr bool kF32Scales = kIsAny<Arithmetic::scaled_f32, Arithmetic::offset_f32, Arithmetic::paired_f32>;
  static constexpr int kBlockGroups = kPaired ? 2 : 1;
  static constexpr int kGroups = kBlocks * kBlockGroups;

  Word codes[kTileBlocks][4];
  float scales[2][kGroups];  ///< [upper, lower][groups], as is the next.
  float offsets[2][kGroups];

  /// Only the widths and scales that occur with this arithmetic are compiled.
  QUIRE_DEVICE void decode(const TileForm& form, const std::byte* tile) {
    if (kIsAny<Arithmetic::scaled, Arithmetic::paired> && form.values == TileForm::Values::indices) {
      look_up_entries(form, tile);
      decode_odd_factors(form, tile);
      return;
    }
    decode_codes(form, tile);
    using Scales = TileForm::Scales;
    if constexpr (kArithmetic == Arithmetic::paired_f32) {
      decode_e4m3_factors(form, tile);
    } else if constexpr (kF32Scales) {
      decode_scales<Scales::f32>(form, tile);
    } else if (kPaired || form.scales == Scales::integer_factors) {
      decode_integer_factors(form, tile);
    } else if (form.scales == Scales::f16) {
      decode_scales<Scales::f16>(form, tile);
    } else if (kOffsets || form.scales == Scales::bf16) {
      decode_scales<Scales::bf16>(form, tile);
    } else {
      decode_scales<Scales::exponent>(form, tile);
    }
  }

 private:
  static QUIRE_DEVICE int first_block() { return kBlocks == 1 ? lane_index() % 4 : 0; }

  QUIRE_DEVICE void decode_codes(const TileForm& form, const std::byte* tile) {
    if (kArithmetic == Arithmetic::paired_f32 ||
        (kArithmetic == Arithmetic::scaled && form.values == TileForm::Values::table)) {
      look_up_codes(form, tile);
    } else if (kArithmetic == Arithmetic::paired_offset) {
      add_plane<2, 0>(tile);
    } else if ((kPaired || kOffsets) && form.bits <= 3) {
      add_plane<2, 0>(tile);
      if (kPaired || form.bits == 3) add_plane<1, 2>(tile + 2 * kPlaneBytes);
    } else if (!kPaired && form.bits == 8) {
      take_bytes(tile);
    } else {
      add_plane<4, 0>(tile);
      if (kPaired || (kOffsets && form.bits == 6)) {
        add_plane<2, 4>(tile + 4 * kPlaneBytes);
      } else if (form.bits == 5) {
        add_plane<1, 4>(tile + 4 * kPlaneBytes);
      }
    }
  }

  template <int kWords>
  static QUIRE_DEVICE auto share(const std::byte* plane, int row) {
    return load<Vector<Word, kWords>>(plane + (row * kWarpLanes + lane_index()) * kWords * 4);
  }

  QUIRE_DEVICE Word& field(int row, int index) { return codes[index / 2][index % 2 * 2 + row]; }

  /// Puts `kWidth` bits of each code under the `kUsed` that it has.
  template <int kWidth, int kUsed>
  QUIRE_DEVICE void add_plane(const std::byte* plane) {
    constexpr Word kMask = ((0xFF00 >> kWidth & 0xFF) >> kUsed) * kEachByte;
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const auto words = share<kWidth>(plane, row);
#pragma unroll
      for (int index = 0; index < 8; ++index) {
        const Word word = words[index * kWidth / 8];
        const int left = index * kWidth % 8 - kUsed;
        const Word bits = (left >= 0 ? word << left : word >> -left) & kMask;
        field(row, index) = kUsed == 0 ? bits : field(row, index) | bits;
      }
    }
  }

  QUIRE_DEVICE void take_bytes(const std::byte* tile) {
#pragma unroll
    for (int block = 0; block < kTileBlocks; ++block) {
      const auto words = load_operand(tile, block);
#pragma unroll
      for (int at = 0; at < 4; ++at) codes[block][at] = words[at];
    }
  }

  /// The levels of four codes. A permutation picks among eight bytes, so each half of the table is looked up with the
  /// codes' low three bits, a nibble each; and `halves_of` their top bits then chooses.
  static QUIRE_DEVICE Word levels(const TileForm& form, Word low_bits, Word halves) {
    return permute_bytes(permute_bytes(form.table[0], form.table[1], low_bits),
                         permute_bytes(form.table[2], form.table[3], low_bits), halves);
  }

  /// For eight codes, whose top bits are bit 2 of each nibble.
  static QUIRE_DEVICE Word halves_of(Word top_bits) { return (top_bits & 0x44444444) | 0x32103210; }

  QUIRE_DEVICE void look_up_codes(const TileForm& form, const std::byte* tile) {
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const auto words = share<4>(tile, row);
#pragma unroll
      for (int index = 0; index < 8; ++index) {
        const Word word = words[index / 2];
        field(row, index) = levels(form, (word & 0x77777777) >> index % 2 * 16, halves_of(word >> 1) >> index % 2 * 16);
      }
    }
  }

  /// A codebook is at most 16 KiB, and stays in L1.
  QUIRE_DEVICE void look_up_entries(const TileForm& form, const std::byte* tile) {
    const TileCodebook codebook = form.codebook;
    const std::uint16_t* own_words = codebook.entries + (lane_index() & codebook.word_shift);
    const Word high_mask = ((1U << codebook.high_bits) - 1) * kEachByte;
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const unsigned own = (row * kWarpLanes + lane_index()) >> codebook.word_shift;
      const unsigned first_bit = 2 * own * codebook.high_bits;
      const auto lows = load<Vector<Word, 2>>(tile + 8 * own);
      const Word highs = load<Word>(tile + codebook.high_bits_at() + first_bit / 8 * 4) >> first_bit % 8;
      const Word signs = codebook.signs ? share<1>(tile + codebook.signs_at(), row)[0] : 0;
#pragma unroll
      for (int index = 0; index < 8; ++index) {
        const int word = index / 4;
        const int at = index % 4;
        // The two top bytes are the high byte's sign, which is 0.
        const Word entry =
            permute_bytes(lows[word], highs >> word * codebook.high_bits & high_mask, 0xCC40 + 0x11 * at);
        const Word low_bits = load_read_only<std::uint16_t>(own_words + (entry << codebook.word_shift));
        field(row, index) = levels(form, low_bits, halves_of(at < 3 ? signs << (2 - at) : signs >> 1) >> word * 16);
      }
    }
  }

  template <TileForm::Scales kType>
  QUIRE_DEVICE void decode_scales(const TileForm& form, const std::byte* tile) {
    const auto set_of = [&](int block) { return (first_block() + block) >> form.set_shift; };
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) {
      decode_set<kType>(tile + form.scales_at, set_of(block), scales[0][block], scales[1][block]);
    }
    if (kOffsets && form.zero_points) {
#pragma unroll
      for (int block = 0; block < kBlocks; ++block) {
        const Word zeros = load_zero_points(form, tile, set_of(block));
#pragma unroll
        for (int row = 0; row < 2; ++row) offsets[row][block] = times_factor(-scales[row][block], zeros, row);
      }
    } else if (kOffsets) {
#pragma unroll
      for (int block = 0; block < kBlocks; ++block) {
        decode_set<kType>(tile + form.offsets_at, set_of(block), offsets[0][block], offsets[1][block]);
      }
    }
  }

  /// scale * (one of the bytes - zero). The byte becomes a float by way of 2^23, since conversions are slow.
  static QUIRE_DEVICE float times_factor(float scale, Word bytes, int index, float zero = 0) {
    return scale * (float_of(permute_bytes(bytes, 0x4B000000, 0x7440 + index)) - (0x1p23F + zero));
  }

  /// The word of factors that lies `index` words after that of a lane's upper row.
  static QUIRE_DEVICE Word factor_word(const TileForm& form, const std::byte* tile, int index) {
    return load<Word>(tile + form.factors_at + (index + lane_index() / 4) * 4);
  }

  QUIRE_DEVICE void decode_odd_factors(const TileForm& form, const std::byte* tile) {
    float scale[2];
    decode_set<TileForm::Scales::f16>(tile + form.scales_at, 0, scale[0], scale[1]);
#pragma unroll
    for (int row = 0; row < 2; ++row) {
#pragma unroll
      for (int own = 0; own < kGroups; ++own) {
        const int group = first_block() * kBlockGroups + own;
        const Word factors = factor_word(form, tile, group / 4 * kStripRows / 2) >> 4 * row & 15 * kEachByte;
        scales[row][own] = times_factor(scale[row] * form.factor_unit, 2 * factors + kEachByte, group % 4);
      }
    }
  }

  /// An e4m3 whose bits are moved into an f16 reads as 2^-8 of its value.
  QUIRE_DEVICE void decode_e4m3_factors(const TileForm& form, const std::byte* tile) {
    float scale[2];
    decode_set<TileForm::Scales::f32>(tile + form.scales_at, 0, scale[0], scale[1]);
#pragma unroll
    for (int row = 0; row < 2; ++row) {
#pragma unroll
      for (int own = 0; own < kGroups; ++own) {
        const int group = first_block() * kBlockGroups + own;
        const Word code = factor_word(form, tile, group / 4 * kStripRows + row * 8) >> group % 4 * 8 & 0xFF;
        const float factor = from_f16(code << 7) * (256 * form.factor_unit);
        scales[row][own] = form.divides ? factor / scale[row] : factor * scale[row];
      }
    }
  }

  QUIRE_DEVICE void decode_integer_factors(const TileForm& form, const std::byte* tile) {
    float scale[2];
    float offset[2];
    decode_set<TileForm::Scales::f16>(tile + form.scales_at, 0, scale[0], scale[1]);
    if constexpr (kOffsets) decode_set<TileForm::Scales::f16>(tile + form.offsets_at, 0, offset[0], offset[1]);
#pragma unroll
    for (int row = 0; row < 2; ++row) {
#pragma unroll
      for (int own = 0; own < kGroups; ++own) {
        const int group = first_block() * kBlockGroups + own;
        const Word bytes = factor_word(form, tile, group / 4 * kStripRows + row * 8);
        if constexpr (!kOffsets) {
          scales[row][own] = times_factor(scale[row], bytes, group % 4, 128);
        } else if constexpr (kPaired) {
          scales[row][own] = times_factor(scale[row], bytes & 15 * kEachByte, group % 4);
          offsets[row][own] = times_factor(offset[row], bytes >> 4 & 15 * kEachByte, group % 4);
        } else {
          const Word low_bits = factor_word(form, tile, kStripRows) >> 4 * row & 15 * kEachByte;
          scales[row][own] = times_factor(scale[row], bytes & 63 * kEachByte, group);
          offsets[row][own] = times_factor(offset[row], (bytes >> 2 & 48 * kEachByte) | low_bits, group);
        }
      }
    }
  }
};

/// Calls `body.template run<kArithmetic>()` for an arithmetic of integers.
template <typename Body>
QUIRE_DEVICE void with_arithmetic(Arithmetic arithmetic, Body& body) {
  if (arithmetic == Arithmetic::offset) {
    body.template run<Arithmetic::offset>();
  } else if (arithmetic == Arithmetic::paired) {
    body.template run<Arithmetic::paired>();
  } else if (arithmetic == Arithmetic::scaled) {
    body.template run<Arithmetic::scaled>();
  } else if (arithmetic == Arithmetic::offset_f32) {
    body.template run<Arithmetic::offset_f32>();
  } else if (arithmetic == Arithmetic::paired_f32) {
    body.template run<Arithmetic::paired_f32>();
  } else if (arithmetic == Arithmetic::scaled_f32) {
    body.template run<Arithmetic::scaled_f32>();
  } else {
    body.template run<Arithmetic::paired_offset>();
  }
}

/// A lane's 16 columns of its upper and lower rows of a tile of floats, exactly.
QUIRE_DEVICE void decode_floats(const TileForm& form, const std::byte* tile, float (&out)[2][16]) {
  // `widen(word, index, row)` gives one of a word's values.
  const auto decode = [&](int word_values, const auto& widen) {
#pragma unroll
    for (int piece = 0; piece < 8 / word_values; ++piece) {
      const auto words = load_operand(tile, piece);
#pragma unroll
      for (int at = 0; at < 4 * word_values; ++at) {
        const int word = at / word_values;
        out[word % 2][(2 * piece + word / 2) * word_values + at % word_values] =
            widen(words[word], at % word_values, word % 2);
      }
    }
  };
  if (form.values == TileForm::Values::bf16) {
    decode(2, [](Word pair, int index, int /*row*/) { return float_of(index == 0 ? pair << 16 : pair & 0xFFFF0000); });
  } else if (form.values == TileForm::Values::f16) {
    decode(2, [](Word pair, int index, int /*row*/) { return from_f16(pair >> index * 16 & 0xFFFF); });
  } else if (form.values == TileForm::Values::f32) {
    decode(1, [](Word word, int /*index*/, int /*row*/) { return float_of(word); });
  } else {
    // An e4m3 whose bits are moved into an f16 reads as 2^-8 of its value, subnormals included.
    float scales[2];
    decode_set<TileForm::Scales::f32>(tile + form.scales_at, lane_index() % 4 / 2 >> form.set_shift, scales[0],
                                      scales[1]);
    decode(4, [&](Word four, int index, int row) {
      const Word spread = permute_bytes(four, 0, index < 2 ? 0x1404 : 0x3424);
      const Word pair = (spread & 0x80008000) | (spread >> 1 & 0x3F803F80);
      return from_f16(pair >> index % 2 * 16 & 0xFFFF) * (scales[row] * 256);
    });
  }
}

}  // namespace quire::cuda
