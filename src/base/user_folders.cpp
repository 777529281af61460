#include "base/user_folders.h"

#include <cstdlib>

namespace quire {
namespace {

std::optional<std::filesystem::path> user_folder(const char* variable, const char* below_home) {
  for (const auto& [name, below] : {std::pair(variable, ""), std::pair("HOME", below_home)}) {
    const char* folder = std::getenv(name);
    if (folder != nullptr && *folder == '/') return std::filesystem::path(folder) / below / "quire";
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::filesystem::path> user_cache_folder() {
  return user_folder("XDG_CACHE_HOME", ".cache");
}

std::optional<std::filesystem::path> user_state_folder() {
  return user_folder("XDG_STATE_HOME", ".local/state");
}

}  // namespace quire
