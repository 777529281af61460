#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string_view>

#include "formats/config.h"

namespace quire {

struct DownloadProgress {
  std::string_view file;
  std::uint64_t done_bytes = 0;
  std::uint64_t total_bytes = 0;  ///< 0 while unknown.
};

struct FetchHooks {
  /// Sees config.json before any weights download, and throws to refuse the model.
  std::function<void(const Config&)> check_config;
  std::function<void(const DownloadProgress&)> on_progress;
};

/// The folder that holds `model`: the folder of that name, or else a snapshot of the Hugging Face repository
/// `owner/name` in the standard cache, downloaded as needed. Throws Error.
std::filesystem::path fetch_model(std::string_view model, const FetchHooks& hooks = {});

}  // namespace quire
