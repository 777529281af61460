#include "models/weights.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "spec/dequantize.h"

namespace quire {
namespace {

/// Endings of the tensors that change nothing here: the scales with which other engines round activations and the KV
/// cache, and what repeats the config.
constexpr auto kNeedlessEndings = std::to_array<std::string_view>({
    "rotary_emb.inv_freq",
    ".weight_shape",
    "input_scale",
    "input_scale_ub",
    "input_global_scale",
    "input_zero_point",
    "activation_scale",
    ".output_scale",
    ".output_zero_point",
    ".q_scale",
    ".k_scale",
    ".v_scale",
    ".kv_scale",
    ".prob_scale",
    ".q_zero_point",
    ".k_zero_point",
    ".v_zero_point",
    "_quantizer._amax",
});

}  // namespace

Projection Projection::take(int from, int count, int stride) const {
  Projection some{rows.take(from, count, stride), {}, module, module_rows};
  for (int row = 0; row < count && !bias.empty(); ++row) some.bias.push_back(bias[from + row * stride]);
  return some;
}

Projection Projection::with_extra_bits(int bits) const {
  Projection finer = *this;
  finer.rows.extra_bits = bits;
  return finer;
}

bool Weights::has(const std::string& name) const {
  if (source_.contains(name) || source_.contains(name + "_packed")) return true;
  return name.ends_with(".weight") && source_.contains(name.substr(0, name.rfind('.')) + ".qweight");
}

Weights::Shape Weights::shape(const std::string& name) const {
  return source_.contains(name) ? source_.get(name, {}).tensor.shape : Shape();
}

std::optional<std::string> Weights::find_prefix(const std::vector<std::string>& prefixes,
                                                const std::string& name) const {
  const auto found = std::ranges::find_if(prefixes, [&](const std::string& prefix) { return has(prefix + name); });
  if (found != prefixes.end()) return *found;
  return source_.names().empty() ? std::optional(prefixes.front()) : std::nullopt;
}

bool Weights::equal(const std::string& name, const std::string& other) const {
  return source_.contains(name) && source_.contains(other) &&
         std::ranges::equal(source_.get(name, {}).tensor.bytes, source_.get(other, {}).tensor.bytes);
}

StoredRows Weights::float_rows(const std::string& name, const Shape& shape) {
  const NamedTensor tensor = tensors_.get(name, {tensor_type_of(quantization_.plain.format), shape});
  tensor.check_shape(shape);
  return {.format = tensor.float_format(),
          .data = tensor.bytes.data(),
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
  const NamedTensor tensor = tensors_.get(name, {"U8", shape});
  tensor.check_shape(shape);
  tensor.check_type("U8");
  return tensor.bytes.data();
}

std::vector<Projection> Weights::read_stack(const std::string& module, const Stack& stack, bool transposed) {
  quant::StoredMatrix matrix{.tensors = tensors_,
                             .orders = orders_,
                             .quantization = quantization_,
                             .form = quantization_.form_of(module, stack.columns),
                             .module = module,
                             .weight = has(module) ? module : module + ".weight",
                             .rows = stack.rows,
                             .columns = stack.columns,
                             .count = stack.count,
                             .transposed = transposed};
  std::vector<Projection> matrices;
  for (; matrix.index < stack.count; ++matrix.index) matrices.push_back({quant::read_rows(matrix)});
  if (!stack.bias) return matrices;
  const std::vector<float> biases = floats(module + ".bias", {stack.count, stack.rows});
  for (auto first = biases.begin(); Projection & one : matrices) {
    one.bias.assign(first, first + stack.rows);
    first += stack.rows;
  }
  return matrices;
}

std::vector<Projection> Weights::stacked(const std::string& module, const Stack& stack) {
  return read_stack(module, stack, /*transposed=*/false);
}

std::vector<Projection> Weights::stacked_transposed(const std::string& module, const Stack& stack) {
  return read_stack(module, stack, /*transposed=*/true);
}

Projection Weights::linear(const std::string& module, int rows, int columns, bool bias) {
  Projection whole = std::move(stacked(module, {1, rows, columns, bias}).front());
  whole.module = module;
  whole.module_rows = rows;
  return whole;
}

// AutoGPTQ gives every matrix a bias, and compressed-tensors once gave FP8 zero points. Both are all zeros.
bool Weights::is_idle(const std::string& name) const {
  const std::string module = name.substr(0, name.rfind('.'));
  const bool may_be = name.ends_with(".bias") ? tensors_.was_read(module + ".qweight") : name.ends_with("_zero_point");
  return may_be &&
         std::ranges::all_of(source_.get(name, {}).tensor.bytes, [](std::byte one) { return one == std::byte{}; });
}

std::vector<std::string> Weights::unused() const {
  std::vector<std::string> names = source_.names();
  std::erase_if(names, [&](const std::string& name) {
    return tensors_.was_read(name) ||
           std::ranges::any_of(kNeedlessEndings, [&](std::string_view ending) { return name.ends_with(ending); }) ||
           std::ranges::any_of(skipped_, [&](const std::string& prefix) { return name.starts_with(prefix); }) ||
           is_idle(name);
  });
  return names;
}

}  // namespace quire
