#pragma once

#include <filesystem>
#include <optional>

// Quire's own folders in the user's home, as the XDG Base Directory Specification places them. They may not exist.
// Each is nothing if the environment names no home.

namespace quire {

/// For what may be deleted at any time.
std::optional<std::filesystem::path> user_cache_folder();

/// For what must outlast a restart.
std::optional<std::filesystem::path> user_state_folder();

}  // namespace quire
