#include "backend/weight_catalog.h"

#include <algorithm>

#include "backend/cpu/cpu_backend.h"
#include "backend/cpu/weights/file_matrix.h"

namespace quire {

MatrixId WeightCatalog::add_matrix(const MatrixSource& source) {
  const PackedMatrix shape = PackedMatrix::shaped_for(source);
  Matrix& matrix =
      matrices_.emplace_back(Matrix{{}, shape.rows, shape.columns, !source.bias.empty(), source.is_expert});
  for (const PackedMatrix::Band& band : shape.bands) {
    if (std::ranges::count(matrix.forms, band.form) == 0) matrix.forms.push_back(band.form);
  }
  bytes_ += packed_.emplace_back(Packed{shape, cpu_matrix_bytes(source), cpu::can_read_in_pieces(source)}).bytes;
  return MatrixId(static_cast<int>(matrices_.size()) - 1);
}

VectorId WeightCatalog::add_vector(const std::vector<float>& values) {
  vectors_.push_back(values);
  bytes_ += values.size() * sizeof(float);
  return VectorId(static_cast<int>(vectors_.size()) - 1);
}

}  // namespace quire
