#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "base/mapped_file.h"
#include "formats/gguf/header.h"
#include "spec/tensor.h"

namespace quire::gguf {

/// A model in one GGUF file, or in all the parts of a split one.
class Files {
 public:
  /// With only the headers, a file may end after its own, and no tensor has bytes.
  enum class Extent { whole, headers };

  /// Gives the start of the part of that name, or throws.
  using Open = std::function<Mapping(const std::string& name)>;

  /// `file` may be any of the parts. Throws Error(bad_file), naming the part at fault and the way out. Without
  /// `open`, the parts are on the disk.
  explicit Files(const std::filesystem::path& file, Extent extent = Extent::whole, const Open& open = {});

  /// Those of the first part, which alone describes the model.
  const Metadata& metadata() const { return metadata_.front(); }

  /// By GGUF's names. Their bytes live as long as this object.
  const TensorsByName& tensors() const { return tensors_; }
  const MappedFiles& files() const { return files_; }

  /// Drops what has been read so far from resident memory.
  void drop_resident() const;

 private:
  void add_tensors(const Header& header, const Mapping& content);

  Extent extent_;
  MappedFiles files_;
  std::vector<Mapping> opened_;  ///< In their place, what `Open` gave.
  std::vector<Metadata> metadata_;
  TensorsByName tensors_;
};

}  // namespace quire::gguf
