#pragma once

#include <set>
#include <string>
#include <vector>

#include "models/quantization.h"
#include "models/tensor_reader.h"

namespace quire::quant {

/// Each order of columns once, so that equal orders have one address.
using ColumnOrders = std::set<std::vector<int>>;

/// One matrix of a module, which may stack several, for a method to find the tensors of. The shapes that are passed
/// here are those for a single matrix.
struct StoredMatrix {
  using Shape = NamedTensor::Shape;

  TensorReader& tensors;
  ColumnOrders& orders;
  const Quantization& quantization;
  Quantization::Form form;  ///< What the config says of it.

  std::string module;
  std::string weight;  ///< `module`.weight, or `module` itself. Most scales have this name with an ending.
  int rows = 0;
  int columns = 0;
  int count = 1;
  int index = 0;
  bool transposed = false;

  /// The type and shape are only what is expected, as for `TensorSource::get`.
  NamedTensor get(const std::string& name, std::string type, const Shape& shape) const;

  bool fits(const NamedTensor& tensor, const Shape& shape) const;

  /// Checks a tensor's shape, and gives this matrix's part of it. A lone number serves a whole stack.
  const std::byte* share(const NamedTensor& tensor, const Shape& shape) const;

  /// The number of a tensor that holds one float for each matrix.
  float scalar(const std::string& name) const;

  /// How many tiles there are, in the order in which they are stored.
  Shape shape_of(const ScaleGrid& grid) const;

  /// A tensor of scales for tiles of any size that its shape shows: the config's, groups of columns, rows, or the whole
  /// matrix. They are floats, or exponents.
  ScaleGrid read_grid(const std::string& name, WeightFormat usual_type) const;
};

/// Finds the matrix's codes, and has the method that wrote them read the rest.
StoredRows read_rows(const StoredMatrix& matrix);

}  // namespace quire::quant
