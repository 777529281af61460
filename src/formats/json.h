#pragma once

#include <cstddef>
#include <filesystem>
#include <string_view>

#include <nlohmann/json_fwd.hpp>

#include "base/error.h"

namespace quire {

/// Objects keep their keys in order, which matters to chat templates.
using Json = nlohmann::ordered_json;

struct JsonLimits {
  std::size_t max_bytes = std::size_t{64} << 20;
  int max_depth = 128;
  std::size_t max_values = std::size_t{4} << 20;
};

/// Parses in time linear in the text, skipping a BOM. Throws Error(`kind`), whose message starts with `source`.
Json parse_json(std::string_view text, std::string_view source, ErrorKind kind, const JsonLimits& limits = {});

/// Throws Error(bad_file), naming the file.
Json read_json_file(const std::filesystem::path& path, const JsonLimits& limits = {});

/// Null unless `object` is an object with that member.
const Json* member_of(const Json* object, std::string_view key);

/// Empty unless `value` is a string.
std::string_view string_of(const Json* value);

}  // namespace quire
