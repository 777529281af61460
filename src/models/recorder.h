#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "models/model.h"

namespace quire {

/// What a family records its forward pass with. It checks each tensor against the expected shape, hands it to the
/// backend, and collects the operations. Failures are Error(bad_file), naming the tensor and its file.
class Recorder {
 public:
  using Shape = std::vector<std::int64_t>;

  /// One `nn.Linear` of a checkpoint: `name`.weight, and perhaps `name`.bias.
  struct Linear {
    std::string name;
    int rows = 0;
    bool bias = false;
  };

  /// How far `--quantize` may take a matrix.
  enum class Precision { any, at_least_8_bits, as_stored };

  Recorder(const WeightFiles& files, Backend& backend, const LoadOptions& options)
      : files_(files), backend_(backend), options_(options) {}

  bool bounded() const { return options_.bound.limited(); }

  /// The stored tensor, or null.
  const StoredTensor* find(const std::string& name) const;

  const StoredTensor& tensor(const std::string& name, const Shape& shape, std::string_view type) const;

  /// A float tensor, as rows of its last dimension.
  StoredRows float_rows(const std::string& name, const Shape& shape) const;
  std::vector<float> floats(const std::string& name, const Shape& shape) const;

  MatrixId matrix(std::vector<StoredRows> parts, int columns, std::vector<float> bias, Precision precision);

  /// Some linear layers of one input, fused into one matrix.
  MatrixId linear(const std::vector<Linear>& layers, int columns, Precision precision = Precision::any);

  VectorId vector(const std::vector<float>& values) { return backend_.add_vector(values); }

  /// The buffer of this name and shape, which all layers share.
  BufferId buffer(const std::string& name, int width, Buffer::Rows rows = Buffer::Rows::tokens);
  View whole(BufferId buffer) const { return {buffer, 0, loaded_.program.buffers[buffer.value()].width}; }

  int rotary_table(const RotaryTable& table);

  void add(Operation operation) { loaded_.program.operations.push_back(std::move(operation)); }

  LoadedModel finish(BufferId logits) &&;

 private:
  const WeightFiles::Entry& entry(const std::string& name, const Shape& shape) const;

  const WeightFiles& files_;
  Backend& backend_;
  LoadOptions options_;
  LoadedModel loaded_;
  std::map<std::pair<std::string, int>, BufferId> buffers_;
  std::map<WeightFormat, std::int64_t> weights_by_format_;
};

}  // namespace quire
