#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "spec/weight_format.h"

namespace quire {

inline constexpr int kWeightFormats = static_cast<int>(WeightFormat::fp8) + 1;

/// The value of an e4m3, the 8-bit float with three bits of fraction.
float from_e4m3(std::uint8_t code);

/// A format with a codebook stores an index for every few columns, which stands for their codes (`codebook_of`).
struct Codebook {
  int columns = 0;  ///< Of an entry: 4 or 8. It is 0 for no codebook.
  int index_bits = 0;
  bool signs = false;  ///< Each column also has a sign, which is the top bit of its code.
};

/// What the codes of an integer format mean. Every such format is a case of
///
///     weight = scale * value(factor) * (level(code) - zero) + offset * offset_factor
///
/// A span of columns shares a scale and an offset. In K-quants, each group within it has its own small factors too.
struct Coding {
  enum class Levels { even, mxfp4, iq4, iq1, iq2, iq3_xxs, iq3_s };  ///< An even level is the code itself.

  /// The value of a factor, before it is divided by 2^factor_shift.
  enum class Factors {
    integer,  ///< factor - factor_zero
    odd,      ///< 2 * factor + 1
    e4m3,     ///< Which is never negative or NaN.
  };

  int bits = 0;
  int zero = 0;
  bool offsets = false;
  int factor_bits = 0;  ///< 0 for no factors.
  int factor_zero = 0;
  Factors factor_kind = Factors::integer;
  int factor_shift = 0;
  int group_columns = 32;
  Levels levels = Levels::even;
  Codebook codebook;

  static constexpr int kFactorSpan = 256;

  /// In one span. The factors of its scale come first, then those of its offset.
  constexpr int factors() const { return factor_bits == 0 ? 0 : kFactorSpan / group_columns * (offsets ? 2 : 1); }

  constexpr bool has_codebook() const { return codebook.columns != 0; }

  /// The level of each code, for levels that are not even.
  constexpr std::array<std::uint8_t, 16> table() const {
    switch (levels) {
      case Levels::mxfp4:
        return {12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0};
      case Levels::iq1:
        return {2, 10, 18, 9, 0, 8, 16};
      case Levels::iq2:
        return {51, 68, 86, 43, 43, 43, 43, 43, 35, 18, 0};
      case Levels::iq3_xxs:
        return {33, 37, 41, 45, 49, 53, 57, 62, 29, 25, 21, 17, 13, 9, 5, 0};
      case Levels::iq3_s:
        return {16, 18, 20, 22, 24, 26, 28, 30, 14, 12, 10, 8, 6, 4, 2, 0};
      default:
        return {1, 24, 45, 63, 79, 93, 106, 118, 129, 141, 153, 166, 181, 197, 217, 241};
    }
  }

