#include "kv_transfer/tiers/addresses.h"

#include <charconv>
#include <memory>
#include <optional>

#include <curl/curl.h>

#include "base/error.h"

namespace quire::tiers {
namespace {

class Url {
 public:
  explicit Url(std::string_view text)
      : valid_(text.size() <= kMostAddressBytes && text.find('\0') == std::string_view::npos &&
               curl_url_set(url_.get(), CURLUPART_URL, std::string(text).c_str(), CURLU_NON_SUPPORT_SCHEME) ==
                   CURLUE_OK) {}

  bool valid() const { return valid_ && part(CURLUPART_QUERY).empty() && part(CURLUPART_FRAGMENT).empty(); }

  /// Empty if there is none.
  std::string part(CURLUPart which, unsigned flags = 0) const {
    char* text = nullptr;
    if (curl_url_get(url_.get(), which, &text, flags) != CURLUE_OK) return "";
    return std::unique_ptr<char, void (*)(void*)>(text, curl_free).get();
  }

  /// Its port is 0 if it cannot be used.
  Address address(int usual_port) const {
    std::string host = part(CURLUPART_HOST);
    if (host.starts_with('[')) host = host.substr(1, host.size() - 2);
    const std::string port = part(CURLUPART_PORT);
    return {host, host.empty() ? 0 : port.empty() ? usual_port : std::stoi(port)};
  }

 private:
  std::unique_ptr<CURLU, void (*)(CURLU*)> url_{curl_url(), curl_url_cleanup};
  bool valid_;
};

std::optional<int> read_database(std::string_view path) {
  if (path.size() <= 1) return 0;
  int number = 0;
  const auto [end, error] = std::from_chars(path.begin() + 1, path.end(), number);
  return error == std::errc() && end == path.end() && number >= 0 ? std::optional(number) : std::nullopt;
}

}  // namespace

std::string Address::text() const {
  return host.find(':') == std::string::npos ? fmt::format("{}:{}", host, port) : fmt::format("[{}]:{}", host, port);
}

StoreAddress parse_store_address(std::string_view text) {
  const Url url(text);
  const std::string scheme = url.part(CURLUPART_SCHEME);
  if (scheme == "rediss" || scheme == "valkeys") {
    fail(ErrorKind::bad_setting, "--cache-store does not speak TLS; use redis:// on a private network or in a tunnel");
  }
  const std::optional<int> database = read_database(url.part(CURLUPART_PATH));
  const Address address = url.address(6379);
  if (!url.valid() || (scheme != "redis" && scheme != "valkey") || address.port == 0 || !database) {
    fail(ErrorKind::bad_setting,
         "--cache-store must be redis://HOST:PORT, or in full redis://USER:PASSWORD@HOST:PORT/DATABASE with the "
         "password percent-encoded");
  }
  StoreAddress store{address, url.part(CURLUPART_USER, CURLU_URLDECODE), url.part(CURLUPART_PASSWORD, CURLU_URLDECODE),
                     *database};
  // As redis-cli reads it, a lone word before the @ is the password.
  if (text.substr(0, text.find('@')).rfind(':') == scheme.size()) std::swap(store.user, store.password);
  return store;
}

Address parse_peer_address(std::string_view text) {
  const bool is_url = text.find("://") != std::string_view::npos;
  const Url url(is_url ? std::string(text) : fmt::format("http://{}", text));
  const Address address = url.address(is_url ? 80 : 0);
  if (!url.valid() || url.part(CURLUPART_SCHEME) != "http" || url.part(CURLUPART_PATH).size() > 1 ||
      text.find('@') != std::string_view::npos || address.port == 0) {
    fail(ErrorKind::bad_setting, "--peer must be a worker's HOST:PORT, such as 10.0.0.2:8000");
  }
  return address;
}

}  // namespace quire::tiers
