#include "server/http/request_reader.h"

#include <algorithm>
#include <string_view>

#include <boost/beast/http/basic_parser.hpp>

#include "base/strings.h"
#include "base/units.h"

namespace quire::http {
namespace {

namespace beast = boost::beast;

/// A target is a path, or a whole URL from a client that thinks it speaks to a proxy.
std::string_view path_of(std::string_view target) {
  target = target.substr(0, target.find('?'));
  if (const std::size_t scheme = target.find("://"); !target.starts_with('/') && scheme != std::string_view::npos) {
    const std::size_t path = target.find('/', scheme + 3);
    return path == std::string_view::npos ? "/" : target.substr(path);
  }
  return target;
}

Failure headers_too_large() {
  return {431, fmt::format("the request's headers are larger than the limit of {}, or more than {}",
                           format_size(kMaxHeaderBytes), kMaxHeaders)};
}

}  // namespace

class RequestReader::Parser final : public beast::http::basic_parser<true> {
 public:
  explicit Parser(std::size_t max_body_size) : max_body_size_(max_body_size) {
    header_limit(kMaxHeaderBytes);
    body_limit(max_body_size);
  }

  std::optional<Failure> feed(std::string& input) {
    // Some clients follow a body with a line break.
    if (head.method.empty()) input.erase(0, input.find_first_not_of("\r\n"));
    if (input.empty()) return std::nullopt;

    const bool in_head = !is_header_done();
    eager(!in_head);
    beast::error_code error;
    const std::size_t taken = put(boost::asio::buffer(input), error);
    input.erase(0, taken);
    if (in_head) head_bytes_ += taken;

    const bool wants_more = error == beast::http::error::need_more;
    if (error && !wants_more) return explain(error);
    // The library bounds neither the sum of several reads nor a chunk's extensions and trailers.
    if (head_bytes_ > kMaxHeaderBytes || (wants_more && input.size() >= kMaxHeaderBytes)) return headers_too_large();
    return in_head && is_header_done() ? check_encodings() : std::nullopt;
  }

  RequestHead head;
  std::string body;
  int version = 0;

 private:
  using Text = beast::string_view;
  using Code = beast::error_code;

  Failure explain(const Code& error) const {
    if (error == beast::http::error::header_limit) return headers_too_large();
    if (error != beast::http::error::body_limit) return {400, "the request is not valid HTTP: " + error.message()};
    return {413, fmt::format("the request's body is larger than the limit of {} (--max-body-size)",
                             format_size(max_body_size_))};
  }

  std::optional<Failure> check_encodings() const {
    for (const auto& [name, value] : head.headers) {
      // Under any other transfer coding, the body would be taken for the next request.
      if (name == "transfer-encoding" && lower_case(value) != "chunked") {
        return Failure{400, "the only Transfer-Encoding supported is chunked"};
      }
      if (name == "content-encoding" && lower_case(value) != "identity") {
        return Failure{415, "Content-Encoding is not supported: send the body uncompressed"};
      }
    }
    return std::nullopt;
  }

  void on_request_impl(beast::http::verb /*verb*/, Text method, Text target, int number, Code& /*error*/) override {
    head.method = method;
    head.path = path_of(target);
    if (const std::size_t mark = target.find('?'); mark != Text::npos) head.query = target.substr(mark + 1);
    version = number;
  }

  void on_field_impl(beast::http::field /*field*/, Text name, Text value, Code& error) override {
    if (is_header_done()) return;
    if (head.headers.size() == kMaxHeaders) error = beast::http::error::header_limit;
    if (!error) head.headers.emplace_back(lower_case(name), value);
  }

  std::size_t on_body_impl(Text bytes, Code& /*error*/) override {
    body.append(bytes.data(), bytes.size());
    return bytes.size();
  }

  std::size_t on_chunk_body_impl(std::uint64_t /*left*/, Text bytes, Code& error) override {
    return on_body_impl(bytes, error);
  }

  void on_response_impl(int /*status*/, Text /*reason*/, int /*version*/, Code& /*error*/) override {}
  void on_header_impl(Code& /*error*/) override {}
  void on_body_init_impl(const boost::optional<std::uint64_t>& /*size*/, Code& /*error*/) override {}
  void on_chunk_header_impl(std::uint64_t /*size*/, Text /*extensions*/, Code& /*error*/) override {}
  void on_finish_impl(Code& /*error*/) override {}

  std::size_t max_body_size_;
  std::size_t head_bytes_ = 0;
};

RequestReader::RequestReader(std::size_t max_body_size) : parser_(std::make_unique<Parser>(max_body_size)) {}

RequestReader::~RequestReader() = default;

std::optional<Failure> RequestReader::feed(std::string& input) {
  return parser_->feed(input);
}

RequestReader::Stage RequestReader::stage() const {
  if (parser_->is_done()) return Stage::complete;
  return parser_->is_header_done() ? Stage::body : Stage::head;
}

const RequestHead& RequestReader::head() const {
  return parser_->head;
}

std::string& RequestReader::body() {
  return parser_->body;
}

bool RequestReader::keep_alive() const {
  return parser_->keep_alive();
}

bool RequestReader::is_http_1_1() const {
  return parser_->version == 11;
}

bool RequestReader::expects_continue() const {
  return is_http_1_1() && lower_case(head().header("expect").value_or("")) == "100-continue";
}

}  // namespace quire::http
