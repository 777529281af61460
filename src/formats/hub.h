#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string_view>
#include <variant>

#include "formats/config.h"
#include "formats/gguf/files.h"

namespace quire {

struct DownloadProgress {
  std::string_view file;
  std::uint64_t done_bytes = 0;
  std::uint64_t total_bytes = 0;  ///< 0 while unknown.
};

struct FetchHooks {
  /// Sees config.json before any weights download, and throws to refuse the model.
  std::function<void(const Config&)> check_config;

  /// Sees a GGUF model's headers before its tensors download, and throws to refuse it.
  std::function<void(const gguf::Files&)> check_gguf;

  std::function<void(const DownloadProgress&)> on_progress;
};

/// Where `model` lies: in a folder of safetensors, or in a GGUF file, which may be one part of several. It is a path,
/// or else the Hugging Face repository `owner/name` or `owner/name:TAG`, downloaded as needed into the standard cache.
/// Throws Error.
std::filesystem::path fetch_model(std::string_view model, const FetchHooks& hooks = {});

/// The least that describes a model: a config file, a model's folder, or a GGUF model's headers.
using Outline = std::variant<std::filesystem::path, gguf::Files>;

/// As `fetch_model`, but no weights download or need to be there, and `model` may also be a config file.
Outline fetch_outline(std::string_view model);

}  // namespace quire
