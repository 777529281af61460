#pragma once

#include <filesystem>

#include "chat/chat_model.h"
#include "engine/setup/preflight.h"

namespace quire {

/// What a server tells its clients about a model, whether or not it is loaded.
struct ModelCard : ModelSummary {
  static ModelCard of(const ChatModel& model);

  /// Reads all but the weights. Throws Error(bad_file) for a model that could not be loaded.
  static ModelCard read(const std::filesystem::path& path, const TemplateOptions& chat);

  bool has_cache() const { return !is_text_encoder; }

  bool thinks = false;
  bool fills_in = false;
  std::string chat_template;  ///< Or empty.
};

}  // namespace quire