  constexpr int largest_level() const { return levels == Levels::even ? (1 << bits) - 1 : std::ranges::max(table()); }
};

/// Whether a format is integers and scales. The others are floats, and fp8.
constexpr bool is_coded(WeightFormat format) {
  return !is_float(format) && format != WeightFormat::fp8;
}

constexpr Coding coding_of(WeightFormat format) {
  using enum WeightFormat;
  using Levels = Coding::Levels;

  // The levels of these types lie evenly on both sides of zero, and their scales' factors are odd.
  const auto indexed = [](Levels levels, Codebook codebook, int group_columns, int factor_shift) {
    Coding coding{.bits = 4,
                  .factor_bits = levels == Levels::iq1 ? 3 : 4,
                  .factor_kind = Coding::Factors::odd,
                  .factor_shift = factor_shift,
                  .group_columns = group_columns,
                  .levels = levels,
                  .codebook = codebook};
    coding.zero = coding.largest_level() / 2;
    return coding;
  };
  switch (format) {
    case q8_0:
    case int8:
      return {.bits = 8, .zero = 128};
    case q4_0:
    case int4:
      return {.bits = 4, .zero = 8};
    case q5_0:
      return {.bits = 5, .zero = 16};
    case affine2:
    case uint2:
      return {.bits = 2, .offsets = true};
    case affine3:
    case uint3:
      return {.bits = 3, .offsets = true};
    case q4_1:
    case affine4:
    case uint4:
      return {.bits = 4, .offsets = true};
    case q5_1:
    case affine5:
      return {.bits = 5, .offsets = true};
    case affine6:
      return {.bits = 6, .offsets = true};
    case affine8:
    case uint8:
      return {.bits = 8, .offsets = true};
    case q2_k:
      return {.bits = 2, .offsets = true, .factor_bits = 4, .group_columns = 16};
    case q3_k:
      return {.bits = 3, .zero = 4, .factor_bits = 6, .factor_zero = 32, .group_columns = 16};
    case q4_k:
      return {.bits = 4, .offsets = true, .factor_bits = 6};
    case q5_k:
      return {.bits = 5, .offsets = true, .factor_bits = 6};
    case q6_k:
      return {.bits = 6, .zero = 32, .factor_bits = 8, .factor_zero = 128, .group_columns = 16};
    case iq4_nl:
      return {.bits = 4, .zero = 128, .levels = Levels::iq4};
    case iq4_xs:
      return {.bits = 4, .zero = 128, .factor_bits = 6, .factor_zero = 32, .levels = Levels::iq4};
    case iq1_s:
      return indexed(Levels::iq1, {8, 12}, 32, 3);
    case iq1_m:
      return indexed(Levels::iq1, {8, 12}, 16, 3);
    case iq2_xxs:
      return indexed(Levels::iq2, {8, 8, true}, 32, 3);
    case iq2_xs:
      return indexed(Levels::iq2, {8, 9, true}, 16, 3);
    case iq2_s:
      return indexed(Levels::iq2, {8, 10, true}, 16, 3);
    case iq3_xxs:
      return indexed(Levels::iq3_xxs, {4, 8, true}, 32, 1);
    case iq3_s:
      return indexed(Levels::iq3_s, {4, 9, true}, 32, 0);
    case gguf_nvfp4:
    case nvfp4:
      return {.bits = 4,
              .zero = 12,
              .factor_bits = 8,
              .factor_kind = Coding::Factors::e4m3,
              .factor_shift = 1,
              .group_columns = 16,
              .levels = Levels::mxfp4};
    case gguf_mxfp4:
    case mxfp4:
      return {.bits = 4, .zero = 12, .levels = Levels::mxfp4};
    default:
      return {.bits = 8 * facts_of(format).bytes};
  }
}

/// The format that a part ends in. Codes that are no wider than those it would get are kept as they are.
constexpr WeightFormat packed_format(const StoredRows& part, std::optional<WeightFormat> quantize) {
  using enum WeightFormat;
  if (!quantize) return part.format;
  const WeightFormat wanted = quantize == q4_k ? std::array{q4_k, q5_k, q6_k}[part.extra_bits] : *quantize;
  return is_coded(part.format) && coding_of(part.format).bits <= coding_of(wanted).bits ? part.format : wanted;
}

/// How scales and offsets are stored, and the columns that each spans.
struct Scaling {
  enum class Type { f32, f16, bf16, exponent };  ///< An exponent is a byte, and means 2^(byte - 128).

  Type type = Type::f16;
  int columns = 32;

  /// A span's offset is a byte that is taken from its codes. Products use the offset `-zero point * scale`.
  bool zero_points = false;

  /// A factor is divided by the scale, not multiplied. Only for e4m3 factors, whose scale is an f32.
  bool divides = false;

  static Scaling of(const StoredRows& rows);

  constexpr int bytes() const { return type == Type::f32 ? 4 : type == Type::exponent ? 1 : 2; }
  constexpr int offset_bytes() const { return zero_points ? 1 : bytes(); }
  float value(std::uint32_t bits) const;

  friend bool operator==(Scaling, Scaling) = default;
};

/// One row of any format but the floats, taken apart with nothing rounded. Its codes are padded to a multiple of 32.
struct RowCodes {
  RowCodes(WeightFormat row_format, Scaling row_scaling, int row_columns);

  /// Takes one of `rows`, which have this format and scaling.
  void read(const StoredRows& rows, int index);

  /// Writes the `columns` weights.
  void evaluate(float* out) const;

  int spans() const { return static_cast<int>(scales.size()); }

  WeightFormat format;
  Scaling scaling;
  int columns;
  std::vector<std::uint8_t> codes;     ///< [columns], or none with a codebook,
  std::vector<std::uint16_t> indices;  ///< which has these instead: [columns / Codebook::columns],
  std::vector<std::uint8_t> signs;     ///< and perhaps a bit for each column, from the lowest up.
  std::vector<std::uint32_t> scales;   ///< [spans], as bits.
  std::vector<std::uint32_t> offsets;  ///< [spans], as bits.
  std::vector<std::uint8_t> factors;   ///< [spans][Coding::factors]

  /// What `read` keeps from one row to the next.
  struct Scratch {
    std::vector<std::uint8_t> codes;
    std::vector<std::uint32_t> words;
    const std::byte* words_from = nullptr;
  };
  Scratch scratch;
};

}  // namespace quire
