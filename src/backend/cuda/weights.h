#pragma once

#include <array>
#include <optional>
#include <span>
#include <vector>

#include "backend/cuda/kernels/step.h"
#include "backend/cuda/kernels/weight_tiles.h"
#include "backend/cuda/staging.h"

namespace quire::cuda {

/// A matrix on the device: its bands one after another, each followed by its bias. This layout is the same under both
/// numerics, and keeps every bit of the CPU's.
struct Matrix {
  /// It lies nowhere yet.
  Matrix(PackedMatrix packed, bool with_bias);

  void place_at(const std::byte* start);

  PackedMatrix shape;  ///< As the CPU packs it, without any data.
  bool has_bias;
  std::vector<Band> bands;
  std::span<const std::byte> first_band;
  std::size_t bytes = 0;

  /// For an expert's matrix that is kept by the host, and has no fixed place on the device: its id there.
  std::optional<MatrixId> on_host;
};

/// The model's matrices and vectors, on the device. They are there once the staging has finished.
class Weights {
 public:
  struct Link {
    Device& device;
    Staging& staging;
    ThreadPool& threads;
  };

  static std::size_t vector_bytes(std::size_t values);

  /// `expected_bytes` is CudaOptions::weight_bytes.
  Weights(const Link& link, std::optional<std::size_t> expected_bytes);

  /// For a compilation that only counts bytes. Nothing has an address on a device, and `bytes` starts at the codebooks.
  explicit Weights(const WeightCatalog& catalog);

  /// All threads pack into one pinned buffer while the link empties the other.
  MatrixId add_matrix(const MatrixSource& source);
  MatrixId add_host_matrix(const MatrixSource& source, MatrixId on_host);
  VectorId add_vector(const std::vector<float>& values);

  /// Copies a table that kernels will read.
  template <typename Element>
  DeviceArray<Element> keep(const std::vector<Element>& elements) {
    const std::byte* memory = keep_bytes(std::as_bytes(std::span(elements)));
    return {reinterpret_cast<const Element*>(memory), static_cast<int>(elements.size())};
  }

  std::size_t bytes() const { return bytes_; }
  std::size_t host_matrix_bytes() const { return host_matrix_bytes_; }  ///< As they would lie on the device.
  const Matrix& matrix(MatrixId id) const { return matrices_[id.value()]; }
  Matrix& matrix(MatrixId id) { return matrices_[id.value()]; }

  /// In the device's memory, aligned to 16 bytes and followed by zeros up to its padded width.
  std::span<const float> vector(VectorId id) const { return vectors_[id.value()]; }

 private:
  struct Chunk {
    Memory memory;
    std::size_t used = 0;
  };

  std::byte* allocate(std::size_t bytes);
  const std::byte* keep_bytes(std::span<const std::byte> table);
  MatrixId add_shape(PackedMatrix shape, bool has_bias);
  void upload_band(const MatrixSource& source, const PackedMatrix::Band& band, std::byte* strips);

  std::optional<Link> link_;
  bool is_size_known_ = false;
  std::vector<Chunk> chunks_;
  std::vector<Memory> tables_;
  std::vector<Matrix> matrices_;
  std::vector<std::span<const float>> vectors_;
  std::array<std::optional<const std::uint16_t*>, kWeightFormats> codebooks_;  ///< Of the formats in use that have one.
  std::size_t bytes_ = 0;
  std::size_t host_matrix_bytes_ = 0;
};

}  // namespace quire::cuda
