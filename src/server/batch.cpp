#include "server/batch.h"

#include <algorithm>
#include <deque>

#include <nlohmann/json.hpp>

#include "base/bell.h"
#include "base/lines.h"
#include "base/random.h"
#include "server/exchange.h"
#include "server/field.h"
#include "server/routes.h"
#include "server/service.h"

namespace quire {
namespace {

/// Finished rows wait for the earlier ones, up to this many for each sequence that can run.
constexpr int kRowsPerSequence = 16;

/// One line, from its request to its row.
class BatchLine {
 public:
  BatchLine(int number, std::string_view text, std::size_t most_bytes) : number_(number) {
    try {
      if (text.size() > most_bytes) fail(ErrorKind::bad_request, "the request is larger than {} bytes", most_bytes);
      read(Field::parse(text));
    } catch (const Error& error) {
      error_ = {400, error.what(), error.field(), "invalid_request"};
    }
  }

  bool is_done() const { return error_ || response_; }
  bool has_failed() const { return error_.has_value(); }
  bool is_open() const { return exchange_ != nullptr; }

  void start(Service& service, Budget& budget, const http::Wake& wake) {
    exchange_ = open_exchange(service, head_, budget);
    if (exchange_->wants_body()) exchange_->start(body_, wake);
  }

  /// A line that found the queue full is left to be started again, if `may_wait`.
  void poll(bool may_wait) {
    std::optional<http::Response> response = exchange_->poll();
    if (!response) return;
    exchange_.reset();
    if (response->status == 429 && may_wait) return;
    response_ = std::move(response);
    if (response_->status == 200) return;
    const Field error = Field::parse(response_->body)["error"];
    error_ = {
        response_->status, error["message"].string(), {}, error["code"].optional_string().value_or("invalid_request")};
  }

  std::string row() const {
    JsonWriter json;
    json.object([&] {
      json.member("id", random_id("batch_req_")).member("custom_id", custom_id_).key("response");
      !response_ ? json.value(nullptr) : json.object([&] {
        const auto id = std::ranges::find(response_->headers, "X-Request-Id", &http::Headers::value_type::first);
        json.member("status_code", response_->status)
            .member("request_id", id->second)
            .key("body")
            .splice(response_->body);
      });
      json.key("error");
      !error_ ? json.value(nullptr) : json.object([&] {
        json.member("code", error_->code).member("message", error_->message).member("line", number_);
      });
    });
    return json.take();
  }

 private:
  void read(const Field& line) {
    custom_id_ = line["custom_id"].optional_string();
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

  int number_;
  std::optional<std::string> custom_id_;
  http::RequestHead head_;
  std::string body_;
  std::unique_ptr<http::Exchange> exchange_;
  std::optional<http::Response> response_;
  std::optional<Failure> error_;
};

/// Those that are not blank, each with its number.
std::vector<std::pair<int, std::string_view>> split_lines(std::string_view text) {
  std::vector<std::pair<int, std::string_view>> lines;
  for (int number = 1; !text.empty(); ++number) {
    const std::string_view line = take_line(text);
    if (line.find_first_not_of(" \t\r") != std::string_view::npos) lines.emplace_back(number, line);
  }
  return lines;
}

}  // namespace

void run_batch(Engine& engine, const Prompter& prompter, ServerOptions options, std::string_view lines,
               const std::function<void(std::string_view, const BatchProgress&)>& write) {
  // The service's errands use these two until it has gone.
  Bell bell;
  Budget budget(options.limits.max_buffered);
  Service service(engine, prompter, std::move(options), true);

  const std::vector<std::pair<int, std::string_view>> all = split_lines(lines);
  const int sequences = engine.info().max_num_seqs;
  BatchProgress progress{static_cast<int>(all.size())};
  std::deque<BatchLine> window;
  while (progress.done < progress.total) {
    auto open = std::ranges::count_if(window, &BatchLine::is_open);
    for (int at = 0; open < 2 * sequences && at < kRowsPerSequence * sequences && progress.done + at < progress.total;
         ++at) {
      const auto& [number, text] = all[progress.done + at];
      if (at == std::ssize(window)) window.emplace_back(number, text, service.options.limits.max_body_size);
      if (window[at].is_done() || window[at].is_open()) continue;
      window[at].start(service, budget, [&bell] { bell.ring(); });
      ++open;
    }
    for (BatchLine& line : window) {
      if (line.is_open()) line.poll(open > 1);
    }
    if (!window.front().is_done()) bell.wait_for(std::chrono::milliseconds(100));
    for (; !window.empty() && window.front().is_done(); window.pop_front()) {
      ++progress.done;
      progress.failed += window.front().has_failed() ? 1 : 0;
      write(window.front().row(), progress);
    }
  }
}

}  // namespace quire
