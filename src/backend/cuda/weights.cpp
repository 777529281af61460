#include "backend/cuda/weights.h"

#include "base/error.h"

namespace quire::cuda {

MatrixId Weights::add_matrix(const MatrixSource& source) {
  const StoredRows& rows = source.parts.front();
  if (rows.format != WeightFormat::f32) fail(ErrorKind::bad_setting, "CUDA has no {} matrices", name_of(rows.format));
  const auto* floats = reinterpret_cast<const float*>(rows.data);
  return MatrixId(add_vector({floats, floats + static_cast<std::size_t>(rows.count) * source.columns}).value());
}

VectorId Weights::add_vector(const std::vector<float>& values) {
  std::vector<float> padded = values;
  padded.resize(padded_width(static_cast<int>(values.size())));
  const Memory& memory = memory_.emplace_back(device_.allocate(sizeof(float) * padded.size()));
  staging_.upload(memory.data(), padded.data(), memory.bytes());
  bytes_ += memory.bytes();
  vectors_.emplace_back(memory.as<float>(), values.size());
  return VectorId(static_cast<int>(vectors_.size()) - 1);
}

}  // namespace quire::cuda
