#pragma once

#include "backend/vulkan/device.h"
#include "backend/vulkan/pipelines.h"

namespace quire::vulkan {

/// What the backends that follow one another on a GPU share.
struct Context {
  explicit Context(const VulkanOptions& options) : device(options), pipelines(device) {}

  Device device;
  Pipelines pipelines;
};

}  // namespace quire::vulkan
