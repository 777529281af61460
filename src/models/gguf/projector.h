#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/config.h"
#include "formats/gguf/files.h"
#include "models/gguf/projector_types.h"

// Every failure is an Error(bad_file) that names the file.

namespace quire::gguf {

/// Whether a model is of a family that Quire shows images to, and has the token that stands for one.
bool takes_projector(const Files& model);

/// An `mmproj` file, in the terms of the `transformers` model that it and its text model were converted from.
class Projector {
 public:
  /// Throws unless its type is supported and fits the model. Both must outlive it.
  Projector(const Files& model, const Files& files);

  const Files& files() const { return headers_.files; }

  /// Whether stored records name the model with this projector. Otherwise text is cached as without it, and only an
  /// image's tokens name it.
  bool is_in_model_digest() const { return family_.type.is_in_model_digest; }

  /// Makes a text model's config into the whole model's.
  void extend(Translation& model) const;

  /// What the file does not say is as the family's published models have it.
  Config preprocessor() const;

  /// None for a tensor that the family does not have.
  std::optional<std::string> renamed(std::string_view tensor) const;

 private:
  void check_fit() const;

  ProjectorHeaders headers_;
  const VisionFamily& family_;
  int layers_;
  std::vector<int> deepstack_;
  bool mlp_is_swapped_;
};

}  // namespace quire::gguf
