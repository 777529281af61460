#include "engine/engine_thread.h"

#include <future>
#include <mutex>

#include "base/log.h"
#include "base/wakeup.h"

namespace quire {
namespace {

/// How long the thread waits for a device before it looks at its commands again.
constexpr std::chrono::milliseconds kPatience{2};

/// For a flush or a deletion.
constexpr std::chrono::seconds kLongestWaitForTiers{10};

}  // namespace

class EngineThread::CommandQueue {
 public:
  template <typename Command>
  void post(Command command) {
    {
      const std::lock_guard lock(mutex_);
      commands_.emplace_back(std::move(command));
    }
    wake();
  }

  /// Gives the future of what `query` returns.
  template <typename Query>
  auto ask(Query query) {
    std::packaged_task task(std::move(query));
    auto answer = task.get_future();
    post(std::move(task));
    return answer;
  }

  void wake() { wakeup_.notify(); }

  /// Sleeps until a wake-up or for `longest`, and then runs all that has been posted, in order.
  void run(std::optional<Duration> longest) {
    if (!longest) wakeup_.wait();
    if (longest > Duration()) wakeup_.wait_for(*longest);
    std::unique_lock lock(mutex_);
    std::vector<std::packaged_task<void()>> due = std::exchange(commands_, {});
    lock.unlock();
    for (std::packaged_task<void()>& command : due) {
      command();
      command.get_future().get();  // What it threw must not be lost.
    }
  }

