#include "dialects/pipeline/local_client.h"

#include "base/random.h"
#include "base/strings.h"
#include "chat/media/data_url.h"
#include "dialects/pipeline/responder.h"
#include "dialects/resources/resources.h"

namespace quire {

std::optional<LocalEvent> LocalExchange::read(std::optional<Duration> longest) {
  std::unique_lock lock(mutex_);
  const auto has_news = [this] { return has_ended_ || !unread_.empty(); };
  if (longest) {
    changed_.wait_for(lock, *longest, has_news);
  } else {
    changed_.wait(lock, has_news);
  }
  if (unread_.empty()) return std::nullopt;
  if (unread_bytes_ >= kMostUnreadBytes) driver_->notify();
  LocalEvent event = std::move(unread_.front());
  unread_.pop_front();
  unread_bytes_ -= event.data.size();
  return event;
}

bool LocalExchange::is_over() const {
  const std::lock_guard lock(mutex_);
  return has_ended_ && unread_.empty();
}

void LocalExchange::ask(Wish wish) {
  const std::lock_guard lock(mutex_);
  wish_ = std::max(wish_, wish);
  driver_->notify();
}

LocalExchange::Wish LocalExchange::wish() const {
  const std::lock_guard lock(mutex_);
  return wish_;
}

bool LocalExchange::lags() const {
  const std::lock_guard lock(mutex_);
  return unread_bytes_ >= kMostUnreadBytes;
}

void LocalExchange::add(LocalEvent event) {
  const std::lock_guard lock(mutex_);
  unread_bytes_ += event.data.size();
  unread_.push_back(std::move(event));
  changed_.notify_all();
}

void LocalExchange::end() {
  const std::lock_guard lock(mutex_);
  has_ended_ = true;
  changed_.notify_all();
}

/// Takes one request from its route to its last event, on the driver's thread.
class LocalClient::OpenRequest {
 public:
  OpenRequest(std::shared_ptr<LocalExchange> exchange, std::string method, std::string target, std::string body)
      : exchange_(std::move(exchange)),
        method_(std::move(method)),
        target_(std::move(target)),
        body_(std::move(body)) {}
  OpenRequest(const OpenRequest&) = delete;
  OpenRequest& operator=(const OpenRequest&) = delete;

  ~OpenRequest() {
    responder_.reset();
    exchange_->end();
  }

  /// Gives whether it has ended.
  bool poll(Pipeline& pipeline) {
    try {
      if (exchange_->wish() == LocalExchange::Wish::abandon) return true;
      if (!responder_ && !handling_) start(pipeline);
      return responder_ ? poll_responder() : poll_resource();
    } catch (const Error& error) {
      report(to_failure(error));
    } catch (const std::exception& error) {
      report({500, error.what()});
    }
    return true;
  }

  void report(const Failure& failure) {
    if (is_streaming_) return add_events(responder_->fail(failure), failure.status);
    const Vendor vendor = endpoint_ != nullptr           ? endpoint_->vendor
                          : target_.starts_with("/api/") ? Vendor::ollama
                                                         : Vendor::openai;
    exchange_->add({.status = failure.status, .data = error_body(failure, vendor, id_)});
  }

 private:
  void start(Pipeline& pipeline) {
    std::string_view query = target_;
    const std::string_view path = take_field(query, '?');
    const auto wake = [driver = exchange_->driver_] { driver->notify(); };
    for (const auto& [own_path, endpoint] : endpoint_paths()) {
      if (method_ != "POST" || path != own_path) continue;
      endpoint_ = endpoint;
      id_ = random_id(endpoint->id_prefix);
      auto memory = std::make_shared<MemoryAccount>(pipeline.memory);
      memory->set_buffers(body_.size());
      responder_.emplace(pipeline, *endpoint,
                         Submission{.memory = std::move(memory), .body = std::move(body_), .id = id_, .wake = wake});
      return;
    }
    for (const ResourceRoute& route : resource_routes()) {
      const std::optional<std::string_view> argument = match_pattern(route.pattern, path);
      if (method_ != route.method || !argument) continue;
      const Call call{.argument = media::decode_percents(*argument),
                      .model = media::decode_percents(query_parameter(query, "model")),
                      .body = std::move(body_)};
      handling_.emplace(pipeline.workers[Pool::engine], TaskOwner{id_, Workers::queue_for(""), wake}, Resource(),
                        [&pipeline, &route, call](Resource& found, const std::stop_token& /*stop*/) {
                          found = route.handle(pipeline, call);
                        });
      return;
    }
    fail(ErrorKind::not_found, "there is no route {:.16} {:.120}", method_, path);
  }

  bool poll_resource() {
    std::optional<Resource> found = handling_ ? handling_->poll() : std::nullopt;
    if (!found) return false;
    if (const auto* failure = std::get_if<Failure>(&*found)) {
      report(*failure);
    } else {
      exchange_->add({.data = std::get<std::string>(*std::move(found))});
    }
    return true;
  }

  bool poll_responder() {
    if (exchange_->wish() == LocalExchange::Wish::cancel) {
      if (responder_->generation() == nullptr) {
        report(cancelled_early());
        return true;
      }
      responder_->generation()->cancel();
    }
    while (!exchange_->lags()) {
      std::optional<std::string> text = responder_->poll();
      if (!text) return false;
      is_streaming_ = is_streaming_ || !responder_->is_done();
      is_streaming_ ? add_events(*text, 200) : exchange_->add({.data = *std::move(text)});
      if (responder_->is_done()) return true;
    }
    return false;
  }

  /// From server-sent events, or from Ollama's lines.
  void add_events(std::string_view text, int status) {
    constexpr std::string_view kName = "event: ";
    constexpr std::string_view kData = "data: ";
    std::string name;
    while (!text.empty()) {
      std::string_view line = take_line(text);
      if (line.starts_with(kName)) name = line.substr(kName.size());
      if (line.starts_with(kData)) line.remove_prefix(kData.size());
      if (line.starts_with('{')) exchange_->add({status, true, std::exchange(name, {}), std::string(line)});
    }
  }

  std::shared_ptr<LocalExchange> exchange_;
  std::string method_;
  std::string target_;
  std::string body_;
  std::string id_ = "req-local";
  const Endpoint* endpoint_ = nullptr;
  std::optional<Responder> responder_;
  std::optional<AsyncTask<Resource>> handling_;
  bool is_streaming_ = false;
};

LocalClient::LocalClient(ModelRegistry& models, const PipelineOptions& options) : pipeline_{models, options} {
  pipeline_.pins.restore({""});
  driver_ = std::jthread([this](const std::stop_token& stop) { run(stop); });
}

LocalClient::~LocalClient() {
  driver_.request_stop();
  wakeup_->notify();
}

std::shared_ptr<LocalExchange> LocalClient::send(std::string method, std::string target, std::string body) {
  auto exchange = std::make_shared<LocalExchange>(wakeup_);
  const std::lock_guard lock(mutex_);
  arrived_.emplace_back(exchange, std::move(method), std::move(target), std::move(body));
  wakeup_->notify();
  return exchange;
}

void LocalClient::run(const std::stop_token& stop) {
  std::list<OpenRequest> open;
  while (true) {
    wakeup_->wait();
    const bool is_last = stop.stop_requested();
    std::unique_lock lock(mutex_);
    open.splice(open.end(), arrived_);
    lock.unlock();
    if (is_last) break;
    for (auto request = open.begin(); request != open.end();) {
      request = request->poll(pipeline_) ? open.erase(request) : std::next(request);
    }
  }
  for (OpenRequest& request : open) request.report({503, "the models have been closed"});
}

}  // namespace quire
