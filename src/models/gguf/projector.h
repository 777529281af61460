#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/index.h"
#include "formats/config.h"
#include "formats/gguf/files.h"

// Every failure is an Error(bad_file) that names the file.

namespace quire::gguf {

class Translation;
struct VisionFamily;

/// Whether a model is of a family that Quire shows images to, and has the token that stands for one.
bool takes_projector(const Files& model);

/// An `mmproj` file, in the terms of the `transformers` model that it and its text model were converted from.
class Projector {
 public:
  /// Throws unless its type is supported and fits the model. `files` must outlive it.
  Projector(const Files& model, const Files& files);

  const Files& files() const { return files_; }

  /// Makes a text model's config into the whole model's.
  void extend(Translation& model) const;

  /// What the file does not say is as the family's published models have it.
  Config preprocessor() const;

  /// None for a tensor that the family does not have.
  std::optional<std::string> renamed(std::string_view tensor) const;

 private:
  void check_fit(const Files& model) const;
  bool is_tiled() const;

  const Files& files_;
  const VisionFamily& family_;
  TokenId token_;
  int layers_;
  std::vector<int> deepstack_;  ///< The layers after which further features leave.
  bool mlp_is_swapped_;         ///< Older converters called the first matrix "down" and the second "up".
};

}  // namespace quire::gguf
