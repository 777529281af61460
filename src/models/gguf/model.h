#pragma once

#include <string>
#include <vector>

#include "formats/config.h"
#include "formats/gguf/files.h"
#include "models/tensor_source.h"

// A GGUF model in the terms of the `transformers` one that llama.cpp converted it from, so that a family is written
// once. Every failure is an Error(bad_file) that names the file.

namespace quire::gguf {

class Projector;

Config read_config(const Files& files, const Projector* projector = nullptr);

/// The keys that could change a reply, and that are still unread once the config and the preprocessor have been made.
std::vector<UnreadKeys> unapplied_keys(const Files& files, const Files* projector = nullptr);

/// `files`, and the projector's, must outlive it. A tensor that has no other name keeps its own.
class Tensors final : public TensorSource {
 public:
  explicit Tensors(const Files& files, const Projector* projector = nullptr);

  /// Without those of an MTP layer, which have no part in the model's digest.
  std::vector<std::string> names() const override;
  bool contains(const std::string& name) const override { return tensors_.contains(name); }
  FileTensor get(const std::string& name, const StoredTensor& expected) const override;
  Conventions conventions() const override { return conventions_; }
  MappedFiles files() const override;
  void drop_resident() const override;

 private:
  void add(const std::string& name, FileTensor entry, std::string_view own_name);

  const Files& files_;
  const Files* projector_files_ = nullptr;
  Conventions conventions_;
  TensorsByName tensors_;
  std::vector<std::string> mtp_prefixes_;
};

}  // namespace quire::gguf
