#include "server/http/message.h"

#include <algorithm>
#include <iterator>

#include <boost/beast/http/status.hpp>
#include <fmt/chrono.h>

#include "base/clock.h"

namespace quire::http {

std::optional<std::string_view> RequestHead::header(std::string_view name) const {
  const auto found = std::ranges::find(headers, name, &Headers::value_type::first);
  if (found == headers.end()) return std::nullopt;
  return found->second;
}

std::string format_head(const Response& response, Framing framing) {
  namespace beast = boost::beast::http;
  const std::string_view reason = beast::obsolete_reason(beast::int_to_status(response.status));
  std::string head = fmt::format("HTTP/1.1 {} {}\r\n", response.status, reason);
  const auto add = [&head](std::string_view name, const auto& value) {
    fmt::format_to(std::back_inserter(head), "{}: {}\r\n", name, value);
  };
  const std::tm now = fmt::gmtime(system_clock().unix_time());
  add("Date", fmt::format("{:%a, %d %b %Y %T} GMT", now));
  add("Connection", framing.keep_alive ? "keep-alive" : "close");
  if (response.status != 204) {
    add("Content-Type", response.content_type);
    if (framing.chunked) add("Transfer-Encoding", "chunked");
    if (!response.continues) add("Content-Length", response.body.size());
  }
  for (const auto& [name, value] : response.headers) add(name, value);
  return head + "\r\n";
}

}  // namespace quire::http
