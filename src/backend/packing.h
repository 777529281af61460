#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

#include "base/index.h"
#include "spec/weight_codes.h"

namespace quire {

/// A matrix is cut into panels of 32 rows, and a panel into blocks of 32 columns. Within a block, a vector's lanes hold
/// different rows. So each output is summed in column order whatever the vector's width or the number of tokens.
///
/// The blocks of each span of columns follow a header, which floats lack. A word is 32 bits for each of the 32 rows.
/// The last span may have fewer blocks than the others.
///
///     header          scales [32 rows], offsets [32 rows], then words that hold each row's factors as a stream of
///     bits,
///                     then words for what its codebook indices have above 8 bits
///     floats, fp8     [32 columns][32 rows]
///     codes           a word for each bit of a code. Byte `i` of a row's words is a stream of bits: the codes of its
///                     columns `i`, `i + 4` and so on
///     indices         their low bytes, then any signs in one word: bit `8 * i + 4 * j + k` is for column
///                     `8 * k + 4 * j + i`
///
/// Words of indices are two streams: even entries go through the words' low halves, and odd ones through the high.
inline constexpr int kPanelRows = 32;
inline constexpr int kBlockColumns = 32;
inline constexpr int kWordBytes = kPanelRows * 4;

/// What decides the layout of a panel.
struct PackedForm {
  WeightFormat format = WeightFormat::f32;
  Scaling scaling;  ///< The scales of fp8 are always f32.

  /// Where in a header the factors start, and then the high bits of the indices.
  static constexpr int factors_at(const Coding& coding, Scaling scaling) {
    return kPanelRows * (scaling.bytes() + (coding.offsets ? scaling.offset_bytes() : 0));
  }
  static constexpr int high_bits_at(const Coding& coding, Scaling scaling) {
    return factors_at(coding, scaling) + divide_up(coding.factors() * coding.factor_bits, 32) * kWordBytes;
  }

  /// Of one row's indices in one block.
  static constexpr int high_bits(const Coding& coding) {
    return coding.has_codebook() ? kBlockColumns / coding.codebook.columns * (coding.codebook.index_bits - 8) : 0;
  }

  static constexpr int header_bytes(const Coding& coding, Scaling scaling) {
    return high_bits_at(coding, scaling) + high_bits(coding) * (Coding::kFactorSpan / kBlockColumns) / 32 * kWordBytes;
  }
  static constexpr int block_bytes(const Coding& coding) {
    const Codebook& book = coding.codebook;
    return (coding.has_codebook() ? 8 / book.columns + (book.signs ? 1 : 0) : coding.bits) * kWordBytes;
  }

  int header_bytes() const { return is_float(format) ? 0 : header_bytes(coding_of(format), scaling); }
  int block_bytes() const { return block_bytes(coding_of(format)); }
  int span_blocks() const { return scaling.columns / kBlockColumns; }
  std::size_t panel_bytes(std::size_t blocks) const {
    return divide_up<std::size_t>(blocks, span_blocks()) * header_bytes() + blocks * block_bytes();
  }

  friend bool operator==(PackedForm, PackedForm) = default;
};

/// Up to 32 consecutive rows of a matrix.
struct Panel {
  PackedForm form;
  std::byte* data = nullptr;
  int blocks = 0;
  int first_row = 0;
  int rows = 0;
};

/// Repacked weights, padded with zeros to whole panels and blocks. It does not own its memory.
struct PackedMatrix {
  /// Consecutive rows of one form. Each band starts a new panel.
  struct Band {
    PackedForm form;
    int first_row = 0;
    int rows = 0;
    int first_panel = 0;
    std::size_t offset = 0;
    std::size_t panel_bytes = 0;

    int panels() const { return divide_up(rows, kPanelRows); }
  };

  int rows = 0;
  int columns = 0;
  std::vector<Band> bands;
  std::byte* data = nullptr;
  const float* bias = nullptr;  ///< Padded to a multiple of 32, or null.

  /// The shape that `source` packs to.
  static PackedMatrix shaped_for(const MatrixSource& source);

  int panels() const { return bands.back().first_panel + bands.back().panels(); }
  int blocks() const { return divide_up(columns, kBlockColumns); }
  std::size_t bytes() const { return bands.back().offset + bands.back().panels() * bands.back().panel_bytes; }
  const Band& band_of(int panel) const;

  /// One that lies at `memory`, wherever the others are.
  Panel panel_at(int index, std::byte* memory) const;
  Panel panel(int index) const;
};

/// Gives the rows of a part in the form that it packs to, which is not a float format, quantising if that differs.
class RowCoder {
 public:
  RowCoder(const MatrixSource& source, const StoredRows& part, PackedForm form);

  /// The result lasts until the next call.
  const RowCodes& read(int row);

 private:
  StoredRows part_;
  RowCodes codes_;
  std::vector<float> values_;  ///< Empty if the part's codes are kept, as is the next.
  std::vector<float> importance_;
};

/// Calls `body(part, at)` for the parts of rows [first, first + count) of a matrix. `at` counts from `first`.
template <typename Body>
void for_each_part(const MatrixSource& source, int first, int count, const Body& body) {
  int start = 0;
  for (const StoredRows& part : source.parts) {
    const int begin = std::max(start, first);
    const int end = std::min(start + part.count, first + count);
    if (begin < end) body(part.take(begin - start, end - begin), begin - first);
    start += part.count;
  }
}

/// Writes every byte of one panel, quantising if `source` asks for that. Most panels are repacked by a vector kernel
/// (cpu/repack.h), and the rest by `pack_row_by_row`.
void pack_panel(const MatrixSource& source, const Panel& panel);

/// The same for any panel, slowly. It defines the packed bytes.
void pack_row_by_row(const MatrixSource& source, const Panel& panel);

/// Writes one row's `columns` values.
void unpack_row(const PackedMatrix& matrix, int row, float* out);

}  // namespace quire
