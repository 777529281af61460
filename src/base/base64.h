#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace quire {

std::string to_base64(std::span<const std::byte> bytes);

/// Nothing unless `text` is base64 with its padding.
std::optional<std::string> from_base64(std::string_view text);

}  // namespace quire
