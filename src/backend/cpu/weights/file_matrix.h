#pragma once

#include <cstddef>
#include <list>
#include <memory>
#include <span>
#include <vector>

#include "backend/packing.h"
#include "base/mapped_file.h"

namespace quire::cpu {

/// Whether a matrix that lies in files can be read from them in pieces of a bounded size. One that is stored column by
/// column, as GPTQ's and AWQ's are, must be read whole, and so must be small. It reads none of the weights.
bool can_read_in_pieces(const MatrixSource& source);

/// A matrix as it lies in the model's files. Any thread may use it.
class FileMatrix {
 public:
  /// Null if some of `source` lies outside its files, or if it cannot be read in pieces.
  static std::unique_ptr<FileMatrix> of(const MatrixSource& source);

  explicit FileMatrix(const MatrixSource& source);
  FileMatrix(const FileMatrix&) = delete;
  FileMatrix& operator=(const FileMatrix&) = delete;

  const MatrixSource& source() const { return source_; }  ///< Its bytes are not to be touched.
  const PackedMatrix& shape() const { return shape_; }

  /// Whether packing it quantises, which is slow.
  bool converts() const;

  /// How many panels make a piece of about so many stored bytes, and the bytes that they come to.
  int piece_panels(std::size_t bytes) const;
  std::size_t piece_bytes(std::size_t bytes) const;

 private:
  MatrixSource source_;
  std::list<std::vector<int>> orders_;
  PackedMatrix shape_;
  std::size_t stored_bytes_;
  bool is_by_columns_;
};

/// Some panels' worth of one matrix, or of a gate and its `up`, copied from the files.
class Piece {
 public:
  /// `buffer` starts on a page. If a read needs more, the piece gets memory of its own, and keeps that.
  explicit Piece(std::span<std::byte> buffer) : buffer_(buffer) {}

  /// Bytes that the matrices share are read once. Gives how many were read. Throws Error(io).
  std::size_t read(std::span<const FileMatrix* const> matrices, int first_panel, int panels);

  /// For `pack_panel`, with one of the panels that were read.
  const MatrixSource& source(int matrix) const { return sources_[matrix]; }

 private:
  struct Need {
    std::span<const std::byte> mapped;
    const std::byte** tensor;  ///< In `sources_`.
    const MappedFile* file;
  };

  struct Read {
    std::span<const std::byte> mapped;
    const MappedFile* file;
    std::size_t needs_end;
  };

  void list_needs(const FileMatrix& matrix, int first_panel, int panels, MatrixSource& copy);
  void join_needs();

  std::array<MatrixSource, 2> sources_;
  std::vector<Need> needs_;
  std::vector<Read> reads_;
  std::span<std::byte> buffer_;
  Mapping own_memory_;
};

}  // namespace quire::cpu
