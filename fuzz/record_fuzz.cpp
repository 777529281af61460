// A stored record opens only if it is the very one that was sealed, and any text is a usable address or a clear error.

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "base/error.h"
#include "kv_transfer/tiers/addresses.h"
#include "kv_transfer/tiers/record.h"

namespace {

void try_address(const auto& parse, std::string_view text) {
  try {
    const auto address = parse(text);
    quire::check(!address.host.empty() && address.port > 0 && address.port < 65536, "an address cannot be used");
  } catch (const quire::Error& error) {
    quire::check(error.kind() == quire::ErrorKind::bad_setting, "a bad address is not a bad setting");
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace quire::tiers;
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  for (const char* start : {"", "redis://"}) try_address(parse_store_address, start + std::string(input));
  try_address(parse_peer_address, input);

  if (size < kHeaderBytes) return 0;
  std::string sealed(input);
  seal_record({}, sealed);
  const std::size_t payload_bytes = size - kHeaderBytes;
  quire::check(open_record({}, payload_bytes, sealed) == input.substr(kHeaderBytes), "a sealed record does not open");
  quire::check(open_record({}, payload_bytes, input).has_value() == (sealed == input), "a changed record opens");
  return 0;
}
