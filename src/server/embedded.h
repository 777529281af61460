#pragma once

#include <optional>
#include <string_view>

namespace quire {

/// A file of src/server/page, by its name, or openapi.json.
std::optional<std::string_view> embedded_file(std::string_view name);

}  // namespace quire
