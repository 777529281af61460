#include "models/recorder.h"

#include <algorithm>
#include <cstring>

#include <fmt/format.h>

#include "base/half.h"

namespace quire {

const StoredTensor* Recorder::find(const std::string& name) const {
  const auto found = files_.tensors().find(name);
  return found == files_.tensors().end() ? nullptr : &found->second.tensor;
}

const WeightFiles::Entry& Recorder::entry(const std::string& name, const Shape& shape) const {
  constexpr std::string_view kWayOut = "check that config.json belongs to these weights, or download the model again";
  const auto found = files_.tensors().find(name);
  if (found == files_.tensors().end()) {
    fail(ErrorKind::bad_file, "tensor {} is missing from the model's safetensors files; {}", name, kWayOut);
  }
  const WeightFiles::Entry& stored = found->second;
  if (stored.tensor.shape != shape) {
    fail(ErrorKind::bad_file, "{}: tensor {} has shape [{}], but config.json calls for [{}]; {}", stored.file, name,
         fmt::join(stored.tensor.shape, ", "), fmt::join(shape, ", "), kWayOut);
  }
  return stored;
}

const StoredTensor& Recorder::tensor(const std::string& name, const Shape& shape, std::string_view type) const {
  const WeightFiles::Entry& stored = entry(name, shape);
  if (stored.tensor.type != type) {
    fail(ErrorKind::bad_file, "{}: tensor {} has type {}, but must be {}", stored.file, name, stored.tensor.type, type);
  }
  return stored.tensor;
}

StoredRows Recorder::float_rows(const std::string& name, const Shape& shape) const {
  const WeightFiles::Entry& stored = entry(name, shape);
  const std::string& type = stored.tensor.type;
  if (type != "BF16" && type != "F16" && type != "F32") {
    fail(ErrorKind::bad_file, "{}: tensor {} has type {}; use a model that is stored as BF16, F16 or F32", stored.file,
         name, type);
  }
  return {.format = type == "F32"   ? WeightFormat::f32
                    : type == "F16" ? WeightFormat::f16
                                    : WeightFormat::bf16,
          .data = stored.tensor.bytes.data(),
          .row_stride = static_cast<std::size_t>(shape.back()),
          .count = static_cast<int>(shape.front())};
}

std::vector<float> Recorder::floats(const std::string& name, const Shape& shape) const {
  const WeightFormat format = float_rows(name, shape).format;
  const std::span<const std::byte> bytes = find(name)->bytes;
  std::vector<float> values(bytes.size() / float_bytes(format));
  if (format == WeightFormat::f32) {
    std::memcpy(values.data(), bytes.data(), bytes.size());
    return values;
  }
  std::vector<std::uint16_t> halves(values.size());
  std::memcpy(halves.data(), bytes.data(), bytes.size());
  std::ranges::transform(halves, values.begin(), format == WeightFormat::f16 ? from_f16 : from_bf16);
  return values;
}

MatrixId Recorder::matrix(std::vector<StoredRows> parts, int columns, std::vector<float> bias, Precision precision) {
  WeightFormat format = parts.front().format;
  if (std::ranges::count(parts, format, &StoredRows::format) != std::ssize(parts)) format = WeightFormat::f32;
  if (is_float(format) && options_.quantize && precision != Precision::as_stored) {
    format = precision == Precision::at_least_8_bits ? WeightFormat::q8_0 : *options_.quantize;
  }
  if (precision == Precision::any) {
    for (const StoredRows& part : parts) weights_by_format_[format] += std::int64_t{part.count} * columns;
  }
  const MatrixId id = backend_.add_matrix(
      {std::move(parts), columns, is_float(format) ? std::nullopt : std::optional(format), std::move(bias)});
  files_.drop_resident();
  return id;
}

MatrixId Recorder::linear(const std::vector<Linear>& layers, int columns, Precision precision) {
  std::vector<StoredRows> parts;
  std::vector<float> bias;
  for (const Linear& layer : layers) {
    parts.push_back(float_rows(layer.name + ".weight", {layer.rows, columns}));
    const std::vector<float> own =
        layer.bias ? floats(layer.name + ".bias", {layer.rows}) : std::vector<float>(layer.rows);
    bias.insert(bias.end(), own.begin(), own.end());
  }
  if (std::ranges::none_of(layers, &Linear::bias)) bias.clear();
  return matrix(std::move(parts), columns, std::move(bias), precision);
}

BufferId Recorder::buffer(const std::string& name, int width, Buffer::Rows rows) {
  std::vector<Buffer>& buffers = loaded_.program.buffers;
  const auto [found, added] = buffers_.try_emplace({name, width}, static_cast<int>(buffers.size()));
  if (added) buffers.push_back({width, rows});
  return found->second;
}

int Recorder::rotary_table(const RotaryTable& table) {
  std::vector<RotaryTable>& tables = loaded_.rotary_tables;
  const auto index = std::ranges::find(tables, table) - tables.begin();
  if (index == std::ssize(tables)) tables.push_back(table);
  return static_cast<int>(index);
}

LoadedModel Recorder::finish(BufferId logits) && {
  loaded_.program.logits = logits;
  loaded_.format =
      std::ranges::max_element(weights_by_format_, {}, [](const auto& count) { return count.second; })->first;
  return std::move(loaded_);
}

}  // namespace quire
