#include "chat/media/address.h"

#include <curl/curl.h>

#include "base/error.h"
#include "base/strings.h"

namespace quire::media {
namespace {

/// Empty if the URL has no such part.
std::string part_of(CURLU* url, CURLUPart part, unsigned flags = 0) {
  char* text = nullptr;
  if (curl_url_get(url, part, &text, flags) != CURLUE_OK) return "";
  return std::unique_ptr<char, void (*)(void*)>(text, curl_free).get();
}

}  // namespace

Address::Address(std::string_view url) : Address(curl_url(), url) {}

Address::Address(CURLU* base, std::string_view url) : parsed_(base, curl_url_cleanup) {
  if (base == nullptr) fail(ErrorKind::io, "libcurl cannot start");
  if (url.find('\0') != std::string_view::npos) fail(ErrorKind::bad_request, "the URL holds a null character");

  CURLUcode code = CURLUE_MALFORMED_INPUT;
  if (url.size() <= kMaxBytes) {
    // The second flag encodes the spaces that the first admits, and bytes beyond ASCII, in the path and the query.
    const unsigned flags = CURLU_ALLOW_SPACE | CURLU_URLENCODE | CURLU_DISALLOW_USER;
    code = curl_url_set(base, CURLUPART_URL, std::string(url).c_str(), flags);
  }
  if (code == CURLUE_USER_NOT_ALLOWED) fail(ErrorKind::bad_request, "the URL may not hold a user name or a password");
  const std::string scheme = part_of(base, CURLUPART_SCHEME);
  if (code != CURLUE_OK || (scheme != "http" && scheme != "https")) {
    fail(ErrorKind::bad_request,
         "the URL must be a valid http or https URL of at most {} bytes, or have the form data:image/png;base64,DATA; "
         "local files are never read",
         kMaxBytes);
  }
  // A zone would choose another link, and so another machine, under the same host.
  if (!part_of(base, CURLUPART_ZONEID).empty()) fail(ErrorKind::bad_request, "the URL may not name an IPv6 zone");
}

Address Address::follow(std::string_view location) const {
  return {curl_url_dup(parsed()), location};
}

std::string Address::host() const {
  return lower_case(part_of(parsed(), CURLUPART_HOST));
}

int Address::port() const {
  return std::stoi(part_of(parsed(), CURLUPART_PORT, CURLU_DEFAULT_PORT));
}

}  // namespace quire::media
