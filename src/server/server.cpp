#include "server/server.h"

#include <algorithm>
#include <cctype>
#include <utility>

#include "base/log.h"
#include "base/random.h"
#include "base/strings.h"
#include "chat/media/data_url.h"
#include "dialects/openai/reply.h"
#include "dialects/pipeline/responder.h"
#include "server/routes.h"

namespace quire {
namespace {

/// The client's own name for a request, if it is fit for a header, a path and a line of the log.
std::string client_id_in(const http::RequestHead& head) {
  const std::string_view id = head.header("x-request-id").value_or("");
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || std::string_view("-_.:").find(letter) != std::string_view::npos;
  };
  return std::string(id.size() <= 200 && std::ranges::all_of(id, is_plain) ? id : "");
}

/// A handler's work in a pool.
struct HandlerWork {
  std::unique_ptr<MemoryAccount> memory;
  Call call;
  Answer answer;
};

/// Takes one request from its head to its log line: checks who sent it, starts its route, and relays the answer.
class ApiExchange final : public http::Exchange {
 public:
  ApiExchange(Service& service, const http::RequestHead& head)
      : service_(service), head_(head), match_(find_route(head.method == "HEAD" ? "GET" : head.method, head.path)) {
    id_ = random_id(endpoint() ? endpoint()->id_prefix : "req-");
    failure_ = service.options.origins.screen(head, {!service.options.keys.empty(), service.loopback_only});
    if (!failure_ && Origins::is_preflight(head)) response_ = {.status = 204};
    if (!failure_ && !response_) failure_ = admit();
  }

  ~ApiExchange() override {
    for (const OpenRequests::iterator entry : entries_) service_.requests.erase(entry);
  }

  bool wants_body() const override { return !failure_ && !response_; }
  bool is_preparing() const override { return handling_ || (responder_ && responder_->is_preparing()); }

  std::optional<Failure> charge_body(std::size_t bytes) override {
    attempt([&] { memory_->set_buffers(bytes); });
    return failure_;
  }

  void start(std::string body, http::Wake wake) override {
    wake_ = std::move(wake);
    attempt([&] { endpoint() ? start_responder(std::move(body)) : start_handler(std::move(body)); });
  }

  void fail(Failure failure) override { failure_ = std::move(failure); }

  std::optional<http::Response> poll() override {
    if (!failure_ && handling_) attempt([this] { poll_handler(); });
    if (!failure_ && responder_) attempt([this] { poll_responder(); });
    std::optional<http::Response> part = failure_ ? report(*failure_) : std::exchange(response_, std::nullopt);
    if (part && !std::exchange(head_sent_, true)) add_headers(*part);
    return part;
  }

  std::string heartbeat() override { return responder_->heartbeat(); }

  void finish(bool delivered) override {
    const int status = !delivered ? kClientLeft : failure_ ? failure_->status : status_;
    service_.metrics.count_request(model_name(), match_.route ? match_.route->pattern : "other", status);

    // The page asks for its view twice a second.
    const bool is_routine = status == 200 && match_.route != nullptr && match_.route->pattern == "/v1/cache/view";
    log::write(is_routine ? log::Level::debug : log::Level::info,
               fmt::format("{:.16} {:.120} {}", head_.method, head_.path, status), log_fields(status));
  }

 private:
  const Endpoint* endpoint() const { return match_.route ? match_.route->endpoint : nullptr; }
  const Generation* generation() const { return responder_ ? responder_->generation() : nullptr; }
  /// What has no model of its own counts for the first.
  const std::string& model_name() const {
    const std::string* own = responder_ ? responder_->model_name() : nullptr;
    return own != nullptr ? *own : service_.models.first_name();
  }

  Duration age() const { return system_clock().elapsed() - opened_; }

  void attempt(const auto& step) {
    try {
      step();
    } catch (const Error& error) {
      failure_ = to_failure(error);
    } catch (const std::exception& error) {
      log::error("{} failed: {}", id_, error.what());
      failure_ = Failure{500, "the server could not handle the request; its log says why"};
    }
  }

