#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "spec/weight_format.h"

namespace quire {

inline constexpr int kWeightFormats = static_cast<int>(WeightFormat::fp8) + 1;

/// What the codes of an integer format mean. Every such format is a case of
///
///     weight = scale * (factor - factor_zero) * (level(code) - zero) + offset * offset_factor
///
/// A span of columns shares a scale and an offset. In K-quants, each group within it has its own small factors too.
struct Coding {
  enum class Levels { even, mxfp4, iq4 };  ///< An even level is the code itself.

  int bits = 0;
  int zero = 0;
  bool offsets = false;
  int factor_bits = 0;  ///< 0 for no factors.
  int factor_zero = 0;
  int group_columns = 32;
  Levels levels = Levels::even;

  static constexpr int kFactorSpan = 256;

  /// In one span. The factors of its scale come first, then those of its offset.
  constexpr int factors() const { return factor_bits == 0 ? 0 : kFactorSpan / group_columns * (offsets ? 2 : 1); }

  /// The level of each code, for levels that are not even.
  constexpr std::array<std::uint8_t, 16> table() const {
    if (levels == Levels::mxfp4) return {12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0};
    return {1, 24, 45, 63, 79, 93, 106, 118, 129, 141, 153, 166, 181, 197, 217, 241};
  }

  constexpr int largest_level() const {
    return levels == Levels::even ? (1 << bits) - 1 : table()[levels == Levels::mxfp4 ? 7 : 15];
  }
};

/// Whether a format is integers and scales. The others are floats, and fp8.
constexpr bool is_coded(WeightFormat format) {
  return !is_float(format) && format != WeightFormat::fp8;
}

constexpr Coding coding_of(WeightFormat format) {
  using enum WeightFormat;
  switch (format) {
    case q8_0:
      return {.bits = 8, .zero = 128};
    case q4_0:
      return {.bits = 4, .zero = 8};
    case q5_0:
      return {.bits = 5, .zero = 16};
    case q4_1:
    case affine4:
      return {.bits = 4, .offsets = true};
    case q5_1:
      return {.bits = 5, .offsets = true};
    case affine6:
      return {.bits = 6, .offsets = true};
    case affine8:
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
      return {.bits = 4, .zero = 128, .levels = Coding::Levels::iq4};
    case iq4_xs:
      return {.bits = 4, .zero = 128, .factor_bits = 6, .factor_zero = 32, .levels = Coding::Levels::iq4};
    case gguf_mxfp4:
    case mxfp4:
      return {.bits = 4, .zero = 12, .levels = Coding::Levels::mxfp4};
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

  static Scaling of(const StoredRows& rows);

  constexpr int bytes() const { return type == Type::f32 ? 4 : type == Type::exponent ? 1 : 2; }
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
  std::vector<std::uint8_t> codes;     ///< [columns]
  std::vector<std::uint32_t> scales;   ///< [spans], as bits.
  std::vector<std::uint32_t> offsets;  ///< [spans], as bits.
  std::vector<std::uint8_t> factors;   ///< [spans][Coding::factors]
};

}  // namespace quire
