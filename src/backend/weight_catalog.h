#pragma once

#include <cstddef>
#include <vector>

#include "backend/backend.h"
#include "backend/packing.h"

namespace quire {

/// Stands in for a backend, to learn a model's shape before any weight is loaded. It reads no matrix.
class WeightCatalog final : public WeightSink {
 public:
  struct Matrix {
    std::vector<PackedForm> forms;  ///< Of its bands, each once.
    int rows = 0;
    int columns = 0;
    bool has_bias = false;
    bool is_expert = false;
  };

  MatrixId add_matrix(const MatrixSource& source) override;
  VectorId add_vector(const std::vector<float>& values) override;

  /// As the CPU would keep them.
  std::size_t weight_bytes() const override { return bytes_; }

  int matrix_count() const { return static_cast<int>(matrices_.size()); }
  int vector_count() const { return static_cast<int>(vectors_.size()); }

  const Matrix& matrix(MatrixId id) const { return matrices_[id.value()]; }
  const PackedMatrix& shape(MatrixId id) const { return packed_[id.value()].shape; }   ///< Without data or bias.
  std::size_t bytes(MatrixId id) const { return packed_[id.value()].bytes; }           ///< Its part of `weight_bytes`.
  bool is_streamable(MatrixId id) const { return packed_[id.value()].is_streamable; }  ///< From its files, by the CPU.
  const std::vector<float>& vector(VectorId id) const { return vectors_[id.value()]; }

 private:
  struct Packed {
    PackedMatrix shape;
    std::size_t bytes = 0;
    bool is_streamable = false;
  };

  std::vector<Matrix> matrices_;
  std::vector<Packed> packed_;  ///< [matrices]
  std::vector<std::vector<float>> vectors_;
  std::size_t bytes_ = 0;
};

}  // namespace quire
