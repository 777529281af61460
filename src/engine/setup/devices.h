#pragma once

#include <memory>
#include <vector>

#include "backend/vulkan/vulkan_backend.h"
#include "quire/options.h"

namespace quire {

/// The threads must outlive it. Throws Error(bad_setting).
std::unique_ptr<Backend> make_backend(const DeviceChoice& choice, ThreadPool& threads);

/// The real GPUs that Quire could use. It does not load Vulkan on a machine that plainly has none.
std::vector<std::pair<int, VulkanDevice>> usable_gpus();

}  // namespace quire
