#include "chat/media/sources.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "base/error.h"
#include "base/interrupts.h"
#include "base/utf8.h"
#include "chat/media/address.h"
#include "chat/media/data_url.h"

namespace quire::media {
namespace {

bool is_redirect(int status) {
  return status == 301 || status == 302 || status == 303 || status == 307 || status == 308;
}

[[noreturn]] void fail_domain(std::string_view domain) {
  fail(ErrorKind::bad_setting,
       "--allowed-media-domains takes hosts such as example.com or example.com:8443, with no scheme, path or "
       "wildcard; got '{}'",
       domain);
}

/// Read by the parser that reads requests' URLs, so that both are spelled alike.
Address address_of_domain(std::string_view domain) {
  if (domain.find_first_of("/?#*@, ") != std::string_view::npos || domain.ends_with(':')) fail_domain(domain);
  try {
    return Address(fmt::format("http://{}/", domain));
  } catch (const Error&) {
    fail_domain(domain);
  }
}

}  // namespace

void SourceOptions::read_environment() {
  if (const char* file = std::getenv("SSL_CERT_FILE")) ca_file = file;
  if (const char* folder = std::getenv("SSL_CERT_DIR")) ca_folder = folder;
}

Sources::Sources(SourceOptions options) : options_(std::move(options)) {
  for (const std::string& domain : options_.allowed_domains) {
    const Address address = address_of_domain(domain);
    const bool has_port = domain.find(':') != std::string::npos && !domain.ends_with(']');
    allowed_.push_back({address.host(), has_port ? std::optional(address.port()) : std::nullopt});
  }
}

void Sources::require_allowed(const Address& address) const {
  const std::string host = address.host();
  const int port = address.port();
  const auto admits = [&](const Allowed& entry) { return entry.host == host && entry.port.value_or(port) == port; };
  if (std::ranges::any_of(allowed_, admits)) return;
  constexpr std::size_t kLongestName = 253;
  fail(ErrorKind::bad_request, "{}:{} is not in the server's --allowed-media-domains; send the file as a data URL",
       utf8::repair(host.substr(0, kLongestName)), port);
}

std::string Sources::load(std::string_view url, const std::stop_token& stop) const {
  if (is_data_url(url)) {
    // Percent signs are decoded into a copy first.
    const std::size_t copy = url.find('%') == std::string_view::npos ? 0 : url.size();
    check_interrupts(copy + url.size());
    return decode_data_url(url, options_.max_bytes);
  }

  Address address(url);
  require_allowed(address);
  const Duration deadline = system_clock().elapsed() + options_.timeout;
  DownloadOptions limits{.max_bytes = options_.max_bytes, .ca_file = options_.ca_file, .ca_folder = options_.ca_folder};
  for (int redirects = 0; redirects <= options_.max_redirects; ++redirects) {
    limits.timeout = deadline - system_clock().elapsed();
    Download reply = download(address, limits, stop);
    if (reply.status == 200) return std::move(reply.body);

    const std::string host = utf8::repair(address.host());
    if (!is_redirect(reply.status) || reply.location.empty()) {
      fail(ErrorKind::bad_request, "{} answered with status {}", host, reply.status);
    }
    try {
      address = address.follow(reply.location);
      require_allowed(address);
    } catch (const Error& error) {
      fail(error.kind(), "a redirect from {} is refused: {}", host, error.what());
    }
  }
  fail(ErrorKind::bad_request, "the URL passes the limit of {} redirects", options_.max_redirects);
}

}  // namespace quire::media
