#pragma once

#include "formats/weight_files.h"
#include "models/tensor_source.h"

namespace quire {

/// The tensors of a folder that `transformers` or MLX wrote. `files` must outlive it.
class SafetensorsSource final : public TensorSource {
 public:
  explicit SafetensorsSource(const WeightFiles& files) : files_(files) {}

  std::vector<std::string> names() const override;
  bool contains(const std::string& name) const override { return files_.tensors().contains(name); }
  FileTensor get(const std::string& name, const StoredTensor& expected) const override;
  Conventions conventions() const override;
  MappedFiles files() const override { return files_.files(); }
  void drop_resident() const override { files_.drop_resident(); }

 private:
  const WeightFiles& files_;
};

}  // namespace quire
