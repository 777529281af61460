#include "models/weights.h"

#include <algorithm>
#include <cctype>
#include <numeric>

#include <fmt/format.h>

#include "base/error.h"
#include "base/index.h"
#include "spec/dequantize.h"

namespace quire {
namespace {

constexpr std::string_view kWayOut = "check that the config belongs to these weights, or download the model again";

std::string type_of(WeightFormat format) {
  std::string type(name_of(format));
  std::ranges::transform(type, type.begin(), [](unsigned char letter) { return std::toupper(letter); });
  return type;
}

/// The formats that need no other tensor.
std::optional<WeightFormat> whole_format(const std::string& type) {
  for (int number = 0; number <= static_cast<int>(WeightFormat::gguf_mxfp4); ++number) {
    if (type_of(static_cast<WeightFormat>(number)) == type) return static_cast<WeightFormat>(number);
  }
  return std::nullopt;
}

Weights::Shape without_ones(Weights::Shape shape) {
  std::erase(shape, 1);
  return shape;
}

Weights::Shape shape_of(const Weights::Stack& stack, std::int64_t rows, std::int64_t columns) {
  return stack.count == 1 ? Weights::Shape{rows, columns} : Weights::Shape{stack.count, rows, columns};
}

std::int64_t last_dimension(const StoredTensor& tensor) {
  return tensor.shape.empty() ? 1 : tensor.shape.back();
}

}  // namespace

Projection Projection::take(int from, int count, int stride) const {
  Projection some{rows.take(from, count, stride)};
  for (int row = 0; row < count && !bias.empty(); ++row) some.bias.push_back(bias[from + row * stride]);
  return some;
}

Projection Projection::with_extra_bits(int bits) const {
  Projection finer = *this;
  finer.rows.extra_bits = bits;
  return finer;
}

Weights::Found Weights::get(const std::string& name, const StoredTensor& expected) {
  used_.insert(name);
  return {source_.get(name, expected), name};
}

void Weights::check_shape(const Found& found, const Shape& shape) {
  if (without_ones(found.tensor.shape) == without_ones(shape)) return;
  fail(ErrorKind::bad_file, "{}: tensor {} has shape [{}], but the config calls for [{}]; {}", found.file, found.name,
       fmt::join(found.tensor.shape, ", "), fmt::join(shape, ", "), kWayOut);
}

WeightFormat Weights::float_format(const Found& found) {
  const std::optional<WeightFormat> format = whole_format(found.tensor.type);
  if (format && is_float(*format)) return *format;
  fail(ErrorKind::bad_file, "{}: tensor {} has type {}, but must be BF16, F16 or F32", found.file, found.name,
       found.tensor.type);
}

std::optional<std::string> Weights::find_prefix(const std::vector<std::string>& prefixes,
                                                const std::string& name) const {
  const auto found = std::ranges::find_if(prefixes, [&](const std::string& prefix) { return has(prefix + name); });
  if (found != prefixes.end()) return *found;
  return source_.names().empty() ? std::optional(prefixes.front()) : std::nullopt;
}

bool Weights::equal(const std::string& name, const std::string& other) const {
  return has(name) && has(other) &&
         std::ranges::equal(source_.get(name, {}).tensor.bytes, source_.get(other, {}).tensor.bytes);
}

StoredRows Weights::float_rows(const std::string& name, const Shape& shape) {
  const Found found = get(name, {type_of(quantization_.plain.format), shape});
  check_shape(found, shape);
  return {.format = float_format(found),
          .data = found.tensor.bytes.data(),
          .row_stride = static_cast<std::size_t>(shape.back()),
          .count = static_cast<int>(shape.front())};
}

std::vector<float> Weights::floats(const std::string& name, const Shape& shape) {
  const StoredRows rows = float_rows(name, shape);
  std::vector<float> values(std::reduce(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies()));
  if (rows.data != nullptr) dequantize_row(rows, 0, static_cast<int>(values.size()), values.data());
  return values;
}

const std::byte* Weights::bytes(const std::string& name, const Shape& shape) {
  const Found found = get(name, {"U8", shape});
  check_shape(found, shape);
  if (found.tensor.type != "U8") {
    fail(ErrorKind::bad_file, "{}: tensor {} has type {}, but must be U8", found.file, name, found.tensor.type);
  }
  return found.tensor.bytes.data();
}

// The widths and groups are read off the shapes, so a module that differs from the config's default needs no note.
StoredRows Weights::mlx_rows(const std::string& module, const Found& codes, const Stack& stack,
                             Quantization::Form form) {
  const std::int64_t bits = last_dimension(codes.tensor) * 32 / stack.columns;
  check_shape(codes, shape_of(stack, stack.rows, stack.columns * bits / 32));
  const std::string usual_type = form.format == WeightFormat::mxfp4 ? "U8" : type_of(quantization_.plain.format);
  const Found scales =
      get(module + ".scales", {usual_type, shape_of(stack, stack.rows, stack.columns / form.tile_columns)});
  const int group = static_cast<int>(stack.columns / std::max<std::int64_t>(last_dimension(scales.tensor), 1));
  const bool affine = scales.tensor.type != "U8";
  const bool supported = affine ? (bits == 4 || bits == 6 || bits == 8) && group % 32 == 0 : bits == 4 && group == 32;
  if (!supported || group == 0 || stack.columns % group != 0) {
    fail(ErrorKind::bad_file,
         "{}: tensor {} has {} bits in groups of {} for each of its {} columns, but the supported MLX types are affine "
         "with 4, 6 or 8 bits, and mxfp4; {}",
         codes.file, codes.name, bits, group, stack.columns, kWayOut);
  }
  const Shape shape = shape_of(stack, stack.rows, stack.columns / group);
  check_shape(scales, shape);
  StoredRows rows{.format = WeightFormat::mxfp4, .grid = {.scales = scales.tensor.bytes.data(), .tile_columns = group}};
  if (!affine) return rows;

  rows.format = bits == 4 ? WeightFormat::affine4 : bits == 6 ? WeightFormat::affine6 : WeightFormat::affine8;
  rows.grid.format = float_format(scales);
  const StoredRows offsets = float_rows(module + ".biases", shape);
  if (offsets.format != rows.grid.format) {
    fail(ErrorKind::bad_file, "{}: tensors {}.scales and .biases differ in type", codes.file, module);
  }
  rows.grid.offsets = offsets.data;
  return rows;
}

StoredRows Weights::fp8_rows(const Found& codes, const Stack& stack) {
  const Quantization::Form form = quantization_.usual;
  if (form.format != WeightFormat::fp8) {
    fail(ErrorKind::bad_file, "{}: tensor {} is FP8, but the config has no fp8 quantization_config; {}", codes.file,
         codes.name, kWayOut);
  }
  const Shape shape =
      shape_of(stack, divide_up(stack.rows, form.tile_rows), divide_up(stack.columns, form.tile_columns));
  const Found scales = get(codes.name + "_scale_inv", {"F32", shape});
  check_shape(scales, shape);
  return {.format = WeightFormat::fp8,
          .grid = {scales.tensor.bytes.data(), nullptr, float_format(scales), form.tile_rows, form.tile_columns}};
}

std::vector<Projection> Weights::stacked(const std::string& module, const Stack& stack) {
  const Quantization::Form form = quantization_.form_of(module, stack.columns);
  const Shape shape = shape_of(stack, stack.rows, stack.columns);
  StoredTensor expected{form.format == WeightFormat::fp8 ? "F8_E4M3" : type_of(form.format), shape};
  if (method() == Quantization::Method::mlx && !is_float(form.format)) {
    expected = {"U32", shape_of(stack, stack.rows, stack.columns / 32 * facts_of(form.format).bytes / 4)};
  }
  const Found found = get(has(module) ? module : module + ".weight", expected);

  StoredRows all;
  if (found.tensor.type == "U32") {
    all = mlx_rows(module, found, stack, form);
  } else {
    check_shape(found, shape);
    if (const std::optional<WeightFormat> format = whole_format(found.tensor.type)) {
      all.format = *format;
    } else if (found.tensor.type == "F8_E4M3") {
      all = fp8_rows(found, stack);
    } else {
      fail(ErrorKind::bad_file, "{}: tensor {} has type {}; use a model that is stored as BF16, F16, F32, FP8 or MLX",
           found.file, found.name, found.tensor.type);
    }
  }
  all.data = found.tensor.bytes.data();
  all.row_stride = stack.columns;

  const Projection whole{all, stack.bias ? floats(module + ".bias", {stack.count, stack.rows}) : std::vector<float>()};
  std::vector<Projection> matrices;
  for (int index = 0; index < stack.count; ++index) {
    StoredRows& rows = matrices.emplace_back(whole.take(index * stack.rows, stack.rows)).rows;
    if (rows.format != WeightFormat::fp8 || rows.data == nullptr) continue;
    // Each matrix starts a new row of tiles, even if the last one was partial.
    rows.data += std::exchange(rows.first, 0) * stack.columns;
    rows.grid.scales += float_bytes(rows.grid.format) * index * divide_up(stack.rows, rows.grid.tile_rows) *
                        divide_up(stack.columns, rows.grid.tile_columns);
  }
  return matrices;
}

Projection Weights::linear(const std::string& module, int rows, int columns, bool bias) {
  return std::move(stacked(module, {1, rows, columns, bias}).front());
}

std::vector<std::string> Weights::unused() const {
  std::vector<std::string> names = source_.names();
  std::erase_if(names, [&](const std::string& name) {
    return used_.contains(name) || name.ends_with("rotary_emb.inv_freq") ||
           std::ranges::any_of(skipped_, [&](const std::string& prefix) { return name.starts_with(prefix); });
  });
  return names;
}

}  // namespace quire
