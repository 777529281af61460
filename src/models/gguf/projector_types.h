#pragma once

#include <span>
#include <string>
#include <string_view>

#include "models/gguf/projector_headers.h"
#include "models/gguf/rename.h"

namespace quire::gguf {

class Translation;

/// How llama.cpp's converter treats one kind of encoder.
struct ProjectorType {
  std::string_view name;    ///< `clip.projector_type`
  std::string_view token;   ///< The spelling of the one that a chat template writes for an image.
  std::string_view last;    ///< The matrix that gives the features.
  std::string_view layers;  ///< What `transformers` puts before a layer's number.
  std::span<const Rename> in_layer;
  std::span<const Rename> others;

  /// Sets the keys that the whole model's config has beside its `text_config`.
  void (*translate)(const ProjectorHeaders&, Translation&) = nullptr;
  void (*translate_text)(Translation&) = nullptr;  ///< Sets any within it that only images need.

  /// The members of a preprocessor_config.json that size an image, as JSON text.
  std::string (*sizing)(const ProjectorHeaders&) = nullptr;

  bool last_is_transposed = false;

  /// As `Projector::is_in_model_digest`. Stored keys depend on it.
  bool is_in_model_digest = false;
};

/// A text model's architecture and a type of projector that make one of `transformers`' models.
struct VisionFamily {
  std::string_view architecture;
  std::string_view model_type;
  const ProjectorType& type;
};

std::span<const VisionFamily> vision_families();

}  // namespace quire::gguf
