#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string_view>

#include "kv_transfer/tiers/keys.h"

// A record is what every tier stores or sends under a key: a header, and then a page or a state.
// docs/internals/kv-transfer.md has the format.

namespace quire::tiers {

inline constexpr std::uint32_t kFormatVersion = 1;
inline constexpr std::size_t kHeaderBytes = 64;

/// Fills in the header of a record whose payload is in place.
void seal_record(const Key& key, std::span<char> record);

/// The payload, if this is a whole and undamaged record of `key` that has `payload_bytes` of it.
std::optional<std::string_view> open_record(const Key& key, std::size_t payload_bytes, std::string_view record);

}  // namespace quire::tiers
