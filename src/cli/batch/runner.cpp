#include "cli/batch/runner.h"

#include <algorithm>
#include <list>
#include <map>

#include <nlohmann/json.hpp>

#include "base/bell.h"
#include "base/hash.h"
#include "base/lines.h"
#include "dialects/fields/field.h"
#include "server/exchange.h"
#include "server/routes.h"
#include "server/service.h"

namespace quire {
namespace {

/// A change to what is hashed needs a new version, so that no old row is taken for another request's.
constexpr std::string_view kRowIdPrefix = "batch_req_v1_";
constexpr std::size_t kRowIdBytes = 16;

/// One line, from its request to its row.
class BatchLine {
 public:
  BatchLine(std::size_t index, const BatchRequest& request, std::size_t most_bytes) : index_(index), request_(request) {
    try {
      if (request.text.size() > most_bytes)
        fail(ErrorKind::bad_request, "the request is larger than {} bytes", most_bytes);
      read(Field::parse(request.text));
    } catch (const Error& error) {
      error_ = {400, error.what(), error.field(), "invalid_request"};
    }
  }

  std::size_t index() const { return index_; }
  bool is_done() const { return error_ || response_; }
  bool has_failed() const { return error_.has_value(); }
  bool is_open() const { return exchange_ != nullptr; }

  /// `is_alone` says that no other line is open, nor will be opened before this one ends.
  void start(Service& service, const http::Wake& wake, bool is_alone) {
    is_alone_ = is_alone;
    exchange_ = open_exchange(service, head_);
    if (std::optional<Failure> failure = exchange_->charge_body(body_.size())) exchange_->fail(*std::move(failure));
    if (exchange_->wants_body()) exchange_->start(body_, wake);
  }

  /// A line that found no room beside others is left to be started again.
  void poll() {
    std::optional<http::Response> response = exchange_->poll();
    if (!response) return;
    exchange_.reset();
    if (response->status == 429 && !is_alone_) return;
    response_ = std::move(response);
    if (response_->status == 200) return;
    const Field error = Field::parse(response_->body)["error"];
    error_ = {
        response_->status, error["message"].string(), {}, error["code"].optional_string().value_or("invalid_request")};
  }

  std::string row() const {
    JsonWriter json;
    json.object([&] {
      json.member("id", request_.row_id).member("custom_id", request_.custom_id).key("response");
      !response_ ? json.value(nullptr) : json.object([&] {
        const auto id = std::ranges::find(response_->headers, "X-Request-Id", &http::Headers::value_type::first);
        json.member("status_code", response_->status)
            .member("request_id", id->second)
            .key("body")
            .splice(response_->body);
      });
      json.key("error");
      !error_ ? json.value(nullptr) : json.object([&] {
        json.member("code", error_->code).member("message", error_->message).member("line", request_.line);
      });
    });
    return json.take();
  }

 private:
  void read(const Field& line) {
    line["custom_id"].optional_string();
    head_ = {line["method"].optional_string().value_or("POST"), line["url"].string()};
    const Route* route = find_route(head_.path).route;
    if (route == nullptr || route->method != "POST" || route->pattern.find('{') != std::string_view::npos) {
      line["url"].reject("must be a route that takes a prompt, such as /v1/chat/completions");
    }
    // A row holds a whole reply.
    Json body = *line["body"].required().object();
    body.erase("stream");
    body_ = body.dump();
  }

  std::size_t index_;
  const BatchRequest& request_;
  bool is_alone_ = false;
  http::RequestHead head_;
  std::string body_;
  std::unique_ptr<http::Exchange> exchange_;
  std::optional<http::Response> response_;
  std::optional<Failure> error_;
};

}  // namespace

std::vector<BatchRequest> read_batch(std::string_view text) {
  std::vector<BatchRequest> requests;
  std::map<Digest, int> repeats;
  for (int number = 1; !text.empty(); ++number) {
    const std::string_view line = take_line(text);
    if (line.find_first_not_of(" \t\r") == std::string_view::npos) continue;
    BatchRequest& request = requests.emplace_back(BatchRequest{number, line});
    Digest content{};
    try {
      const Field fields = Field::parse(line);
      request.custom_id = fields["custom_id"].optional_string();
      TaggedHasher hasher;
      for (const char* name : {"custom_id", "method", "url", "body"}) hasher.add(name, fields[name].dump());
      content = hasher.finish();
    } catch (const Error&) {
      content = sha256(line);  // Its row will say what is wrong with it.
    }
    const Digest name =
        TaggedHasher().add("request", content).add("repeat", fmt::to_string(repeats[content]++)).finish();
    request.row_id = fmt::format("{}{}", kRowIdPrefix, to_hex(std::span(name).first(kRowIdBytes)));
  }
  return requests;
}

void run_batch(Engine& engine, const Prompter& prompter, ServerOptions options, std::span<const BatchRequest> requests,
               const BatchHooks& hooks) {
  Bell bell;  // The service's workers ring it until they have gone.
  Service service(engine, prompter, std::move(options), true);

  // Fewer lines are opened at once after one has found no room, and more again as others end.
  const int most_open = 2 * engine.info().max_num_seqs;
  int room = most_open;
  int open = 0;
  std::list<BatchLine> lines;
  for (std::size_t next = 0; (next < requests.size() || !lines.empty()) && hooks.goes_on();) {
    for (; next < requests.size() && std::ssize(lines) < room; ++next) {
      if (!hooks.is_answered(next)) lines.emplace_back(next, requests[next], service.options.limits.max_body_size);
    }
    for (BatchLine& line : lines) {
      if (open >= room || line.is_open() || line.is_done()) continue;
      line.start(service, [&bell] { bell.ring(); }, room == 1);
      ++open;
    }
    bool has_changed = lines.empty();
    for (auto line = lines.begin(); line != lines.end();) {
      const bool was_open = line->is_open();
      if (was_open) line->poll();
      if (was_open && !line->is_open()) {
        --open;
        room = line->is_done() ? std::min(room + 1, most_open) : std::max(open, 1);
        has_changed = true;
      }
      if (line->is_done()) hooks.save(line->index(), line->row(), line->has_failed());
      has_changed = has_changed || line->is_done();
      line = line->is_done() ? lines.erase(line) : std::next(line);
    }
    if (!has_changed) bell.wait_for(std::chrono::milliseconds(100));
  }
}

}  // namespace quire
