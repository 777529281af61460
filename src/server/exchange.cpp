#include "server/exchange.h"

#include <algorithm>
#include <cctype>
#include <list>
#include <utility>

#include "base/log.h"
#include "base/random.h"
#include "base/units.h"
#include "dialects/anthropic/reply.h"
#include "dialects/openai/reply.h"
#include "server/preparation.h"
#include "server/reply_check.h"
#include "server/service.h"

namespace quire {
namespace {

/// nginx's status for a client that left before its reply ended. It also answers a request that was cancelled by its id
/// before it reached the engine.
constexpr int kClientLeft = 499;

/// The client's own name for a request, if it is fit for a header, a path and a line of the log.
std::string client_id_in(const http::RequestHead& head) {
  const std::string_view id = head.header("x-request-id").value_or("");
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || std::string_view("-_.:").find(letter) != std::string_view::npos;
  };
  return std::string(id.size() <= 200 && std::ranges::all_of(id, is_plain) ? id : "");
}

class ApiExchange final : public http::Exchange {
 public:
  ApiExchange(Service& service, const http::RequestHead& head)
      : service_(service), head_(head), match_(find_route(head.path)) {
    id_ = random_id(match_.route ? match_.route->id_prefix : "req-");
    failure_ = service.options.origins.screen(head, service.exposure);
    if (!failure_ && Origins::is_preflight(head)) response_ = {.status = 204};
    if (!failure_ && !response_) failure_ = admit();
  }

  ~ApiExchange() override {
    on_cancel_.reset();
    stop_.request_stop();
    if (check_) check_->abandon();
  }

  bool wants_body() const override { return !failure_ && !response_; }
  bool is_preparing() const override { return preparation_ != nullptr; }

  std::optional<Failure> charge_body(std::size_t bytes) override {
    try {
      memory_->set_buffers(bytes);
      return std::nullopt;
    } catch (const Error& error) {
      return to_failure(error);
    }
  }

  void start(std::string body, http::Wake wake) override {
    wake_ = std::move(wake);
    if (match_.route->pool == Pool::compute) accept_cancels();
    Call call{id_, tenant_.id, std::string(match_.argument), std::move(body),
              std::string(head_.header("host").value_or(""))};
    preparation_ = std::make_shared<Preparation>(service_, *match_.route, std::move(call), std::move(memory_),
                                                 stop_.get_token(), wake_);
    preparation_->start();
  }

  void fail(Failure failure) override { failure_ = std::move(failure); }

  std::optional<http::Response> poll() override {
    std::optional<http::Response> part;
    try {
      if (!failure_ && preparation_) await_preparation();
      if (!failure_ && !preparation_) part = next_part();
    } catch (const Error& error) {
      failure_ = to_failure(error);
    }
    if (failure_) part = report(*failure_);
    if (part && !std::exchange(head_sent_, true)) add_headers(*part);
    return part;
  }

  std::string heartbeat() override {
    std::string out;
    writer_->heartbeat(out);
    return out;
  }

  void finish(bool delivered) override {
    const int status = !delivered ? kClientLeft : failure_ ? failure_->status : status_;
    service_.metrics.count_request(match_.route ? match_.route->pattern : "other", status);

    // The page asks for its view twice a second.
    const bool is_routine = status == 200 && match_.route != nullptr && match_.route->pattern == "/v1/cache/view";
    log::write(is_routine ? log::Level::debug : log::Level::info,
               fmt::format("{:.16} {:.120} {}", head_.method, head_.path, status), log_fields(status));
  }

 private:
  Duration age() const { return system_clock().elapsed() - opened_; }

  std::vector<log::Field> log_fields(int status) const {
    std::vector<log::Field> fields{{"method", head_.method.substr(0, 16), true},
                                   {"path", head_.path.substr(0, 120), true},
                                   {"status", status, true},
                                   {"id", id_}};
    if (!client_id_.empty()) fields.push_back({"client_id", client_id_});
    if (!tenant_.label.empty()) fields.push_back({"tenant", tenant_.label});
    // An error's message may quote the request, so only its field is logged.
    if (failure_ && !failure_->field.empty()) fields.push_back({"field", failure_->field});
    if (generation_) {
      const Usage usage = generation_->usage();
      fields.insert(
          fields.end(),
          {{"prompt", usage.prompt_tokens}, {"cached", usage.cached_tokens}, {"generated", usage.generated_tokens}});
    }
    if (!finish_reason_.empty()) fields.push_back({"finish", std::string(finish_reason_)});
    if (first_token_after_) fields.push_back({"first_token", *first_token_after_});
    fields.push_back({"time", age()});
    return fields;
  }

