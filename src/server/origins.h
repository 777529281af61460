#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "dialects/failure.h"
#include "server/http/message.h"

namespace quire {

/// How the server can be reached, which decides how much a request's Host proves.
struct Exposure {
  bool has_keys = false;
  bool loopback_only = true;
};

/// Which web pages may use the server. Clients that are not browsers are never affected.
class Origins {
 public:
  /// `origin` is such as "https://chat.example.com", "vscode-webview://*" or "*". Throws Error(bad_setting).
  void allow(std::string_view origin);

  /// Refuses a request that another site's page made, also one whose name was rebound to this server's address.
  std::optional<Failure> screen(const http::RequestHead& head, Exposure exposure) const;

  /// The CORS headers of any response to this request.
  http::Headers headers_for(const http::RequestHead& head) const;

  static bool is_preflight(const http::RequestHead& head);

 private:
  bool allows(std::string_view origin) const;

  std::vector<std::string> allowed_;
};

}  // namespace quire
