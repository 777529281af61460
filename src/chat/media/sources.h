#pragma once

#include <chrono>
#include <cstddef>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "base/clock.h"
#include "chat/media/download.h"

namespace quire::media {

struct SourceOptions {
  /// Each is a host, for any port, or `host:port`. Subdomains are not included. With none, nothing is downloaded.
  std::vector<std::string> allowed_domains;

  std::size_t max_bytes = std::size_t{64} << 20;  ///< Of one file, however it comes.
  Duration timeout = std::chrono::seconds(20);    ///< For one download, with its redirects.
  int max_redirects = 5;

  std::string ca_file;  ///< With both empty, the system's authorities are trusted.
  std::string ca_folder;

  /// Takes those two from SSL_CERT_FILE and SSL_CERT_DIR.
  void read_environment();
};

/// Turns the URLs in requests into files' bytes. Safe to use from several threads.
class Sources {
 public:
  /// Throws Error(bad_setting) for an allowed domain that is not a host.
  explicit Sources(SourceOptions options);

  /// Decodes a `data:` URL, or downloads an `http` or `https` one, which blocks. Nothing else is ever read. Throws
  /// Error(bad_request), with no field, or Error(unavailable) if `stop` ends a download.
  std::string load(std::string_view url, const std::stop_token& stop = {}) const;

 private:
  struct Allowed {
    std::string host;
    std::optional<int> port;
  };

  void require_allowed(const Address& address) const;

  SourceOptions options_;
  std::vector<Allowed> allowed_;
};

}  // namespace quire::media
