#pragma once

#include <chrono>
#include <filesystem>
#include <string>

namespace quire::hub {

/// How to reach the hub and where to keep its files, by the variables and defaults of huggingface_hub.
struct Settings {
  std::string endpoint;  ///< Without a final slash.
  std::filesystem::path cache;
  std::string token;  ///< Empty for none.
  bool offline = false;
  std::string ca_file;  ///< Empty for the system's.
  std::string ca_folder;
  std::chrono::milliseconds lookup_timeout{};    ///< The longest silence while asking about a file.
  std::chrono::milliseconds download_timeout{};  ///< The longest silence while receiving one.

  /// Throws Error(bad_setting), naming the variable.
  static Settings from_environment();
};

}  // namespace quire::hub
