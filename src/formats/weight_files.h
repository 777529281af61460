#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "base/mapped_file.h"
#include "spec/tensor.h"

namespace quire {

/// Without an index that can be followed, the files among `names` that hold all the weights: model.safetensors, a
/// complete set of shards, or the only safetensors file. Empty if there is no telling. Adapters and Mistral's
/// `consolidated` files, whose tensors have other names, do not count.
std::vector<std::string> unindexed_weight_files(const std::vector<std::string>& names);

/// The tensors of a model folder: those that model.safetensors.index.json names, or else those of its
/// `unindexed_weight_files`. These also overrule an index that names a missing shard, as converters often leave behind.
class WeightFiles {
 public:
  /// Maps the files and checks their headers. Throws Error(bad_file), naming the file and the way out.
  explicit WeightFiles(const std::filesystem::path& folder);

  /// Tensors that have no bytes, as `parse_safetensors_header` gives them.
  explicit WeightFiles(TensorsByName headers) : tensors_(std::move(headers)) {}

  /// Their bytes live as long as this object.
  const TensorsByName& tensors() const { return tensors_; }
  const MappedFiles& files() const { return files_; }

  /// Drops what has been read so far from resident memory.
  void drop_resident() const;

 private:
  void add_shards(const std::filesystem::path& folder, const std::map<std::string, std::string>& shard_of_tensor);
  void add_whole(const std::filesystem::path& file);
  std::map<std::string, StoredTensor> open(const std::filesystem::path& file);

  MappedFiles files_;
  TensorsByName tensors_;
};

}  // namespace quire
