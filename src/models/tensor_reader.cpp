#include "models/tensor_reader.h"

#include <algorithm>
#include <cctype>
#include <numeric>

#include <fmt/format.h>

#include "base/error.h"

namespace quire {

std::string tensor_type_of(WeightFormat format) {
  std::string type(name_of(format));
  std::ranges::transform(type, type.begin(), [](unsigned char letter) { return std::toupper(letter); });
  return type;
}

std::optional<WeightFormat> whole_format(std::string_view type) {
  for (int number = 0; number <= static_cast<int>(WeightFormat::gguf_mxfp4); ++number) {
    if (tensor_type_of(static_cast<WeightFormat>(number)) == type) return static_cast<WeightFormat>(number);
  }
  return std::nullopt;
}

std::int64_t NamedTensor::elements() const {
  return std::reduce(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies());
}

bool NamedTensor::has_shape(const Shape& wanted) const {
  const auto without_ones = [](Shape some) {
    std::erase(some, 1);
    return some;
  };
  return without_ones(shape) == without_ones(wanted);
}

void NamedTensor::check_shape(const Shape& wanted) const {
  if (has_shape(wanted)) return;
  reject_as_foreign(
      fmt::format("has shape [{}], but the config calls for [{}]", fmt::join(shape, ", "), fmt::join(wanted, ", ")));
}

void NamedTensor::check_type(std::string_view wanted) const {
  if (type != wanted) reject(fmt::format("has type {}, but must be {}", type, wanted));
}

WeightFormat NamedTensor::float_format() const {
  const std::optional<WeightFormat> format = whole_format(type);
  if (!format || !is_float(*format)) reject(fmt::format("has type {}, but must be BF16, F16 or F32", type));
  return *format;
}

void NamedTensor::reject(std::string_view reason) const {
  fail(ErrorKind::bad_file, "{}: tensor {} {}", file, name, reason);
}

void NamedTensor::reject_as_foreign(std::string_view reason) const {
  reject(fmt::format("{}; check that the config belongs to these weights, or download the model again", reason));
}

NamedTensor TensorReader::get(const std::string& name, const StoredTensor& expected) {
  read_.insert(name);
  FileTensor found = source_.get(name, expected);
  return {std::move(found.tensor), name, std::move(found.file)};
}

}  // namespace quire
