#pragma once

#include <span>
#include <vector>

#include "backend/cuda/staging.h"

namespace quire::cuda {

/// The model's matrices and vectors, on the device. They are there once the staging has finished.
class Weights {
 public:
  Weights(Device& device, Staging& staging, ThreadPool& /*threads*/, Numerics /*numerics*/)
      : device_(device), staging_(staging) {}

  MatrixId add_matrix(const MatrixSource& source);
  VectorId add_vector(const std::vector<float>& values);
  std::size_t bytes() const { return bytes_; }

  const float* matrix(MatrixId id) const { return vectors_[id.value()].data(); }

  /// In the device's memory, aligned to 16 bytes and followed by zeros up to its padded width.
  std::span<const float> vector(VectorId id) const { return vectors_[id.value()]; }

 private:
  Device& device_;
  Staging& staging_;
  std::vector<Memory> memory_;
  std::vector<std::span<const float>> vectors_;
  std::size_t bytes_ = 0;
};

}  // namespace quire::cuda
