#pragma once

#include <cstddef>
#include <cstdint>

namespace quire::cuda {

/// How weights lie on the device. A band of rows is cut into strips of 16 rows, as an `mma` takes them, and a strip
/// into tiles of 128 integer codes or 64 floats a row, padded with zeros. A strip's tiles follow one another, and each
/// holds all that is needed to decode it, so a warp streams a strip with plain 16-byte copies.
///
/// Four lanes of a warp share a row, and a lane has rows `r` and `r + 8`:
///
///     codes    Planes of 4, 2 or 1 words, [rows][lanes][words], which hold that many bits of each code, the highest
///              first. Field `i` of byte `j`, counted from the top bit and on through the words, is of column
///              `16 * i + 4 * lane + j`. Codes without offsets are in two's complement.
///     table    One plane of 4 words, a word for each block, whose nibble `4 * i + j` is of that same column.
///     bytes    The operands of `mma` as they are: [pairs of words][r][lanes][2 words][rows r and r + 8]. Of 8-bit
///              codes, word `i` holds those same four columns. Of floats, the words hold 16 columns, from `16 * lane`.
///     indices  A lane has eight, and index `i` is of the codebook's entry that holds those same four columns. Two
///              lanes share the indices of entries of 8 columns. First come their low bytes, [rows][lanes][8]. Then
///              their high bits, as fields [rows][lanes][2] that run through words: in byte `j`, the two fields are of
///              indices `j` and `4 + j`. Last, a plane of any signs: bit `i / 4 * 16 + 4 * j + i % 4`.
///
/// Then come the scales, and the offsets or zero points, as [sets][r][rows r and r + 8], and any factors, a byte for
/// each group, as [words][rows]. Odd factors take half a byte, so rows `r` and `r + 8` share a word.
inline constexpr int kStripRows = 16;
inline constexpr int kCodeTileColumns = 128;
inline constexpr int kFloatTileColumns = 64;
inline constexpr int kTileBlocks = 4;  ///< Of 32 codes.

/// The size of a plane in which each lane has one word.
inline constexpr int kPlaneBytes = kStripRows * 4 * 4;

inline constexpr int kMostCodeTileBytes = 2560;
inline constexpr int kMostFloatTileBytes = 4096;

/// A strip of floats starts with a power of two for each row, which brings its weights into the range of f16.
inline constexpr int kFloatStripHeaderBytes = kStripRows * 4;

/// The float steps that turn a block's integer sums into its part of a total. The kernels have a main loop for each.
/// All else that tells formats apart is a branch that is taken once for a tile.
enum class Arithmetic : std::uint8_t {
  scaled,         ///< Signed codes, and a scale.
  offset,         ///< Unsigned codes, a scale and an offset.
  paired,         ///< As `scaled`, for each group of 16 columns.
  paired_offset,  ///< As `offset`, for each group of 16 columns.

  // As the first three, with scales that take all of a float's bits.
  scaled_f32,
  offset_f32,
  paired_f32,

  floats,
};

/// How the indices of a format with a codebook are read.
struct TileCodebook {
  /// In the device's memory: [entries][words]. A word has the codes of four columns, without their signs, as nibbles.
  const std::uint16_t* entries = nullptr;
  std::uint8_t word_shift = 0;  ///< An entry has 2^word_shift words.
  std::uint8_t high_bits = 0;   ///< What an index has above its low byte: 0, 1, 2 or 4.
  bool signs = false;

  /// The lanes that have indices of their own, counted over a tile's rows.
  constexpr int shares() const { return 4 * kStripRows >> word_shift; }
  constexpr int high_bits_at() const { return 8 * shares(); }
  constexpr int signs_at() const { return (8 + high_bits) * shares(); }
  constexpr int bytes() const { return signs_at() + (signs ? kPlaneBytes : 0); }

  bool operator==(const TileCodebook&) const = default;
};

struct alignas(16) TileForm {
  enum class Values : std::uint8_t { codes, table, indices, f32, f16, bf16, e4m3 };

  /// Integer and odd factors multiply an f16, and e4m3 factors an f32.
  enum class Scales : std::uint8_t { f32, f16, bf16, exponent, integer_factors, odd_factors, e4m3_factors };

  Arithmetic arithmetic = Arithmetic::floats;
  Values values = Values::f32;
  Scales scales = Scales::f32;
  std::uint8_t bits = 0;        ///< Of a value.
  std::uint8_t code_shift = 0;  ///< A decoded code lies so high in its byte, so that a signed one needs no extending.
  std::uint8_t set_shift = 0;   ///< Block `b` has the scales of set `b >> set_shift`.
  bool zero_points = false;     ///< As in Scaling, as is the next.
  bool divides = false;

  // In bytes, and multiples of 16.
  std::uint16_t scales_at = 0;
  std::uint16_t offsets_at = 0;
  std::uint16_t factors_at = 0;
  std::uint16_t bytes = 0;

  /// Each holds the bits of the float 1.5 * 2^(23 - code_shift). An integer sum that starts from them ends as that
  /// float plus the sum, and so needs no conversion. Were they not four, the compiler would copy them for each `mma`.
  std::int32_t sum_starts[4] = {};

  std::uint32_t table[4] = {};  ///< A signed byte for each code.
  float factor_unit = 1;        ///< The power of two that an odd or e4m3 factor counts in.
  TileCodebook codebook;

  bool operator==(const TileForm&) const = default;
};

constexpr int tile_columns(const TileForm& form) {
  return form.arithmetic == Arithmetic::floats ? kFloatTileColumns : kCodeTileColumns;
}

constexpr int strip_header_bytes(const TileForm& form) {
  return form.arithmetic == Arithmetic::floats ? kFloatStripHeaderBytes : 0;
}

/// The place of one of a lane's words, in a tile of bytes.
constexpr int word_offset(int row, int lane, int word) {
  return word / 2 * 2 * kPlaneBytes + (row % 8 * 4 + lane) * 16 + (word % 2 * 2 + row / 8) * 4;
}

constexpr int scale_index(int set, int row) {
  return set * kStripRows + row % 8 * 2 + row / 8;
}

/// Consecutive rows of a matrix that have one form.
struct Band {
  TileForm form;
  int first_row = 0;
  int rows = 0;
  const std::byte* strips = nullptr;
  const float* bias = nullptr;  ///< From the band's first row, or null.

  constexpr bool has_floats() const { return form.arithmetic == Arithmetic::floats; }
};

}  // namespace quire::cuda