  std::vector<log::Field> log_fields(int status) const {
    std::vector<log::Field> fields{{"method", head_.method.substr(0, 16), true},
                                   {"path", head_.path.substr(0, 120), true},
                                   {"status", status, true},
                                   {"id", id_}};
    if (!client_id_.empty()) fields.push_back({"client_id", client_id_});
    if (!tenant_.label.empty()) fields.push_back({"tenant", tenant_.label});
    // An error's message may quote the request, so only its field is logged.
    if (failure_ && !failure_->field.empty()) fields.push_back({"field", failure_->field});
    if (responder_ && responder_->model_name() != nullptr && service_.models.size() > 1)
      fields.push_back({"model", model_name()});
    const std::optional<Usage> usage = responder_ ? responder_->usage() : std::nullopt;
    if (usage) {
      fields.insert(
          fields.end(),
          {{"prompt", usage->prompt_tokens}, {"cached", usage->cached_tokens}, {"generated", usage->generated_tokens}});
    }
    if (!finish_reason_.empty()) fields.push_back({"finish", std::string(finish_reason_)});
    if (first_token_after_) fields.push_back({"first_token", *first_token_after_});
    fields.push_back({"time", age()});
    // These come last, so that a pattern for the fields above matches a hit and a miss alike.
    if (usage) {
      if (const std::optional<CacheMiss>& miss = usage->cache_miss) {
        fields.push_back({"miss", std::string(miss->reason_name())});
        if (!miss->param.empty()) fields.push_back({"miss_param", miss->param});
        if (miss->offset) fields.push_back({"miss_offset", *miss->offset});
      }
      if (usage->unseen_tokens > 0) fields.push_back({"unseen", *usage->unseen_tokens});
    }
    return fields;
  }

  /// Anthropic's clients name their version, which tells them apart on shared and unknown routes.
  Vendor vendor() const {
    if (head_.header("anthropic-version")) return Vendor::anthropic;
    if (head_.path.starts_with("/api/")) return Vendor::ollama;
    return endpoint() ? endpoint()->vendor : Vendor::openai;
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
    if (route == nullptr) return Failure{404, describe_unknown_route(head_.path)};
    if (route->method != (head_.method == "HEAD" ? "GET" : head_.method)) {
      return Failure{405, fmt::format("{} takes {}, not {:.16}", route->pattern, match_.methods, head_.method)};
    }
    return std::nullopt;
  }

  void start_handler(std::string body) {
    const Route& route = *match_.route;
    Call call{tenant_.id, media::decode_percents(match_.argument),
              media::decode_percents(query_parameter(head_.query, "model")), std::move(body)};
    if (!route.pool) return settle(route.answer(service_, call));
    TaskOwner owner{id_, Workers::queue_for(call.tenant, call.body.size()), wake_};
    handling_.emplace(service_.pipeline.workers[*route.pool], std::move(owner),
                      HandlerWork{std::move(memory_), std::move(call)},
                      [&service = service_, &route](HandlerWork& work, const std::stop_token& stop) {
                        work.memory->measure(stop, [&] { work.answer = route.answer(service, work.call); });
                      });
  }

  void poll_handler() {
    std::optional<HandlerWork> work = handling_->poll();
    if (!work) return;
    handling_.reset();
    memory_ = std::move(work->memory);
    memory_->set_buffers(0);
    settle(std::move(work->answer));
    if (response_) service_.pipeline.limit_reply(response_->body.size());
  }

  void settle(Answer answer) {
    if (auto* response = std::get_if<http::Response>(&answer)) response_ = std::move(*response);
    if (auto* failure = std::get_if<Failure>(&answer)) failure_ = std::move(*failure);
  }

  void start_responder(std::string body) {
    const std::string host(head_.header("host").value_or(""));
    responder_.emplace(service_.pipeline, *endpoint(),
                       Submission{std::move(memory_), std::move(body), id_, tenant_.id, host, wake_},
                       [this](const Delta& delta) { count(delta); });
    for (const std::string& id : {id_, client_id_}) {
      if (!id.empty()) entries_.push_back(service_.requests.emplace(std::pair(tenant_.id, id), [this] { cancel(); }));
    }
  }