  /// Anthropic's clients name their version, which tells them apart on shared and unknown routes.
  bool speaks_anthropic() const {
    return (match_.route && match_.route->vendor == Vendor::anthropic) || head_.header("anthropic-version");
  }

  std::optional<Failure> admit() {
    const Route* route = match_.route;
    if (route != nullptr && route->access == Access::peers) {
      const ApiKeys& secret = service_.options.peer_key;
      if (secret.empty() || !secret.identify(head_)) {
        return Failure{
            401, "only workers that share this one's QUIRE_PEER_KEY may pull from it", {}, "invalid_api_key"};
      }
    } else if (route == nullptr || route->access == Access::clients) {
      std::optional<Tenant> tenant = service_.options.keys.identify(head_);
      if (!tenant) {
        return Failure{
            401, "send a valid API key, as 'Authorization: Bearer KEY' or 'x-api-key: KEY'", {}, "invalid_api_key"};
      }
      tenant_ = *std::move(tenant);
    }
    if (route == nullptr) {
      return Failure{
          404,
          fmt::format(
              "there is no route {:.120}; an OpenAI client's base URL ends in /v1, and an Anthropic client's does not",
              head_.path)};
    }
    if (route->method != (head_.method == "HEAD" ? "GET" : head_.method)) {
      return Failure{405, fmt::format("{} takes {}, not {:.16}", route->pattern, route->method, head_.method)};
    }
    return std::nullopt;
  }

  void accept_cancels() {
    entries_.emplace_back(service_.requests, OpenRequests::Key{tenant_.id, id_}, stop_);
    if (!client_id_.empty()) entries_.emplace_back(service_.requests, OpenRequests::Key{tenant_.id, client_id_}, stop_);
    on_cancel_.emplace(stop_.get_token(), [this] { generation_ ? generation_->cancel() : wake_(); });
  }

  void await_preparation() {
    const bool is_ready = preparation_->is_ready();
    if (is_ready) adopt(preparation_->take_outcome());
    if (stop_.stop_requested() && generation_) {
      generation_->cancel();
    } else if (stop_.stop_requested()) {
      failure_ = {kClientLeft, "the request was cancelled before its reply began", {}, "request_cancelled"};
    }
    if (is_ready || failure_) preparation_.reset();
  }

  void adopt(Outcome outcome) {
    memory_ = std::move(outcome.memory);
    failure_ = std::move(outcome.failure);
    response_ = std::move(outcome.response);
    generation_ = std::move(outcome.generation);
    writer_ = std::move(outcome.writer);
    if (response_ && match_.route->pool != Pool::none) require_reply_within_limit(response_->body.size());
    if (!writer_ || !writer_->streams()) return;
    // The second header keeps nginx from buffering the events.
    response_ = {.content_type = "text/event-stream; charset=utf-8",
                 .headers = {{"Cache-Control", "no-cache"}, {"X-Accel-Buffering", "no"}},
                 .body = std::move(outcome.opening),
                 .continues = true};
  }

  /// What can be sent now, if anything.
  std::optional<http::Response> next_part() {
    if (!response_) return advance();
    if (generation_) charge_reply();
    return std::exchange(response_, std::nullopt);
  }

  /// What the generation has gained; or nothing, while its values are being checked.
  std::optional<std::vector<Delta>> poll_checked() {
    if (!check_) {
      std::vector<Delta> deltas = generation_->poll();
      if (std::ranges::all_of(deltas, [](const Delta& delta) { return delta.unchecked.empty(); })) return deltas;
      check_ = std::make_shared<ReplyCheck>(std::move(deltas), wake_);
      service_.workers[Pool::compute].submit(Workers::queue_for(tenant_.id), check_);
    }
    if (!check_->is_ready()) return std::nullopt;
    wake_();  // Tokens that came meanwhile have had their wake-up.
    return std::exchange(check_, nullptr)->take_deltas();
  }

