#pragma once

#include <chrono>
#include <cstddef>

#include "base/clock.h"

namespace quire::http {

inline constexpr std::size_t kMaxHeaderBytes = std::size_t{64} << 10;
inline constexpr std::size_t kMaxHeaders = 256;

/// A request that arrives more slowly than this falls behind, and is dropped once it is `receive_timeout` behind.
inline constexpr std::size_t kMinReceiveBytesPerSecond = 4096;

/// Each is named for its flag.
struct Limits {
  std::size_t max_body_size = std::size_t{128} << 20;
  std::size_t max_reply_size = std::size_t{256} << 20;  ///< Of a reply that is not streamed.
  std::size_t max_buffered = std::size_t{1} << 30;      ///< All that open requests hold, together.
  int max_connections = 4096;

  Duration receive_timeout = std::chrono::seconds(30);
  Duration send_timeout = std::chrono::seconds(60);   ///< For a client that takes none of its reply.
  Duration idle_timeout = std::chrono::seconds(120);  ///< Between the requests of a connection.
  Duration heartbeat = std::chrono::seconds(5);       ///< The longest silence in a stream.
};

}  // namespace quire::http
