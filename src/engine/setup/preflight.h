#pragma once

#include <filesystem>
#include <string>

#include "formats/hub.h"
#include "quire/options.h"
#include "spec/task.h"

// Finds out whether an engine would start, without the weights.

namespace quire {

/// A model that is only kept may be meant for another machine.
enum class Intent { keep, run };

/// Hooks that refuse a model before its weights download: for its architecture, quantisation, tensors or tokenizer and,
/// if it is to run, for the options or the device. They warn if its weights would stream. `options` must outlive them.
FetchHooks preflight_hooks(const EngineOptions& options, Intent intent);

struct ModelSummary {
  std::string family;
  std::string weight_format;
  Task task = Task::generate;
  bool is_text_encoder = false;
  bool sees_images = false;
  int context = 0;
  int dimensions = 0;  ///< Of an embedding.
  std::size_t weight_bytes = 0;
};

/// Of a model's folder or GGUF file. Throws Error(bad_file) unless a machine with enough memory could run it.
ModelSummary inspect_model(const std::filesystem::path& path);

}  // namespace quire
