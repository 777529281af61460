#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "models/tensor_source.h"
#include "spec/weight_format.h"

namespace quire {

/// The type of a tensor in this format: "BF16", "Q4_K".
std::string tensor_type_of(WeightFormat format);

/// The format of a type that needs no other tensor.
std::optional<WeightFormat> whole_format(std::string_view type);

/// A tensor that can say what is wrong with it. Dimensions of 1 do not count in a shape. Failures are Error(bad_file),
/// naming the tensor and its file.
struct NamedTensor : StoredTensor {
  using Shape = std::vector<std::int64_t>;

  std::string name;
  std::string file;

  std::int64_t elements() const;
  bool has_shape(const Shape& wanted) const;
  void check_shape(const Shape& wanted) const;
  void check_type(std::string_view wanted) const;

  /// It must be one of the float formats.
  WeightFormat float_format() const;

  /// Throws "<file>: tensor <name> <reason>".
  [[noreturn]] void reject(std::string_view reason) const;

  /// The same, with the advice for a tensor that does not go with its config.
  [[noreturn]] void reject_as_foreign(std::string_view reason) const;
};

/// Gives out a source's tensors, and notes which.
class TensorReader {
 public:
  explicit TensorReader(const TensorSource& source) : source_(source) {}

  bool has(const std::string& name) const { return source_.contains(name); }

  /// As `TensorSource::get`.
  NamedTensor get(const std::string& name, const StoredTensor& expected);

  bool was_read(const std::string& name) const { return read_.contains(name); }

 private:
  const TensorSource& source_;
  std::set<std::string> read_;
};

}  // namespace quire
