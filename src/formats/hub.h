#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "formats/config.h"
#include "formats/gguf/files.h"

namespace quire {

struct DownloadProgress {
  std::string_view file;
  std::uint64_t done_bytes = 0;
  std::uint64_t total_bytes = 0;  ///< 0 while unknown.
};

/// Those of a GGUF model on the hub, and of the projector that would download with it.
struct GgufHeaders {
  gguf::Files model;
  std::optional<gguf::Files> projector;
};

/// Those of a model's safetensors files, and the folder that holds all its other files.
struct SafetensorsHeaders {
  std::filesystem::path folder;
  TensorsByName tensors;  ///< They have no bytes.
};

/// The least that describes a model: a config file, a model's folder or GGUF file, or headers.
using Outline = std::variant<std::filesystem::path, GgufHeaders, SafetensorsHeaders>;

/// Each check throws to refuse the model.
struct FetchHooks {
  /// The files that may say how a model is quantised, where its config.json does not.
  std::vector<std::string_view> config_companions;

  /// Sees config.json before anything else downloads, and again if it has companions.
  std::function<void(const std::filesystem::path& config)> check_config;

  /// Sees a GGUF model's headers, even if it is downloaded already.
  std::function<void(const gguf::Files&)> check_gguf;

  /// Sees a model just before its weights download. For safetensors that is its config.json, with all other files
  /// beside it, and then the weights' headers, unless the weights are tiny.
  std::function<void(const Outline&)> check_download;

  std::function<void(const DownloadProgress&)> on_progress;

  /// Whether a GGUF model has a use for a projector. Without this hook, none is fetched.
  std::function<bool(const gguf::Files& model)> takes_projector;

  /// Sees the projector's header before it downloads, and throws Error to go without it.
  std::function<void(const gguf::Files& model, const gguf::Files& projector)> check_projector;
};

/// Where `model` lies: in a folder of safetensors, or in a GGUF file, which may be one part of several. It is a path,
/// or else a name as `hub::Name` reads it, downloaded as needed into the standard cache. A GGUF model's projector then
/// lies beside it. Throws Error.
std::filesystem::path fetch_model(std::string_view model, const FetchHooks& hooks = {});

/// As `fetch_model`, but no weights download or need to be there, and `model` may also be a config file.
Outline fetch_outline(std::string_view model, const FetchHooks& hooks = {});

/// Is given a name for one model, and a way to fetch its outline that lasts for the call.
using VariantVisitor = std::function<void(const std::string& name, const std::function<Outline()>& outline)>;

/// Visits each model in the repository or folder that `model` names, whatever its tag: the safetensors, and then each
/// GGUF model. Offline, those are the ones in the cache.
void for_each_variant(std::string_view model, const FetchHooks& hooks, const VariantVisitor& visit);

/// The name of a model on the hub at `revision`. Throws Error(bad_setting) for a path, or a name with another.
std::string at_revision(std::string_view model, std::string_view revision);

}  // namespace quire
