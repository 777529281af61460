#include "server/exchange.h"

#include <algorithm>
#include <atomic>
#include <cctype>
#include <exception>
#include <utility>

#include "base/log.h"
#include "base/random.h"
#include "base/units.h"
#include "server/anthropic/reply.h"
#include "server/openai/reply.h"
#include "server/routes.h"
#include "server/service.h"

namespace quire {
namespace {

/// nginx's status for a client that left before its reply ended. It appears only in the log and the metrics.
constexpr int kClientLeft = 499;

/// The client's own name for a request, if it is fit for a header, a path and a line of the log.
std::string client_id_in(const http::RequestHead& head) {
  const std::string_view id = head.header("x-request-id").value_or("");
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || std::string_view("-_.:").find(letter) != std::string_view::npos;
  };
  return std::string(id.size() <= 200 && std::ranges::all_of(id, is_plain) ? id : "");
}

/// What came of a route's work: a failure, a response, or a generation with its writer.
struct Outcome {
  std::optional<Failure> failure;
  std::optional<http::Response> response;
  std::unique_ptr<Generation> generation;
  std::unique_ptr<ReplyWriter> writer;
};

/// What it takes to settle a request, on a thread that may outlive its exchange.
struct Settler {
  /// Runs `work`, which gives a Result or nothing, and submits what is to be generated.
  Outcome settle(const auto& work) const {
    Outcome outcome;
    try {
      std::optional<Result> result = work();
      if (!result) return outcome;
      if (auto* response = std::get_if<http::Response>(&*result)) outcome.response = std::move(*response);
      if (auto* failure = std::get_if<Failure>(&*result)) outcome.failure = std::move(*failure);
      if (auto* plan = std::get_if<ReplyPlan>(&*result)) {
        plan->options.request.tenant = tenant;
        plan->options.request.label = id;
        outcome.generation =
            std::make_unique<Generation>(engine, std::move(plan->prompts), std::move(plan->options), wake);
        outcome.writer = std::move(plan->writer);
      }
    } catch (const Error& error) {
      outcome.failure = to_failure(error);
      name_prompt_field(*outcome.failure);
    } catch (const std::exception& error) {
      log::error("{} failed: {}", id, error.what());
      outcome.failure = {500, "the server could not handle the request; its log says why"};
    }
    return outcome;
  }

  /// The engine and the prompter each have one name for what they are given, and a route may have another.
  void name_prompt_field(Failure& failure) const {
    if (route.prompt_field == "prompt" || (failure.field != "prompt" && failure.field != "messages")) return;
    if (failure.message.starts_with(fmt::format("'{}'", failure.field))) {
      failure.message.replace(1, failure.field.size(), route.prompt_field);
    }
    failure.field = route.prompt_field;
  }

  Engine& engine;
  const Route& route;
  std::string id;
  std::string tenant;
  http::Wake wake;
};

/// Shared with an errand, which writes the outcome and then says so.
struct Handover {
  Outcome outcome;
  std::atomic<bool> ready = false;
};

class ApiExchange final : public http::Exchange {
 public:
  ApiExchange(Service& service, const http::RequestHead& head, Budget& budget)
      : service_(service), head_(head), match_(find_route(head.path)), budget_(budget), charge_(budget) {
    id_ = random_id(match_.route ? match_.route->id_prefix : "req-");
    failure_ = service.options.origins.screen(head, service.exposure);
    if (!failure_ && Origins::is_preflight(head)) response_ = {.status = 204};
    if (!failure_ && !response_) failure_ = admit();
  }

  ~ApiExchange() override { errand_.request_stop(); }

  bool wants_body() const override { return !failure_ && !response_; }

  void start(std::string_view body, const http::Wake& wake) override {
    const Settler settler{service_.engine, *match_.route, id_, tenant_.id, wake};
    adopt(settler.settle([&]() -> std::optional<Result> {
      Answer answer =
          match_.route->handle(service_, {id_, tenant_.id, match_.argument, body, head_.header("host").value_or("")});
      if (auto* result = std::get_if<Result>(&answer)) return std::move(*result);
      defer(std::get<Deferred>(std::move(answer)), body.size(), settler);
      return std::nullopt;
    }));
  }

  void fail(Failure failure) override { failure_ = std::move(failure); }

