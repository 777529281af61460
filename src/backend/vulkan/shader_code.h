#pragma once

#include <cstdint>
#include <map>
#include <string_view>
#include <vector>

namespace quire::vulkan {

using SpirV = std::vector<std::uint32_t>;

/// What the build made of each shaders/NAME.comp.
const std::map<std::string_view, SpirV>& compiled_shaders();

/// One of those as a driver gets it, with all of its arithmetic marked NoContraction.
SpirV shader_code(std::string_view name);

}  // namespace quire::vulkan