 private:
  Wakeup wakeup_;
  std::mutex mutex_;
  std::vector<std::packaged_task<void()>> commands_;
};

EngineThread::EngineThread(std::unique_ptr<Backend> backend, LoadedModel model, const Settings& settings,
                           const EngineOptions& options, ThreadPool& threads, std::unique_ptr<ModelIdentity> identity)
    : status_(settings.limits.sequences + options.max_queue),
      commands_(std::make_shared<CommandQueue>()),
      core_(std::move(backend), std::move(model), settings, {threads, status_, system_clock()}),
      identity_(std::move(identity)) {
  if (identity_ || settings.host_cache_bytes > 0) {
    connector_ = &core_.connect<TierConnector>(options, settings.host_cache_bytes, [this] { commands_->wake(); });
  }
  if (identity_) {
    identity_->find(std::bind_front(&TierConnector::set_model, connector_), TierSet::needs_digests(options));
  }
  thread_ = std::thread([this] { run(); });
}

EngineThread::~EngineThread() {
  commands_->post([this] { is_stopping_ = true; });
  thread_.join();
}

void EngineThread::run() {
  for (commands_->run(Duration()); !is_stopping_;) {
    const bool is_busy = core_.step(kPatience) || core_.load_more();
    commands_->run(is_busy ? Duration() : longest_sleep());
  }
  shut_down();
}

std::optional<Duration> EngineThread::longest_sleep() const {
  const std::optional<Duration> due = connector_ != nullptr ? connector_->due() : std::nullopt;
  return due ? std::optional(*due - system_clock().elapsed()) : std::nullopt;
}

void EngineThread::shut_down() {
  core_.end_all(FinishReason::cancelled);
  while (core_.step(kPatience)) {
  }
  if (connector_ == nullptr) return;
  await_digest();
  const Duration deadline = system_clock().elapsed() + kLongestWaitForTiers;
  for (; connector_->pending_writes() > 0; connector_->poll()) {
    const Duration left = deadline - system_clock().elapsed();
    if (left <= Duration()) return log::warning("{} pages were not written in time", connector_->pending_writes());
    commands_->run(left);
  }
}

/// A short run would otherwise never leave its pages, nor a digest for the next.
void EngineThread::await_digest() {
  PostponedSaves& postponed = connector_->postponed();
  if (postponed.pending() == 0) return;
  if (!is_shutdown_limited_) {
    log::info("waiting for the weights to be hashed, in order to save the cache");
    for (; postponed.pending() > 0; connector_->poll()) commands_->run(std::nullopt);
  } else if (!identity_->ends_within(kLongestWaitForTiers)) {
    log::warning("{} pages were not written, since the weights are not hashed yet", postponed.pending());
    postponed.clear();
  }
}

std::vector<Stream> EngineThread::admit(std::span<const std::unique_ptr<Request>> requests,
                                        const std::function<void()>& on_update) {
  for (const auto& request : requests) {
    if (connector_ != nullptr) connector_->prepare(request->sequence, *request->transfer);
  }
  EngineStatus::Load load;
  for (const auto& request : requests) load.add(request->sequence.cached.prompt_length);
  status_.admit(load);

  std::vector<Stream> streams;
  for (const auto& request : requests) {
    const SequenceId id = request->sequence.cached.id = ++last_id_;
    // A stream may outlive the engine, but then nothing runs its command.
    request->channel = std::make_shared<Channel>(on_update, [this, queue = std::weak_ptr(commands_), id] {
      if (const auto commands = queue.lock()) commands->post([this, id] { core_.notify(id); });
    });
    streams.emplace_back(request->channel);
  }
  return streams;
}

std::vector<Stream> EngineThread::submit(std::vector<std::unique_ptr<Request>> requests,
                                         const std::function<void()>& on_update) {
  std::vector<Stream> streams = admit(requests, on_update);
  commands_->post([this, requests = std::move(requests)]() mutable {
    for (std::unique_ptr<Request>& request : requests) core_.add(std::move(request));
  });
  return streams;
}

std::unique_ptr<Pin> EngineThread::pin(std::shared_ptr<PinOrder> order, const std::function<void()>& on_update) {
  std::unique_ptr<Request> request = order->make_request();
  Stream stream = std::move(admit({&request, 1}, on_update).front());
  const SequenceId id = request->sequence.cached.id;
  commands_->post([this, order, request = std::move(request)]() mutable { core_.pin(std::move(request), order); });
  return std::make_unique<Pin>(std::move(order), std::move(stream), [this, queue = std::weak_ptr(commands_), id] {
    if (const auto commands = queue.lock()) commands->post([this, id] { core_.unpin(id); });
  });
}

/// The tiers come first, so that nothing is restored from them into the memory that has just been cleared.
ClearedCache EngineThread::forget(const std::string& tenant) {
  const std::vector<Digest> models = identity_ ? identity_->related_digests() : std::vector<Digest>();
  const tiers::Deletion deletion = tiers::Deletion::of(tenant, core_.tenants().enrolled(), models);
  const auto deleters = connector_ != nullptr ? connector_->tier_set().deleters() : std::vector<tiers::Deleter*>();
  for (tiers::Deleter* deleter : deleters) deleter->start(deletion);

  std::future<std::size_t> freed_bytes = commands_->ask([this, tenant] {
    if (connector_ != nullptr) connector_->forget_copies(tiers::tag_of(tenant));
    return core_.forget(tenant);
  });
  const Duration deadline = system_clock().elapsed() + kLongestWaitForTiers;
  if (freed_bytes.wait_for(kLongestWaitForTiers) != std::future_status::ready) return {.tiers_cleared = false};
  ClearedCache cleared{freed_bytes.get()};
  for (tiers::Deleter* deleter : deleters) {
    if (!deleter->await(deletion.tenant, deadline)) cleared.tiers_cleared = false;
  }
  return cleared;
}

TenantView EngineThread::view(const std::string& tenant) {
  return commands_->ask([&] { return core_.view(tenant); }).get();
}

std::optional<std::string_view> EngineThread::fault() {
  return status_.fault(core_.backend().weight_usage(), system_clock().elapsed());
}

EngineStats EngineThread::stats() const {
  EngineStats stats = status_.stats();
  stats.weights = core_.backend().weight_usage();
  stats.device = core_.backend().device_usage();
  if (connector_ == nullptr) return stats;
  stats.tiers = connector_->tier_set().stats();
  stats.pending_writes = connector_->pending_writes();
  stats.handovers = connector_->handovers().size();
  return stats;
}

}  // namespace quire
