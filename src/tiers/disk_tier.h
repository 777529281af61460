#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>

#include "tiers/tier.h"

namespace quire::tiers {

/// A file for each record, in a private subfolder of `folder`. Any number of processes and models may share it: each
/// write first brings all of it within `most_bytes`. Throws Error(bad_setting) if `folder` is a file.
std::unique_ptr<Tier> make_disk_tier(const std::filesystem::path& folder, std::size_t most_bytes);

}  // namespace quire::tiers
