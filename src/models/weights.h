#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "models/quantization.h"
#include "models/quantization/stored_matrix.h"
#include "models/tensor_reader.h"
#include "models/tensor_source.h"

namespace quire {

/// Some rows of a stored matrix, with their biases if it has any.
struct Projection {
  StoredRows rows;
  std::vector<float> bias;

  /// If they are of one `nn.Linear`: its name, and the number of all its rows.
  std::string module;
  int module_rows = 0;

  /// `count` of these rows: every `stride`th, from row `from`.
  Projection take(int from, int count, int stride = 1) const;

  /// For rows whose errors do more harm than others'. See `StoredRows::extra_bits`.
  Projection with_extra_bits(int bits) const;
};

/// Reads a model's tensors in whatever form they are stored, checks their types and shapes, and notes which were read.
/// Dimensions of 1 do not count in a shape. Failures are Error(bad_file), naming the tensor and its file. The rows that
/// it gives last as long as it does.
class Weights {
 public:
  using Shape = std::vector<std::int64_t>;

  struct Stack {
    int count = 1;
    int rows = 0;
    int columns = 0;
    bool bias = false;
  };

  Weights(const TensorSource& source, const Quantization& quantization)
      : source_(source),
        quantization_(quantization),
        conventions_(source.conventions()),
        files_(std::make_shared<const MappedFiles>(source.files())),
        tensors_(source),
        pages_(source) {}

  const TensorSource::Conventions& conventions() const { return conventions_; }
  Quantization::Method method() const { return quantization_.method; }
  const std::shared_ptr<const MappedFiles>& files() const { return files_; }

  /// A module has its `.weight` also if a method of quantisation has given that another name.
  bool has(const std::string& name) const;

  /// As it is stored, or nothing if there is no tensor of just this name.
  Shape shape(const std::string& name) const;

  /// The first of `prefixes` under which there is a tensor `name`. With only a config to go by, that is the first.
  std::optional<std::string> find_prefix(const std::vector<std::string>& prefixes, const std::string& name) const;

  bool equal(const std::string& name, const std::string& other) const;

  std::vector<float> floats(const std::string& name, const Shape& shape);

  /// A float tensor, as rows of its last dimension.
  StoredRows float_rows(const std::string& name, const Shape& shape);

  const std::byte* bytes(const std::string& name, const Shape& shape);

  /// An `nn.Linear`: `module`.weight with any scales, and perhaps `module`.bias.
  Projection linear(const std::string& module, int rows, int columns, bool bias = false);

  /// Matrices that one tensor holds: `module`.weight, or `module` itself.
  std::vector<Projection> stacked(const std::string& module, const Stack& stack);

  /// The same, from a tensor of floats or FP8 that is stored as [count][columns][rows].
  std::vector<Projection> stacked_transposed(const std::string& module, const Stack& stack);

  /// Marks the tensors whose names start so as not needed.
  void skip(std::string prefix) { skipped_.push_back(std::move(prefix)); }

  std::vector<std::string> unused() const;

  /// Says that the backend has copied about so many bytes, which need not stay resident.
  void note_copied(std::size_t bytes) { pages_.note_read(bytes); }

 private:
  std::vector<Projection> read_stack(const std::string& module, const Stack& stack, bool transposed);
  bool is_idle(const std::string& name) const;

  const TensorSource& source_;
  const Quantization& quantization_;
  TensorSource::Conventions conventions_;
  std::shared_ptr<const MappedFiles> files_;
  TensorReader tensors_;
  ResidentPages pages_;
  quant::ColumnOrders orders_;
  std::vector<std::string> skipped_;
};

}  // namespace quire
