#pragma once

#include <optional>
#include <string_view>

namespace quire {

/// A file that is built into the binary: one of page/, openapi.json, or under lib/ one of the page's libraries.
std::optional<std::string_view> embedded_file(std::string_view name);

}  // namespace quire
