#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace quire::http {

using Headers = std::vector<std::pair<std::string, std::string>>;

/// A request without its body.
struct RequestHead {
  std::string method;
  std::string path;  ///< Without the query, and not percent-decoded.
  Headers headers;   ///< Their names are in lower case.
  std::string query;

  /// The first header called `name`, which must be in lower case.
  std::optional<std::string_view> header(std::string_view name) const;
};

/// A whole response, or one part of a streamed one. Only the first part's status and headers count.
struct Response {
  int status = 200;
  std::string content_type = "application/json";
  Headers headers;
  std::string body;
  bool continues = false;  ///< More parts follow.
};

/// How a response's body is delimited, and whether the connection outlives it.
struct Framing {
  bool chunked = false;
  bool keep_alive = false;
};

/// The status line and headers, with the blank line after them.
std::string format_head(const Response& response, Framing framing);

}  // namespace quire::http
