#pragma once

#include <cstddef>
#include <filesystem>

namespace quire {

/// The cores that this process may really use: physical cores within its affinity mask, capped by any cgroup quota.
/// `root` is where /proc and /sys are found.
int usable_cores(const std::filesystem::path& root = "/");

/// The bytes that this process can still take: the machine's available memory, capped by any cgroup limit.
std::size_t available_memory(const std::filesystem::path& root = "/");

}  // namespace quire
