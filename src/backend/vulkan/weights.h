#pragma once

#include <array>
#include <optional>
#include <span>
#include <vector>

#include "backend/packing.h"
#include "backend/vulkan/pipelines.h"
#include "backend/vulkan/staging.h"

namespace quire::vulkan {

/// The model's matrices and vectors in the device's memory.
class Weights {
 public:
  /// The same rows, in one form, of some matrices: what one dispatch works on.
  struct Pass {
    Pipelines::Constants constants;  ///< Those of weights.glsl.
    bool is_coded = false;
    int first_row = 0;
    int rows = 0;
    int panel_bytes = 0;
    VkDeviceAddress pieces = 0;  ///< For each matrix.

    bool operator==(const Pass&) const = default;
  };

  /// The most that it takes of the device's memory whatever it holds, and for one matrix.
  static std::size_t fixed_bytes();
  static std::size_t matrix_bytes(const PackedMatrix& shape, bool has_bias);

  Weights(Device& device, Staging& staging, ThreadPool& threads)
      : device_(device), staging_(staging), threads_(threads), arena_(device) {}

  MatrixId add_matrix(const MatrixSource& source);
  VectorId add_vector(const std::vector<float>& values);
  std::size_t bytes() const { return arena_.bytes(); }

  /// 0 for none.
  VkDeviceAddress address(std::optional<VectorId> vector) const {
    return vector ? vectors_[vector->value()].address : 0;
  }
  int size(VectorId vector) const { return static_cast<int>(vectors_[vector.value()].bytes / sizeof(float)); }

  const PackedMatrix& shape(MatrixId matrix) const { return matrices_[matrix.value()].shape; }

  /// Together they cover each of the matrices, which have one shape.
  std::vector<Pass> passes(std::span<const MatrixId> matrices);

  /// Keeps a table for the kernels.
  template <typename Element>
  Region keep(const std::vector<Element>& values) {
    const Region region = arena_.allocate(values.size() * sizeof(Element));
    staging_.upload({&region, 1}, values.data());
    return region;
  }

 private:
  /// Some panels of one band. A matrix is cut so that each fits a buffer.
  struct Piece {
    PackedForm form;
    int first_row = 0;
    int rows = 0;
    std::size_t panel_bytes = 0;
    VkDeviceAddress panels = 0;
  };

  struct Matrix {
    PackedMatrix shape;
    std::vector<Piece> pieces;
    VkDeviceAddress bias = 0;
  };

  void upload_codebook(WeightFormat format);
  Region upload_panels(const MatrixSource& source, const PackedMatrix& shape, int first, int count);

  Device& device_;
  Staging& staging_;
  ThreadPool& threads_;
  Arena arena_;
  std::vector<Matrix> matrices_;
  std::vector<Region> vectors_;
  std::array<VkDeviceAddress, kWeightFormats> codebooks_{};  ///< Of the formats in use that have one.
};

}  // namespace quire::vulkan
