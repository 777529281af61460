#include "models/quantization/stored_matrix.h"

#include <algorithm>

#include <fmt/format.h>

#include "base/index.h"
#include "models/quantization/methods.h"
#include "spec/dequantize.h"
#include "spec/weight_codes.h"

namespace quire::quant {
namespace {

using Shape = StoredMatrix::Shape;

Shape stacked_shape(const StoredMatrix& matrix, Shape shape) {
  if (matrix.count != 1) shape.insert(shape.begin(), matrix.count);
  return shape;
}

Shape element_shape(const StoredMatrix& matrix) {
  return matrix.transposed ? Shape{matrix.columns, matrix.rows} : Shape{matrix.rows, matrix.columns};
}

ScaleGrid grid_of_tiles(const StoredMatrix& matrix, int tile_rows, int tile_columns) {
  ScaleGrid grid{.tile_rows = tile_rows == Form::kAll ? matrix.rows : tile_rows,
                 .tile_columns = tile_columns == Form::kAll ? round_up(matrix.columns, 32) : tile_columns};
  if (matrix.transposed) grid.transposed_rows = divide_up(matrix.rows, grid.tile_rows);
  return grid;
}

/// The name of the tensor that holds the codes. If there is none, it is the name that the config implies.
std::string name_of_codes(const StoredMatrix& matrix) {
  std::string words = matrix.module + ".qweight";
  const std::string packed = matrix.weight + "_packed";
  for (const std::string& name : {matrix.weight, words, packed}) {
    if (matrix.tensors.has(name)) return name;
  }
  const bool in_words = matrix.quantization.method == Method::awq || matrix.quantization.method == Method::gptq;
  if (in_words && !is_float(matrix.form.format)) return words;
  return matrix.form.packed ? packed : matrix.weight;
}

/// With the type and shape that the config implies, where there is no more to go by.
NamedTensor get_codes(const StoredMatrix& matrix) {
  const auto get = [&](std::string type, const Shape& shape) {
    return matrix.get(name_of_codes(matrix), std::move(type), shape);
  };
  const WeightFormat format = matrix.form.format;
  const int bits = coding_of(format).bits;
  if (is_float(format)) return get(tensor_type_of(format), element_shape(matrix));
  if (matrix.transposed && format != WeightFormat::fp8) {
    return matrix.get(matrix.weight, tensor_type_of(matrix.quantization.plain.format), element_shape(matrix));
  }
  const Method method = matrix.quantization.method;
  if (method == Method::mlx) return get("U32", {matrix.rows, words_for(matrix.columns, bits)});
  if (method == Method::awq) return get("I32", {matrix.columns, words_for(matrix.rows, bits)});
  if (method == Method::gptq) return get("I32", {words_for(matrix.columns, bits), matrix.rows});
  if (format == WeightFormat::fp8) return get("F8_E4M3", element_shape(matrix));
  if (format == WeightFormat::nvfp4 || format == WeightFormat::mxfp4)
    return get("U8", {matrix.rows, matrix.columns / 2});
  return matrix.form.packed ? get("I32", {matrix.rows, words_for(matrix.columns, bits)})
                            : get("I8", element_shape(matrix));
}

StoredRows read_by_type(const StoredMatrix& matrix, const NamedTensor& codes) {
  const std::optional<WeightFormat> whole = whole_format(codes.type);
  if (codes.type == "F8_E4M3" || (whole && (is_float(*whole) || !matrix.transposed))) {
    StoredRows rows = whole ? StoredRows{.format = *whole} : read_fp8(matrix, codes);
    rows.data = matrix.share(codes, element_shape(matrix));
    rows.row_stride = matrix.transposed ? 1 : matrix.columns;
    rows.column_stride = matrix.transposed ? matrix.rows : 1;
    // A GGUF file's blocks leave out NVFP4's scale for the tensor.
    if (whole == WeightFormat::gguf_nvfp4 && matrix.tensors.has(matrix.module + ".scale")) {
      rows.grid.tensor_scale = matrix.scalar(matrix.module + ".scale");
    }
    return rows;
  }
  if (!matrix.transposed) {
    if (codes.name.ends_with(".qweight")) return read_awq_or_gptq(matrix, codes);
    if (codes.type == "U32") return read_mlx(matrix, codes);
    if (codes.type == "U8") return read_fp4(matrix, codes);
    if (codes.type == "I32" || codes.type == "I8") return read_compressed_integers(matrix, codes);
  }
  codes.reject(fmt::format("has type {}, which is not supported{}; {}", codes.type,
                           matrix.transposed ? " in a transposed tensor" : "", kOtherModels));
}

}  // namespace

NamedTensor StoredMatrix::get(const std::string& name, std::string type, const Shape& shape) const {
  return tensors.get(name, {std::move(type), stacked_shape(*this, shape)});
}

bool StoredMatrix::fits(const NamedTensor& tensor, const Shape& shape) const {
  return tensor.has_shape(stacked_shape(*this, shape)) || (tensor.elements() == 1 && tensor.has_shape(shape));
}

const std::byte* StoredMatrix::share(const NamedTensor& tensor, const Shape& shape) const {
  if (!fits(tensor, shape)) tensor.check_shape(stacked_shape(*this, shape));
  if (tensor.bytes.empty() || tensor.elements() == 1) return tensor.bytes.data();
  return tensor.bytes.data() + tensor.bytes.size() / count * index;
}

float StoredMatrix::scalar(const std::string& name) const {
  const NamedTensor tensor = get(name, "F32", {});
  const StoredRows stored{.format = tensor.float_format(), .data = share(tensor, {})};
  float value = 1;
  if (stored.data != nullptr) dequantize_row(stored, 0, 1, &value);
  return value;
}

Shape StoredMatrix::shape_of(const ScaleGrid& grid) const {
  Shape shape{divide_up(rows, grid.tile_rows), divide_up(columns, grid.tile_columns)};
  if (transposed) std::ranges::reverse(shape);
  return shape;
}

ScaleGrid StoredMatrix::read_grid(const std::string& name, WeightFormat usual_type) const {
  // What the config says of a module that it takes for floats means nothing. NVFP4's groups are too narrow for a tile.
  const Form& said = is_float(form.format) ? quantization.usual : form;
  std::vector<ScaleGrid> grids;
  if (!is_float(said.format) && said.tile_columns % 32 == 0) {
    grids.push_back(grid_of_tiles(*this, said.tile_rows, said.tile_columns));
  }
  grids.push_back(grid_of_tiles(*this, Form::kAll, Form::kAll));
  grids.push_back(grid_of_tiles(*this, 1, Form::kAll));
  const NamedTensor scales = get(name, tensor_type_of(usual_type), shape_of(grids.front()));
  const std::int64_t groups = scales.elements() / count / rows;
  if (groups > 0 && columns % (groups * 32) == 0) {
    grids.push_back(grid_of_tiles(*this, 1, static_cast<int>(columns / groups)));
  }
  grids.push_back(grid_of_tiles(*this, kUsualBlock, kUsualBlock));

  const auto found = std::ranges::find_if(grids, [&](const ScaleGrid& grid) { return fits(scales, shape_of(grid)); });
  ScaleGrid grid = found == grids.end() ? grids.front() : *found;
  grid.scales = share(scales, shape_of(grid));
  grid.exponents = scales.type == "U8" || scales.type == "F8_E8M0";
  if (!grid.exponents) grid.format = scales.float_format();
  return grid;
}

StoredRows read_rows(const StoredMatrix& matrix) {
  StoredRows rows = read_by_type(matrix, get_codes(matrix));
  rows.count = matrix.rows;
  return rows;
}

}  // namespace quire::quant
