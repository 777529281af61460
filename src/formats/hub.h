#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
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

  /// Whether a GGUF model has a use for a projector. Without this hook, none is fetched.
  std::function<bool(const gguf::Files& model)> takes_projector;

  /// Sees the projector's header before it downloads, and throws Error to go without it.
  std::function<void(const gguf::Files& model, const gguf::Files& projector)> check_projector;
};

/// Where `model` lies: in a folder of safetensors, or in a GGUF file, which may be one part of several. It is a path,
/// or else the Hugging Face repository `owner/name` or `owner/name:TAG`, downloaded as needed into the standard cache.
/// A GGUF model's projector then lies beside it. Throws Error.
std::filesystem::path fetch_model(std::string_view model, const FetchHooks& hooks = {});

/// Those of a GGUF model on the hub, and of the projector that would download with it.
struct GgufHeaders {
  gguf::Files model;
  std::optional<gguf::Files> projector;
};

/// The least that describes a model: a config file, a model's folder or GGUF file, or headers.
using Outline = std::variant<std::filesystem::path, GgufHeaders>;

/// As `fetch_model`, but no weights download or need to be there, and `model` may also be a config file.
Outline fetch_outline(std::string_view model, const FetchHooks& hooks = {});

}  // namespace quire
