#include "server/origins.h"

#include <algorithm>

#include "base/strings.h"

namespace quire {
namespace {

/// "example.com:8000" of "http://example.com:8000".
std::string_view authority_of(std::string_view origin) {
  const std::size_t scheme = origin.find("://");
  return scheme == std::string_view::npos ? std::string_view() : origin.substr(scheme + 3);
}

/// Whether a Host header holds a name whose owner could point it at this server.
bool can_be_rebound(std::string_view host) {
  if (host.starts_with('[')) return false;
  const std::string_view name = host.substr(0, host.find(':'));
  const bool is_address = name.find_first_not_of("0123456789.") == std::string_view::npos;
  return !is_address && name != "localhost" && !name.ends_with(".localhost");
}

Failure forbidden(std::string_view who) {
  return {403,
          fmt::format("{} may not use this server; to allow it, name its origin in --allowed-origins", who),
          {},
          "origin_not_allowed"};
}

}  // namespace

void Origins::allow(std::string_view origin) {
  std::string clean = lower_case(origin.ends_with('/') ? origin.substr(0, origin.size() - 1) : origin);
  const std::string_view authority = authority_of(clean);
  const bool is_whole_scheme = authority == "*" && clean.find('*') + 1 == clean.size() && !clean.starts_with(':');
  if (clean != "*" && !is_whole_scheme &&
      (authority.empty() || authority.find_first_of("/*?#\" ") != std::string_view::npos)) {
    fail(ErrorKind::bad_setting,
         "--allowed-origins: '{}' is not an origin; write it as https://example.com:3000, SCHEME://* or *", origin);
  }
  // Browsers leave a scheme's own port out.
  if ((clean.starts_with("http:") && clean.ends_with(":80")) ||
      (clean.starts_with("https:") && clean.ends_with(":443"))) {
    clean.erase(clean.rfind(':'));
  }
  allowed_.push_back(std::move(clean));
}

std::optional<Failure> Origins::screen(const http::RequestHead& head, Exposure exposure) const {
  const std::string host = lower_case(head.header("host").value_or(""));
  // A key protects against rebinding by itself, since the page does not have it.
  const bool host_is_ours = exposure.has_keys || !can_be_rebound(host);

  // Browsers name the page in every request that can do more than read.
  if (const auto origin = head.header("origin")) {
    const bool own_page = host_is_ours && !host.empty() && authority_of(lower_case(*origin)) == host;
    if (own_page || allows(*origin)) return std::nullopt;
    return forbidden(fmt::format("a page of {:.200}", *origin));
  }

  const bool embedded = head.header("sec-fetch-site") == "cross-site" && head.header("sec-fetch-mode") != "navigate";
  if (embedded && !allows("*")) return forbidden("another site's page");

  // A proxy passes on a foreign Host too, so that alone refuses nobody.
  const bool browser_reads = (head.method == "GET" || head.method == "HEAD") &&
                             (head.header("referer") || head.header("user-agent").value_or("").starts_with("Mozilla/"));
  if (browser_reads && exposure.loopback_only && !host_is_ours && !allows("http://" + host) &&
      !allows("https://" + host)) {
    return forbidden(fmt::format("a page of {:.200}", host));
  }
  return std::nullopt;
}

http::Headers Origins::headers_for(const http::RequestHead& head) const {
  if (allowed_.empty()) return {};
  http::Headers headers{{"Vary", "Origin"}};
  const auto origin = head.header("origin");
  if (!origin || !allows(*origin)) return headers;

  headers.emplace_back("Access-Control-Allow-Origin", *origin);
  headers.emplace_back("Access-Control-Expose-Headers", "X-Request-Id, Retry-After");
  if (is_preflight(head)) {
    headers.emplace_back("Access-Control-Allow-Methods", "GET, POST, DELETE");
    headers.emplace_back("Access-Control-Allow-Headers",
                         head.header("access-control-request-headers").value_or("authorization, content-type"));
    headers.emplace_back("Access-Control-Allow-Private-Network", "true");
    headers.emplace_back("Access-Control-Max-Age", "600");
  }
  return headers;
}

bool Origins::is_preflight(const http::RequestHead& head) {
  return head.method == "OPTIONS" && head.header("origin") && head.header("access-control-request-method");
}

bool Origins::allows(std::string_view origin) const {
  const std::string lower = lower_case(origin);
  return std::ranges::any_of(allowed_, [&](const std::string& allowed) {
    return allowed.ends_with('*') ? lower.starts_with(std::string_view(allowed).substr(0, allowed.size() - 1))
                                  : allowed == lower;
  });
}

}  // namespace quire
