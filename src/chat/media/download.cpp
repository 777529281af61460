#include "chat/media/download.h"

#include <algorithm>
#include <exception>
#include <memory>

#include <curl/curl.h>

#include "base/error.h"
#include "base/interrupts.h"
#include "base/utf8.h"
#include "chat/media/data_url.h"

namespace quire::media {
namespace {

constexpr std::size_t kMaxHeaderBytes = std::size_t{64} << 10;

/// One transfer, under a multi handle so that another thread can wake it.
class Transfer {
 public:
  Transfer(const Address& address, const DownloadOptions& options) : max_bytes_(options.max_bytes) {
    CURL* curl = easy_.get();
    if (curl == nullptr || multi_ == nullptr) fail(ErrorKind::io, "libcurl cannot start");
    const long milliseconds = std::chrono::ceil<std::chrono::milliseconds>(options.timeout).count();
    curl_easy_setopt(curl, CURLOPT_CURLU, address.parsed());
    curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
    curl_easy_setopt(curl, CURLOPT_PROXY, "");  // Whatever the environment says.
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "quire");
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_QUICK_EXIT, 1L);  // Nothing waits for a stuck name lookup.
    curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, std::max(milliseconds, 1L));
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, count_header);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, this);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, receive);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, this);
    if (!options.ca_file.empty()) curl_easy_setopt(curl, CURLOPT_CAINFO, options.ca_file.c_str());
    if (!options.ca_folder.empty()) curl_easy_setopt(curl, CURLOPT_CAPATH, options.ca_folder.c_str());
    if (curl_multi_add_handle(multi_.get(), curl) != CURLM_OK) fail(ErrorKind::io, "libcurl cannot start");
  }
  Transfer(const Transfer&) = delete;
  Transfer& operator=(const Transfer&) = delete;
  ~Transfer() { curl_multi_remove_handle(multi_.get(), easy_.get()); }

  CURLcode run(const std::stop_token& stop) {
    constexpr int kLongestWaitMilliseconds = 1000;
    CURLM* multi = multi_.get();
    const std::stop_callback wake(stop, [multi] { curl_multi_wakeup(multi); });
    while (!stop.stop_requested()) {
      int count = 0;
      if (curl_multi_perform(multi, &count) != CURLM_OK) fail(ErrorKind::io, "libcurl failed during a download");
      if (thrown_) std::rethrow_exception(thrown_);
      if (const CURLMsg* done = curl_multi_info_read(multi, &count))
        return body_declined_ ? CURLE_OK : done->data.result;
      curl_multi_poll(multi, nullptr, 0, kLongestWaitMilliseconds, nullptr);
    }
    fail(ErrorKind::unavailable, "the download was cancelled");
  }

  Download take_result() {
    curl_header* location = nullptr;
    const bool found = curl_easy_header(easy_.get(), "location", 0, CURLH_HEADER, -1, &location) == CURLHE_OK;
    return {.status = status(), .body = std::move(body_), .location = found ? location->value : ""};
  }

 private:
  int status() const {
    long code = 0;
    curl_easy_getinfo(easy_.get(), CURLINFO_RESPONSE_CODE, &code);
    return static_cast<int>(code);
  }

  /// No exception may pass through libcurl, so one is kept until it returns.
  template <typename Action>
  bool succeeds(const Action& action) noexcept {
    try {
      action();
    } catch (...) {
      thrown_ = std::current_exception();
    }
    return !thrown_;
  }

  void append(std::string_view bytes) {
    curl_off_t declared = 0;
    curl_easy_getinfo(easy_.get(), CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &declared);
    const std::size_t expected = std::max<std::size_t>(std::max<curl_off_t>(declared, 0), body_.size() + bytes.size());
    if (expected > max_bytes_) fail_too_large(max_bytes_);
    if (expected > body_.capacity()) {
      const std::size_t capacity = std::max(expected, 2 * body_.capacity());
      check_interrupts(capacity);
      body_.reserve(capacity);
    }
    body_ += bytes;
  }

  static std::size_t count_header(char* /*line*/, std::size_t /*one*/, std::size_t count, void* context) {
    auto& self = *static_cast<Transfer*>(context);
    self.header_bytes_ += count;
    const bool fits = self.succeeds([&] {
      if (self.header_bytes_ <= kMaxHeaderBytes) return;
      fail(ErrorKind::bad_request, "the reply's headers pass the limit of {} bytes", kMaxHeaderBytes);
    });
    return fits ? count : CURL_WRITEFUNC_ERROR;
  }

  static std::size_t receive(char* bytes, std::size_t /*one*/, std::size_t count, void* context) {
    auto& self = *static_cast<Transfer*>(context);
    self.body_declined_ = self.status() != 200;
    return !self.body_declined_ && self.succeeds([&] { self.append({bytes, count}); }) ? count : CURL_WRITEFUNC_ERROR;
  }

  std::size_t max_bytes_;
  std::size_t header_bytes_ = 0;
  std::string body_;
  bool body_declined_ = false;
  std::exception_ptr thrown_;
  std::unique_ptr<CURL, void (*)(CURL*)> easy_{curl_easy_init(), curl_easy_cleanup};
  std::unique_ptr<CURLM, CURLMcode (*)(CURLM*)> multi_{curl_multi_init(), curl_multi_cleanup};
};

}  // namespace

Download download(const Address& address, const DownloadOptions& options, const std::stop_token& stop) {
  // libcurl would do this on first use, but not safely in two threads at once.
  [[maybe_unused]] static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
  Transfer transfer(address, options);
  // The general reason only: libcurl's detailed one can tell a client about the server's own network.
  if (const CURLcode code = transfer.run(stop); code != CURLE_OK) {
    fail(ErrorKind::bad_request, "the download from {} failed: {}", utf8::repair(address.host()),
         code == CURLE_OPERATION_TIMEDOUT ? "it passed the time limit" : curl_easy_strerror(code));
  }
  return transfer.take_result();
}

}  // namespace quire::media
