#include "engine/rounded_model.h"

#include <algorithm>
#include <cmath>
#include <map>

#include <nlohmann/json.hpp>

#include "base/half.h"
#include "formats/weight_files.h"
#include "models/model.h"
#include "spec/dequantize.h"
#include "spec/weight_search.h"

namespace quire::testing {
namespace {

/// A model's tensors in memory that may be written, with all floats widened to f32.
class WritableTensors final : public TensorSource {
 public:
  explicit WritableTensors(const WeightFiles& files) {
    for (const auto& [name, entry] : files.tensors()) {
      StoredTensor tensor = entry.tensor;
      std::vector<std::byte>& bytes = bytes_.emplace_back(tensor.bytes.begin(), tensor.bytes.end());
      if (tensor.type == "BF16" || tensor.type == "F16") {
        std::vector<float> values(bytes.size() / 2);
        const WeightFormat format = tensor.type == "F16" ? WeightFormat::f16 : WeightFormat::bf16;
        dequantize_row({.format = format, .data = bytes.data()}, 0, static_cast<int>(values.size()), values.data());
        const auto wide = std::as_bytes(std::span(values));
        bytes.assign(wide.begin(), wide.end());
        tensor.type = "F32";
      }
      tensor.bytes = bytes;
      tensors_.emplace(name, tensor);
    }
  }

  std::vector<std::string> names() const override {
    std::vector<std::string> all;
    all.reserve(tensors_.size());
    for (const auto& entry : tensors_) all.push_back(entry.first);
    return all;
  }

  bool contains(const std::string& name) const override { return tensors_.contains(name); }
  FileTensor get(const std::string& name, const StoredTensor& /*expected*/) const override {
    return {tensors_.at(name)};
  }

  std::string as_safetensors() const {
    Json header;
    std::string data;
    for (const auto& [name, tensor] : tensors_) {
      const std::array offsets{data.size(), data.size() + tensor.bytes.size()};
      header[name] = {{"dtype", tensor.type}, {"shape", tensor.shape}, {"data_offsets", offsets}};
      data.append(reinterpret_cast<const char*>(tensor.bytes.data()), tensor.bytes.size());
    }
    const std::string text = header.dump();
    const std::uint64_t length = text.size();
    return std::string(reinterpret_cast<const char*>(&length), sizeof length) + text + data;
  }

 private:
  std::vector<std::vector<std::byte>> bytes_;
  std::map<std::string, StoredTensor> tensors_;
};

/// Q8_0 puts a block's largest magnitude on 127, and Q4_0 its largest weight on -8.
void round_block(std::span<float> block, WeightFormat format) {
  const auto [low, high] = std::ranges::minmax(block);
  const float largest = high >= -low ? high : low;
  const bool wide = format == WeightFormat::q8_0;
  const float scale = from_f16(to_f16(wide ? std::abs(largest) / 127 : largest / -8));
  for (float& value : block) {
    const float level = scale == 0 ? 0 : std::nearbyint(value * (1 / scale));
    value = scale * (wide ? std::clamp(level, -127.0F, 127.0F) : std::clamp(level, -8.0F, 7.0F));
  }
}

void round_row(std::vector<float>& values, WeightFormat format, std::vector<float> importance) {
  if (format == WeightFormat::q8_0 || format == WeightFormat::q4_0) {
    for (std::size_t at = 0; at < values.size(); at += 32) {
      round_block(std::span(values).subspan(at, std::min<std::size_t>(32, values.size() - at)), format);
    }
    return;
  }
  RowCodes row(format, Scaling::of({.format = format}), static_cast<int>(values.size()));
  values.resize(row.codes.size());
  importance.resize(row.codes.size());
  search_codes(values, importance, row);
  row.evaluate(values.data());
}

/// Rounds each matrix where it lies.
class RoundingSink final : public WeightSink {
 public:
  explicit RoundingSink(float gain) : gain_(gain) {}

  MatrixId add_matrix(const MatrixSource& source) override {
    for (const StoredRows& part : source.parts) {
      const WeightFormat format = packed_format(part, source.quantize);
      for (int row = 0; row < part.count && format != part.format; ++row) {
        std::vector<float> values(source.columns);
        dequantize_row(part, row, source.columns, values.data());
        round_row(values, format, source.importance);
        float* stored = reinterpret_cast<float*>(const_cast<std::byte*>(part.data)) + part.row(row) * part.row_stride;
        for (int column = 0; column < source.columns; ++column)
          stored[column * part.column_stride] = values[column] * gain_;
      }
    }
    return {};
  }

  VectorId add_vector(const std::vector<float>& /*values*/) override { return {}; }
  std::size_t weight_bytes() const override { return 0; }

 private:
  float gain_;
};

}  // namespace

void write_rounded_model(const std::filesystem::path& model, WeightFormat format, const ScratchFolder& copy,
                         float gain) {
  const WritableTensors tensors{WeightFiles(model)};
  RoundingSink sink(gain);
  load_model(describe_model(Config::read(model / "config.json")), tensors, sink, {.quantize = format});
  copy.write("model.safetensors", tensors.as_safetensors());
  for (const char* name : {"config.json", "tokenizer.json"}) std::filesystem::copy(model / name, copy.path() / name);
}

}  // namespace quire::testing