  void poll_responder() {
    std::optional<std::string> text = responder_->poll();
    if (text) response_ = {.body = *std::move(text), .continues = !responder_->is_done()};
  }

  void cancel() {
    if (generation()) return generation()->cancel();
    if (failure_ || !is_preparing()) return;
    responder_.reset();
    failure_ = cancelled_early();
    wake_();
  }

  void count(const Delta& delta) {
    Metrics& metrics = service_.metrics;
    if (delta.choice == 0 && !std::exchange(is_miss_counted_, true)) {
      if (const std::optional<CacheMiss> miss = generation()->usage().cache_miss)
        metrics.count_miss(model_name(), *miss);
    }
    if (!first_token_after_ && !delta.tokens.empty())
      metrics.count_first_token(model_name(), first_token_after_.emplace(age()));
    if (!delta.finish) return;
    finish_reason_ = openai::finish_name(delta);
    metrics.count_finish(model_name(), finish_reason_);
  }

  http::Response report(const Failure& failure) {
    if (generation()) generation()->cancel();
    if (head_sent_) return {.body = responder_->fail(failure)};
    http::Response response{.status = failure.status, .body = error_body(failure, vendor(), id_)};
    if (failure.status == 401) response.headers.emplace_back("WWW-Authenticate", "Bearer");
    if (failure.status == 405) response.headers.emplace_back("Allow", match_.methods);
    if (failure.status == 429 || failure.status == 503) response.headers.emplace_back("Retry-After", "1");
    return response;
  }

  void add_headers(http::Response& response) {
    status_ = response.status;
    if (response.continues) {
      response.content_type = endpoint()->stream_type;
      // The second keeps nginx from buffering the events.
      response.headers = {{"Cache-Control", "no-cache"}, {"X-Accel-Buffering", "no"}};
    }
    response.headers.emplace_back("X-Request-Id", client_id_.empty() ? id_ : client_id_);
    if (vendor() == Vendor::anthropic) response.headers.emplace_back("Request-Id", id_);
    response.headers.emplace_back("X-Content-Type-Options", "nosniff");
    for (auto& header : service_.options.origins.headers_for(head_)) response.headers.push_back(std::move(header));
  }

  Service& service_;
  const http::RequestHead& head_;
  RouteMatch match_;
  /// Or the responder or the handler's work has it.
  std::unique_ptr<MemoryAccount> memory_ = std::make_unique<MemoryAccount>(service_.pipeline.memory);
  std::string id_;
  std::string client_id_ = client_id_in(head_);
  Tenant tenant_;

  std::optional<Failure> failure_;
  std::optional<http::Response> response_;  ///< Ready for the next poll.
  http::Wake wake_;
  std::optional<AsyncTask<HandlerWork>> handling_;
  std::optional<Responder> responder_;
  std::vector<OpenRequests::iterator> entries_;
  bool head_sent_ = false;
  bool is_miss_counted_ = false;

  Duration opened_ = system_clock().elapsed();
  std::optional<Duration> first_token_after_;
  std::string_view finish_reason_;
  int status_ = 0;
};

}  // namespace

Server::Server(ModelRegistry& models, http::Listener& listener, ServerOptions options)
    : service_{models, std::move(options), listener.is_loopback()},
      transport_(listener, service_.options.limits,
                 [this](const http::RequestHead& head) { return std::make_unique<ApiExchange>(service_, head); }) {
  models.enroll(service_.options.keys.tenant_ids());
  const std::vector<std::string> tenants = service_.options.keys.tenant_ids();
  service_.pipeline.pins.restore(tenants.empty() ? std::set<std::string>{""}
                                                 : std::set(tenants.begin(), tenants.end()));
}

Server::~Server() {
  service_.pipeline.workers.stop();  // They wake the transport's thread.
}

}  // namespace quire
