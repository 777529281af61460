#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/index.h"
#include "formats/gguf/files.h"

namespace quire::gguf {

/// What the headers of a projector and of its text model say. Keys are given without "clip.vision.". Every failure is
/// an Error(bad_file) that names the file.
struct ProjectorHeaders {
  const Files& model;
  const Files& files;

  template <typename Value>
  std::optional<Value> find(std::string_view key) const {
    return files.metadata().find<Value>("clip.vision." + std::string(key));
  }

  template <typename Value = double>
  Value get(std::string_view key) const {
    return files.metadata().get<Value>("clip.vision." + std::string(key));
  }

  /// Counts a key as read, where it has no bearing on this type of encoder.
  void ignore(std::string_view key) const { find<double>(key); }

  bool has_tensor(std::string_view name) const { return files.tensors().contains(name); }
  const std::vector<std::int64_t>& shape_of(std::string_view tensor) const;

  /// One of the text model's tokens, by its spelling.
  TokenId token(std::string_view spelling) const;

  /// Older converters called an MLP's first matrix "down" and its second "up".
  bool mlp_is_swapped() const;

  /// The layers after which further features leave.
  std::vector<int> deepstack_layers() const;

  [[noreturn]] void refuse_pair(std::string_view reason) const;
};

std::optional<TokenId> find_token(const Files& model, std::string_view spelling);

}  // namespace quire::gguf
