#pragma once

#include <cstddef>
#include <vector>

#include "backend/cuda/tile_form.h"

namespace quire::cuda {

/// Lays out the strips of one band of a matrix, as kernels/weight_tiles.h describes them.
class StripPacker {
 public:
  /// `source` must outlive it.
  StripPacker(const MatrixSource& source, const PackedMatrix::Band& band);

  const TileForm& form() const { return form_; }
  int strips() const { return divide_up(band_.rows, kStripRows); }
  std::size_t strip_bytes() const { return cuda::strip_bytes(form_, source_.columns); }

  /// Writes `strip_bytes`, quantising if the source asks for that. Threads may pack different strips at once.
  void pack(int strip, std::byte* out) const;

 private:
  template <typename Element>
  void put_floats(const StoredRows& part, int first, std::byte* strip) const;
  void put_fp8(const RowCodes& codes, int row, std::byte* strip) const;
  void put_integers(const RowCodes& codes, int row, std::byte* strip) const;
  void put_indices(const RowCodes& codes, int row, std::byte* strip) const;
  void put_codes(const RowCodes& codes, int row, std::byte* strip) const;
  template <typename Scale>
  void put_scales(const std::vector<std::uint32_t>& scales, int row, std::byte* first_sets) const;
  void put_factors(const RowCodes& codes, int row, std::byte* strip) const;

  const MatrixSource& source_;
  PackedMatrix::Band band_;
  Coding coding_;
  TileForm form_;
  int tiles_;
  std::vector<int> set_spans_;  ///< For each set of scales in a row, the span that it is of.
};

}  // namespace quire::cuda
