#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>

#include "kv_transfer/tiers/tier.h"

namespace quire::tiers {

/// A file for each record, in a private subfolder of `folder`. Any number of processes and models may share it: each
/// write first brings all of it within `size` bytes, and leaves room on its disk.
///
/// A `size` of 0 is the one that the folder was last given, or 10 GiB, and grows if the folder holds more than that.
std::unique_ptr<Tier> make_disk_tier(const std::filesystem::path& folder, std::size_t size);

/// Throws Error(bad_setting) if `folder` is a file.
void check_cache_dir(const std::filesystem::path& folder);

}  // namespace quire::tiers
