#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "base/memory.h"
#include "spec/tensor.h"

namespace quire {

/// The tensors of a model folder: those that model.safetensors.index.json names, or else those of model.safetensors, or
/// else those of the folder's only safetensors file.
class WeightFiles {
 public:
  /// Maps the files and checks their headers. Throws Error(bad_file), naming the file and the way out.
  explicit WeightFiles(const std::filesystem::path& folder);

  /// Their bytes live as long as this object.
  const TensorsByName& tensors() const { return tensors_; }

  /// Drops what has been read so far from resident memory.
  void drop_resident() const;

 private:
  void add_shards(const std::filesystem::path& index);
  std::map<std::string, StoredTensor> open(const std::filesystem::path& file);

  std::vector<Mapping> files_;
  TensorsByName tensors_;
};

}  // namespace quire
