#include "formats/hub/http.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <exception>

#include <curl/curl.h>

#include "base/clock.h"
#include "base/strings.h"

namespace quire::hub {
namespace {

/// What libcurl's callbacks share. No exception may pass through libcurl, so one is kept until it returns.
struct Transfer {
  const HttpClient& client;
  const HttpRequest& request;
  Duration last_heard = system_clock().elapsed();
  bool body_refused = false;
  std::exception_ptr thrown;
};

std::size_t receive(char* bytes, std::size_t /*one*/, std::size_t count, void* context) {
  auto& transfer = *static_cast<Transfer*>(context);
  const int status = transfer.client.status();
  transfer.body_refused = status != 200 && status != 206;
  if (transfer.body_refused) return CURL_WRITEFUNC_ERROR;
  try {
    transfer.request.on_body({bytes, count});
  } catch (...) {
    transfer.thrown = std::current_exception();
    return CURL_WRITEFUNC_ERROR;
  }
  transfer.last_heard = system_clock().elapsed();
  return count;
}

int is_stalled(void* context, curl_off_t /*to_receive*/, curl_off_t /*received*/, curl_off_t /*to_send*/,
               curl_off_t /*sent*/) {
  const auto& transfer = *static_cast<const Transfer*>(context);
  return system_clock().elapsed() - transfer.last_heard > transfer.request.timeout ? 1 : 0;
}

[[noreturn]] void fail_to_transfer(CURLcode code, std::string_view detail, const HttpRequest& request) {
  const std::string reason(detail.empty() ? curl_easy_strerror(code) : detail);
  switch (code) {
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE:
      fail(ErrorKind::io, "{}; set SSL_CERT_FILE to a bundle of the authorities that you trust", reason);
    case CURLE_UNSUPPORTED_PROTOCOL:
    case CURLE_URL_MALFORMAT:
      throw Error(ErrorKind::io, reason);
    case CURLE_ABORTED_BY_CALLBACK:
      throw TransientError(fmt::format("no answer for {:g} s", to_seconds(request.timeout)));
    default:
      throw TransientError(reason);
  }
}

std::string origin_of(const std::string& url) {
  return url.substr(0, url.find('/', url.find("://") + 3)) + '/';
}

/// RateLimit is a list of quotas such as `"api";r=0;t=55`: so many requests remain, for so many seconds.
std::optional<std::chrono::seconds> time_until_reset(std::string_view quotas) {
  std::optional<std::chrono::seconds> longest;
  while (!quotas.empty()) {
    std::string quota(take_field(quotas, ','));
    std::erase(quota, ' ');
    const auto number = [&](std::string_view key) {
      const std::size_t at = quota.find(key);
      int value = -1;
      if (at != std::string::npos) std::from_chars(quota.data() + at + key.size(), quota.data() + quota.size(), value);
      return value;
    };
    if (number(";r=") <= 0 && number(";t=") >= 0) {
      longest = std::max(longest, std::optional(std::chrono::seconds(number(";t="))));
    }
  }
  return longest;
}

}  // namespace

HttpClient::HttpClient(const Settings& settings)
    : curl_(curl_easy_init(), curl_easy_cleanup), origin_(origin_of(settings.endpoint)), token_(settings.token) {
  CURL* curl = curl_.get();
  if (curl == nullptr) fail(ErrorKind::io, "libcurl cannot start");
  curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "quire");
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_QUICK_EXIT, 1L);  // A timeout does not wait for a stuck name lookup.
  curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 512L * 1024);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, receive);
  curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, is_stalled);
  if (!settings.ca_file.empty()) curl_easy_setopt(curl, CURLOPT_CAINFO, settings.ca_file.c_str());
  if (!settings.ca_folder.empty()) curl_easy_setopt(curl, CURLOPT_CAPATH, settings.ca_folder.c_str());
}

void HttpClient::send(const HttpRequest& request) {
  std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers(curl_slist_append(nullptr, "Accept-Encoding: identity"),
                                                             curl_slist_free_all);
  if (request.first_byte > 0 || request.last_byte) {
    const std::string last = request.last_byte ? std::to_string(*request.last_byte) : "";
    curl_slist_append(headers.get(), fmt::format("Range: bytes={}-{}", request.first_byte, last).c_str());
  }
  if (!token_.empty() && request.url.starts_with(origin_)) {
    curl_slist_append(headers.get(), fmt::format("Authorization: Bearer {}", token_).c_str());
  }

  CURL* curl = curl_.get();
  Transfer transfer{*this, request};
  std::array<char, CURL_ERROR_SIZE> detail{};
  curl_easy_setopt(curl, CURLOPT_URL, request.url.c_str());
  curl_easy_setopt(curl, request.on_body ? CURLOPT_HTTPGET : CURLOPT_NOBODY, 1L);
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers.get());
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_XFERINFODATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, detail.data());
  const CURLcode code = curl_easy_perform(curl);
  // The handle outlives these locals, and may use its callbacks as it closes a connection.
  curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 1L);
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, nullptr);

  if (transfer.thrown) std::rethrow_exception(transfer.thrown);
  if (code != CURLE_OK && !transfer.body_refused) fail_to_transfer(code, detail.data(), request);
}

int HttpClient::status() const {
  long code = 0;
  curl_easy_getinfo(curl_.get(), CURLINFO_RESPONSE_CODE, &code);
  return static_cast<int>(code);
}

std::string HttpClient::header(const char* name) const {
  curl_header* found = nullptr;
  return curl_easy_header(curl_.get(), name, 0, CURLH_HEADER, -1, &found) == CURLHE_OK ? found->value : "";
}

std::optional<std::chrono::seconds> HttpClient::requested_delay() const {
  std::optional<std::chrono::seconds> delay = status() == 429 ? time_until_reset(header("ratelimit")) : std::nullopt;
  if (!header("retry-after").empty()) {
    curl_off_t seconds = 0;
    curl_easy_getinfo(curl_.get(), CURLINFO_RETRY_AFTER, &seconds);
    delay = std::max(delay, std::optional(std::chrono::seconds(seconds)));
  }
  return delay;
}

bool HttpClient::withdraw_token(std::string_view url) {
  if (token_.empty() || !url.starts_with(origin_)) return false;
  token_.clear();
  return true;
}

std::string HttpClient::redirect_url() const {
  // libcurl resolves the location itself only if the reply's body was read to its end.
  const std::string location = header("location");
  if (status() / 100 != 3 || location.empty()) return "";
  char* base = nullptr;
  curl_easy_getinfo(curl_.get(), CURLINFO_EFFECTIVE_URL, &base);
  const std::unique_ptr<CURLU, void (*)(CURLU*)> url(curl_url(), curl_url_cleanup);
  char* text = nullptr;
  if (curl_url_set(url.get(), CURLUPART_URL, base, 0) != CURLUE_OK ||
      curl_url_set(url.get(), CURLUPART_URL, location.c_str(), CURLU_ALLOW_SPACE) != CURLUE_OK ||
      curl_url_get(url.get(), CURLUPART_URL, &text, 0) != CURLUE_OK) {
    fail(ErrorKind::io, "a redirect leads to no valid address");
  }
  return std::unique_ptr<char, void (*)(void*)>(text, curl_free).get();
}

}  // namespace quire::hub
