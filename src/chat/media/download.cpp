#include "chat/media/download.h"

#include <algorithm>
#include <array>
#include <exception>
#include <memory>

#include <curl/curl.h>
#include <zlib.h>

#include "base/error.h"
#include "base/interrupts.h"
#include "base/strings.h"
#include "base/utf8.h"
#include "chat/media/data_url.h"

namespace quire::media {
namespace {

constexpr std::size_t kMaxHeaderBytes = std::size_t{64} << 10;

/// Grows `body` to hold `size` bytes, charging the request first.
void make_room(std::string& body, std::size_t size, std::size_t max_bytes) {
  if (size > max_bytes) fail_too_large(max_bytes);
  if (size <= body.capacity()) return;
  const std::size_t capacity = std::max(size, 2 * body.capacity());
  check_interrupts(capacity);
  body.reserve(capacity);
}

/// libcurl could do this, but it follows a chain of encodings without a bound on the work, and fails on the labels
/// that object stores get wrong.
std::string inflated(std::string& body, std::size_t max_bytes) {
  constexpr int kGzipOrZlib = MAX_WBITS + 32;
  z_stream stream{.next_in = reinterpret_cast<Bytef*>(body.data()), .avail_in = static_cast<uInt>(body.size())};
  if (inflateInit2(&stream, kGzipOrZlib) != Z_OK) fail(ErrorKind::io, "zlib cannot start");
  const std::unique_ptr<z_stream, int (*)(z_stream*)> guard(&stream, inflateEnd);
  std::string content;
  std::array<char, 16384> piece{};
  for (int status = Z_OK; status != Z_STREAM_END;) {
    check_interrupts();
    stream.next_out = reinterpret_cast<Bytef*>(piece.data());
    stream.avail_out = piece.size();
    status = inflate(&stream, Z_NO_FLUSH);
    if (status != Z_OK && status != Z_STREAM_END) {
      fail(ErrorKind::bad_request, "the download is compressed, and is damaged or cut short");
    }
    const std::size_t count = piece.size() - stream.avail_out;
    make_room(content, content.size() + count, max_bytes);
    content.append(piece.data(), count);
  }
  return content;
}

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
    const bool is_zlib = lower_case(header("content-encoding")) == "deflate" && !body_.empty();
    if (is_zlib || body_.starts_with("\x1F\x8B")) body_ = inflated(body_, max_bytes_);
    return {.status = status(), .body = std::move(body_), .location = header("location")};
  }

 private:
  std::string header(const char* name) const {
    curl_header* found = nullptr;
    return curl_easy_header(easy_.get(), name, 0, CURLH_HEADER, -1, &found) == CURLHE_OK ? found->value : "";
  }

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
    make_room(body_, std::max<std::size_t>(std::max<curl_off_t>(declared, 0), body_.size() + bytes.size()), max_bytes_);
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
