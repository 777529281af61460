#include "kv_transfer/tiers/record.h"

#include <bit>
#include <cstring>

#include <xxhash.h>

namespace quire::tiers {
namespace {

struct Header {
  std::array<char, 8> magic{'Q', 'U', 'I', 'R', 'E', 'K', 'V', '\n'};
  std::uint32_t version = kFormatVersion;
  std::uint32_t group = 0;
  Digest digest{};
  std::uint64_t payload_bytes = 0;
  std::uint64_t checksum = 0;
};
static_assert(sizeof(Header) == kHeaderBytes && std::endian::native == std::endian::little);

Header header_for(const Key& key, std::string_view payload) {
  return {.group = key.group,
          .digest = key.digest,
          .payload_bytes = payload.size(),
          .checksum = XXH3_64bits(payload.data(), payload.size())};
}

}  // namespace

void seal_record(const Key& key, std::span<char> record) {
  const Header header = header_for(key, {record.data() + kHeaderBytes, record.size() - kHeaderBytes});
  std::memcpy(record.data(), &header, kHeaderBytes);
}

std::optional<std::string_view> open_record(const Key& key, std::size_t payload_bytes, std::string_view record) {
  if (record.size() != kHeaderBytes + payload_bytes) return std::nullopt;
  const std::string_view payload = record.substr(kHeaderBytes);
  const Header header = header_for(key, payload);
  return std::memcmp(record.data(), &header, kHeaderBytes) == 0 ? std::optional(payload) : std::nullopt;
}

}  // namespace quire::tiers
