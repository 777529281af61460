#pragma once

#include <cstddef>
#include <map>
#include <span>
#include <string>
#include <string_view>

#include "spec/tensor.h"

namespace quire {

inline constexpr std::string_view kSafetensorsFile = "model.safetensors";
inline constexpr std::string_view kSafetensorsIndexFile = "model.safetensors.index.json";

/// The tensors of a whole safetensors file, by name. They point into `file`, and cover its data without gap or overlap.
/// The header is held to the default JsonLimits, and a tensor to 8 dimensions. Throws Error(bad_file), whose message
/// starts with `source`.
std::map<std::string, StoredTensor> parse_safetensors(std::span<const std::byte> file, std::string_view source);

/// The same for the start of a file, which may end after its header. The tensors have types and shapes, but no bytes.
std::map<std::string, StoredTensor> parse_safetensors_header(std::span<const std::byte> start, std::string_view source);

/// From an index's text, the name of the shard that holds each tensor. Every such name is a relative path that stays
/// inside the index's folder. Throws Error(bad_file), whose message starts with `source`.
std::map<std::string, std::string> parse_safetensors_index(std::string_view text, std::string_view source);

}  // namespace quire