  std::optional<http::Response> advance() {
    const std::optional<std::vector<Delta>> deltas = poll_checked();
    if (!deltas) return std::nullopt;
    for (const Delta& delta : *deltas) {
      if (!first_token_after_ && !delta.tokens.empty())
        service_.metrics.count_first_token(first_token_after_.emplace(age()));
      if (delta.finish) note_finish(delta);
      writer_->add(delta, unsent_);
    }
    charge_reply();
    if (generation_->done()) {
      writer_->end(unsent_);
      if (!writer_->streams()) require_reply_within_limit(unsent_.size());
    }
    if (unsent_.empty()) return std::nullopt;
    return http::Response{.body = std::exchange(unsent_, {}), .continues = !generation_->done()};
  }

  void note_finish(const Delta& last) {
    finish_reason_ = openai::finish_name(last);
    service_.metrics.count_finish(finish_reason_);
    require_success(*last.finish);
  }

  /// Tokens pile up only behind a client that reads its stream slowly.
  void charge_reply() {
    const std::size_t held = writer_->held_bytes();
    require_reply_within_limit(held);
    memory_->set_buffers(held + unsent_.size() + (writer_->streams() ? generation_->most_unread_bytes() : 0));
  }

  void require_reply_within_limit(std::size_t bytes) const {
    const std::size_t limit = service_.options.limits.max_reply_size;
    if (bytes <= limit) return;
    throw Error(ErrorKind::bad_request,
                fmt::format("the reply is larger than the limit of {} (--max-reply-size); stream it, or ask for less",
                            format_size(limit)),
                generation_ ? "stream" : "");
  }

  http::Response report(const Failure& failure) {
    if (generation_) generation_->cancel();
    if (head_sent_) {
      writer_->fail(failure, unsent_);
      return {.body = std::move(unsent_)};
    }
    std::string().swap(unsent_);
    http::Response response{
        .status = failure.status,
        .body = speaks_anthropic() ? anthropic::error_body(failure, id_) : openai::error_body(failure)};
    if (failure.status == 401) response.headers.emplace_back("WWW-Authenticate", "Bearer");
    if (failure.status == 405) response.headers.emplace_back("Allow", match_.route->method);
    if (failure.status == 429 || failure.status == 503) response.headers.emplace_back("Retry-After", "1");
    return response;
  }

  void add_headers(http::Response& response) {
    status_ = response.status;
    response.headers.emplace_back("X-Request-Id", client_id_.empty() ? id_ : client_id_);
    if (speaks_anthropic()) response.headers.emplace_back("Request-Id", id_);
    response.headers.emplace_back("X-Content-Type-Options", "nosniff");
    for (auto& header : service_.options.origins.headers_for(head_)) response.headers.push_back(std::move(header));
  }

  Service& service_;
  const http::RequestHead& head_;
  RouteMatch match_;
  std::unique_ptr<MemoryAccount> memory_ =
      std::make_unique<MemoryAccount>(service_.memory);  ///< Or its preparation has it.
  std::string id_;
  std::string client_id_ = client_id_in(head_);
  Tenant tenant_;

  std::optional<Failure> failure_;
  std::optional<http::Response> response_;  ///< Ready for the next poll.
  http::Wake wake_;
  std::shared_ptr<Preparation> preparation_;
  std::shared_ptr<ReplyCheck> check_;
  std::stop_source stop_;
  std::optional<std::stop_callback<std::function<void()>>> on_cancel_;
  std::list<OpenRequests::Entry> entries_;
  std::unique_ptr<Generation> generation_;
  std::unique_ptr<ReplyWriter> writer_;
  std::string unsent_;
  bool head_sent_ = false;

  Duration opened_ = system_clock().elapsed();
  std::optional<Duration> first_token_after_;
  std::string_view finish_reason_;
  int status_ = 0;
};

}  // namespace

std::unique_ptr<http::Exchange> open_exchange(Service& service, const http::RequestHead& head) {
  return std::make_unique<ApiExchange>(service, head);
}

}  // namespace quire
