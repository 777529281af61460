#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <optional>
#include <stop_token>

#include "base/clock.h"
#include "base/user_folders.h"

namespace quire {

/// How an engine comes by its weights' digest, which the disk, the store and peers need.
struct HashingOptions {
  /// Larger weights are hashed in the background, and their digest is remembered.
  std::size_t most_bytes_before_serving = std::size_t{512} << 20;

  /// Digests are remembered in a folder within this one.
  std::optional<std::filesystem::path> cache_folder = user_cache_folder();

  const Clock* clock = &system_clock();

  /// The background's thread calls it first, so that a test can hold that back. It must return once a stop is
  /// requested.
  std::function<void(const std::stop_token&)> before_hashing;
};

}  // namespace quire
