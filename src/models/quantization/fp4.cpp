// Four-bit floats, two to a byte. NVFP4 has an e4m3 for each 16 and a scale for the tensor; MXFP4 an exponent for
// each 32.

#include <fmt/format.h>

#include "models/quantization/methods.h"

namespace quire::quant {

StoredRows read_fp4(const StoredMatrix& matrix, const NamedTensor& codes) {
  StoredRows rows{.data = matrix.share(codes, {matrix.rows, matrix.columns / 2}),
                  .row_stride = static_cast<std::size_t>(matrix.columns)};
  const bool usually_mx = matrix.form.format == WeightFormat::mxfp4;
  const NamedTensor scales = matrix.get(matrix.weight + "_scale", usually_mx ? "U8" : "F8_E4M3",
                                        {matrix.rows, matrix.columns / (usually_mx ? 32 : 16)});
  const bool mx = scales.type == "U8" || scales.type == "F8_E8M0";
  if (!mx) scales.check_type("F8_E4M3");
  const int group = mx ? 32 : 16;
  if (matrix.columns % group != 0) {
    codes.reject_as_foreign(fmt::format("has {} columns, which are not whole groups of {}", matrix.columns, group));
  }
  rows.format = mx ? WeightFormat::mxfp4 : WeightFormat::nvfp4;
  rows.grid.scales = matrix.share(scales, {matrix.rows, matrix.columns / group});
  if (mx) return rows;

  // compressed-tensors stores the reciprocal of what ModelOpt stores.
  rows.grid.divides = codes.name != matrix.weight;
  rows.grid.tensor_scale = matrix.scalar(matrix.weight + (rows.grid.divides ? "_global_scale" : "_scale_2"));
  if (rows.grid.divides && rows.grid.tensor_scale == 0) codes.reject_as_foreign("has a global scale of 0");
  return rows;
}

}  // namespace quire::quant