  std::optional<http::Response> poll() override {
    if (handover_ && !failure_) {
      if (!handover_->ready) return std::nullopt;
      adopt(std::move(std::exchange(handover_, nullptr)->outcome));
    }
    std::optional<http::Response> part = std::exchange(response_, std::nullopt);
    if (part) hold(part->body.size());
    if (!part && !failure_) part = advance();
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

  void defer(Deferred deferred, std::size_t body_bytes, const Settler& settler) {
    // The work keeps the parsed body, which the transport no longer counts.
    const auto body = std::make_shared<Budget::Charge>(budget_);
    if (!body->resize(body_bytes)) throw Error(ErrorKind::queue_full, std::string(Budget::kSpent));
    auto handover = std::make_shared<Handover>();
    errand_ = deferred.errands.start(
        [settler, handover, body, &budget = budget_, finish = std::move(deferred.finish)](const std::stop_token& stop) {
          handover->outcome = settler.settle([&] {
            Budget::Charge files(budget);
            return finish(files, stop);
          });
          handover->ready = true;
          settler.wake();
        });
    handover_ = std::move(handover);
  }

  void adopt(Outcome outcome) {
    failure_ = std::move(outcome.failure);
    response_ = std::move(outcome.response);
    generation_ = std::move(outcome.generation);
    writer_ = std::move(outcome.writer);
    if (!generation_) return;
    entry_.emplace(service_.generations, OpenGenerations::Key{tenant_.id, id_}, *generation_);
    if (!client_id_.empty())
      client_entry_.emplace(service_.generations, OpenGenerations::Key{tenant_.id, client_id_}, *generation_);
    std::string opening;
    writer_->begin(*generation_, opening);
    if (writer_->streams()) {
      // The second header keeps nginx from buffering the events.
      response_ = {.content_type = "text/event-stream; charset=utf-8",
                   .headers = {{"Cache-Control", "no-cache"}, {"X-Accel-Buffering", "no"}},
                   .body = std::move(opening),
                   .continues = true};
    }
  }

  /// What the generation has gained, if any of it can be sent yet.
  std::optional<http::Response> advance() {
    for (const Delta& delta : generation_->poll()) {
      if (!first_token_after_ && !delta.tokens.empty())
        service_.metrics.count_first_token(first_token_after_.emplace(age()));
      if (delta.finish) note_finish(delta);
      if (failure_) return std::nullopt;
      writer_->add(delta, unsent_);
    }
    hold(writer_->held_bytes());
    if (failure_) return std::nullopt;
    if (generation_->done()) writer_->end(unsent_);
    if (unsent_.empty()) return std::nullopt;
    return http::Response{.body = std::exchange(unsent_, {}), .continues = !generation_->done()};
  }

  void note_finish(const Delta& last) {
    finish_reason_ = openai::finish_name(last);
    service_.metrics.count_finish(finish_reason_);
    try {
      require_success(*last.finish);
    } catch (const Error& error) {
      failure_ = to_failure(error);
    }
  }

  /// Charges a reply that has to be kept whole, or fails the request.
  void hold(std::size_t bytes) {
    if (const std::size_t limit = service_.options.limits.max_reply_size; bytes > limit) {
      failure_ = {400,
                  fmt::format("the reply is larger than the limit of {} (--max-reply-size); stream it, or ask for less",
                              format_size(limit)),
                  generation_ ? "stream" : ""};
    } else if (!charge_.resize(bytes)) {
      failure_ = {429, std::string(Budget::kSpent)};
    }
  }

  http::Response report(const Failure& failure) {
    if (generation_) generation_->cancel();
    if (head_sent_) {
      writer_->fail(failure, unsent_);
      return {.body = std::move(unsent_)};
    }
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
  Budget& budget_;
  Budget::Charge charge_;
  std::string id_;
  std::string client_id_ = client_id_in(head_);
  Tenant tenant_;

  std::optional<Failure> failure_;
  std::optional<http::Response> response_;  ///< Ready for the next poll.
  std::shared_ptr<Handover> handover_;      ///< While an errand runs.
  std::stop_source errand_{std::nostopstate};
  std::unique_ptr<Generation> generation_;
  std::optional<OpenGenerations::Entry> entry_;
  std::optional<OpenGenerations::Entry> client_entry_;
  std::unique_ptr<ReplyWriter> writer_;
  std::string unsent_;
  bool head_sent_ = false;

  Duration opened_ = system_clock().elapsed();
  std::optional<Duration> first_token_after_;
  std::string_view finish_reason_;
  int status_ = 0;
};

}  // namespace

std::unique_ptr<http::Exchange> open_exchange(Service& service, const http::RequestHead& head, Budget& budget) {
  return std::make_unique<ApiExchange>(service, head, budget);
}

}  // namespace quire
