#pragma once

#include <array>
#include <span>
#include <vector>

#include "backend/cuda/kernels/step.h"
#include "backend/cuda/kernels/weight_tiles.h"
#include "backend/cuda/staging.h"
#include "backend/packing.h"

namespace quire::cuda {

/// A matrix on the device. Its layout is the same under both numerics, and keeps every bit of the CPU's.
struct Matrix {
  std::vector<Band> bands;
  std::span<const std::byte> first_band;
  int rows = 0;
  std::size_t bytes = 0;
};

/// The model's matrices and vectors, on the device. They are there once the staging has finished.
class Weights {
 public:
  Weights(Device& device, Staging& staging, ThreadPool& threads)
      : device_(device), staging_(staging), threads_(threads) {}

  /// All threads pack into one pinned buffer while the link empties the other.
  MatrixId add_matrix(const MatrixSource& source);
  VectorId add_vector(const std::vector<float>& values);

  /// Copies a table that kernels will read.
  template <typename Element>
  DeviceArray<Element> keep(const std::vector<Element>& elements) {
    std::byte* memory = allocate(sizeof(Element) * elements.size());
    staging_.upload(memory, static_cast<const void*>(elements.data()), sizeof(Element) * elements.size());
    return {reinterpret_cast<const Element*>(memory), static_cast<int>(elements.size())};
  }

  std::size_t bytes() const { return bytes_; }
  const Matrix& matrix(MatrixId id) const { return matrices_[id.value()]; }

  /// In the device's memory, aligned to 16 bytes and followed by zeros up to its padded width.
  std::span<const float> vector(VectorId id) const { return vectors_[id.value()]; }

 private:
  struct Chunk {
    Memory memory;
    std::size_t used = 0;
  };

  std::byte* allocate(std::size_t bytes);
  void upload_codebook(WeightFormat format);
  Band upload_band(const MatrixSource& source, const PackedMatrix::Band& band);

  Device& device_;
  Staging& staging_;
  ThreadPool& threads_;
  std::vector<Chunk> chunks_;
  std::vector<Matrix> matrices_;
  std::vector<std::span<const float>> vectors_;
  std::array<const std::uint16_t*, kWeightFormats> codebooks_{};  ///< Of the formats in use that have one.
  std::size_t bytes_ = 0;
};

}  // namespace quire::cuda
