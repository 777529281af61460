#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace quire::tiers {

inline constexpr std::size_t kMostAddressBytes = 4096;

struct Address {
  std::string host;  ///< Without the brackets of an IPv6 address.
  int port = 0;

  std::string text() const;
  bool operator==(const Address&) const = default;
};

struct StoreAddress : Address {
  std::string user;
  std::string password;
  int database = 0;
};

/// Both throw Error(bad_setting), which quotes no password.

/// redis://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE], or the same with valkey://
StoreAddress parse_store_address(std::string_view text);

/// HOST:PORT or http://HOST[:PORT]
Address parse_peer_address(std::string_view text);

}  // namespace quire::tiers
