#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

namespace quire {

/// Reads a size such as `4096`, `512MiB`, `1.5 GB` or `2G`, in any case. K, M, G and T, alone or with `iB`, are powers
/// of 1024; with `B` they are powers of 1000.
std::optional<std::size_t> parse_size(std::string_view text);

/// A size for people, such as `1.5 GiB`.
std::string format_size(std::size_t bytes);

}  // namespace quire
