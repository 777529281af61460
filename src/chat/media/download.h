#pragma once

#include <cstddef>
#include <stop_token>
#include <string>

#include "base/clock.h"
#include "chat/media/address.h"

namespace quire::media {

struct DownloadOptions {
  std::size_t max_bytes = 0;
  Duration timeout{};
  std::string ca_file;  ///< Empty for the system's authorities.
  std::string ca_folder;
};

struct Download {
  int status = 0;
  std::string body;      ///< Read only if the status is 200.
  std::string location;  ///< The header, if there is one.
};

/// One GET on a connection of its own, with no proxy, credentials or cookies. It follows no redirect. It asks for no
/// compression, but inflates a body that comes with gzip or deflate anyway; `max_bytes` holds before and after.
/// Throws Error(bad_request), with no field, if it fails or passes a limit, and Error(unavailable) once stopped.
Download download(const Address& address, const DownloadOptions& options, const std::stop_token& stop);

}  // namespace quire::media
