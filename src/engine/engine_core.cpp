#include "engine/engine_core.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/log.h"
#include "engine/survey.h"

namespace quire {
namespace {

/// Bounds the memory of the queue's prompts, at 256 MiB.
constexpr std::int64_t kMostOpenPromptTokens = std::int64_t{64} << 20;

constexpr std::chrono::milliseconds kBetweenMails{2};

/// For a flush or a deletion.
constexpr std::chrono::seconds kLongestWaitForTiers{10};

}  // namespace

Loop::Loop(Executor executor, ThreadPool& threads, const Settings& settings, const EngineOptions& options)
    : executor_(std::move(executor)),
      cache_(settings.layout, settings.pool_blocks, options.prefix_cache,
             settings.vision ? settings.vision->feature_page_blocks(settings.layout.block_bytes) : 0),
      scheduler_(cache_, settings.limits, settings.vision.value_or(Vision{})),
      threads_(threads),
      samplers_(threads.size()),
      most_open_requests_(settings.limits.sequences + options.max_queue) {
  cache_.set_probe(settings.probe);
  if (settings.digest) {
    connector_ = std::make_unique<TierConnector>(KvConnector::Parts{executor_.backend(), cache_, scheduler_}, options,
                                                 *settings.digest, [this] { inbox_->post([](Mail& /*mail*/) {}); });
  }
  publish();
  thread_ = std::thread([this] { run(); });
}

Loop::~Loop() {
  inbox_->post([](Mail& mail) { mail.stop = true; });
  thread_.join();
}

void Loop::run() {
  for (std::optional<Duration> sleep;;) {
    Mail mail = inbox_->take(sleep);
    const Duration start = system_clock().elapsed();
    read(std::move(mail));
    if (is_stopping_) return flush_writes();

    poll_connector();
    Plan* plan = scheduler_.schedule();
    sleep = plan == nullptr ? longest_sleep() : Duration();
    if (plan != nullptr) step_start_ = start;
    publish();
    if (plan == nullptr) continue;
    step(*plan);
    step_start_.reset();
    publish();
    counts_.busy_seconds += to_seconds(system_clock().elapsed() - start);
  }
}

void Loop::step(Plan& plan) {
  const std::optional<StepTiming> timing = run_on_device(plan.batch);
  // A step that never retires keeps its leases, and no other is planned.
  if (!timing) return end_all(FinishReason::lost);
  sample(plan);
  scheduler_.commit(plan, *timing);
  account(plan);
  counts_.model_seconds += to_seconds(timing->total);
}

std::optional<StepTiming> Loop::run_on_device(const Batch& batch) {
  try {
    executor_.start(batch);
    while (!executor_.has_retired(kBetweenMails)) {
      read(inbox_->take(Duration()));
      poll_connector();
      publish();
    }
    return executor_.finish();
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::unavailable) log::error("{}", error.what());
    has_lost_device_ = true;
    return std::nullopt;
  }
}

void Loop::end_all(FinishReason reason) {
  for (const auto& [id, request] : requests_) end(*request, reason);
  publish();
}

void Loop::poll_connector() {
  if (connector_) connector_->poll();
}

std::optional<Duration> Loop::longest_sleep() const {
  const std::optional<Duration> due = connector_ ? connector_->due() : std::nullopt;
  return due ? std::optional(*due - system_clock().elapsed()) : std::nullopt;
}

void Loop::flush_writes() {
  const Duration deadline = system_clock().elapsed() + kLongestWaitForTiers;
  for (poll_connector(); connector_ && connector_->pending_writes() > 0; poll_connector()) {
    const Duration left = deadline - system_clock().elapsed();
    if (left <= Duration()) return log::warning("{} pages were not written in time", connector_->pending_writes());
    inbox_->take(left);
  }
}

void Loop::read(Mail mail) {
  for (auto& [tenant, request] : mail.arrivals) {
    request->sequence.cached.scope.tenant = tenants_.id_of(tenant);
    if (connector_) connector_->add(request->sequence, *std::move(request->transfer));
    scheduler_.add(request->sequence);
    requests_.emplace(request->sequence.cached.id, std::move(request));
  }
  for (const std::uint64_t id : mail.alerts) {
    const auto found = requests_.find(id);
    if (found == requests_.end()) continue;
    Request& request = *found->second;
    if (request.channel->cancelled()) {
      end(request, FinishReason::cancelled);
    } else {
      scheduler_.resume(request.sequence);
    }
  }
  is_stopping_ = is_stopping_ || mail.stop;
  if (is_stopping_ || has_lost_device_) end_all(is_stopping_ ? FinishReason::cancelled : FinishReason::lost);
  for (Mail::Look& look : mail.looks) look.view.set_value(look_at(tenants_.id_of(look.tenant)));
  for (Mail::Forget& forget : mail.forgets) {
    const TenantId tenant = tenants_.id_of(forget.tenant);
    const std::size_t free_before = cache_.pool().usage().free;
    scheduler_.forget(tenant);
    if (connector_) connector_->forget(tenant);
    publish();
    forget.freed_bytes.set_value((cache_.pool().usage().free - free_before) * cache_.layout().block_bytes);
  }
  if (tenants_.is_due_for_sweep()) sweep_tenants();
}

void Loop::sweep_tenants() {
  std::set<TenantId> busy;
  for (const auto& [id, request] : requests_) busy.insert(request->sequence.cached.scope.tenant);
  tenants_.sweep([&](TenantId tenant) {
    if (busy.contains(tenant) || cache_.holds_any_of(tenant)) return false;
    scheduler_.retire(tenant);
    return true;
  });
}

void Loop::end(Request& request, FinishReason reason) {
  if (request.update.finish) return;
  request.update.finish = reason;
  remove(request);
  updated_.push_back(&request);
}

void Loop::remove(Request& request) {
  scheduler_.remove(request.sequence);
  if (request.update.finish == FinishReason::cancelled && request.sequence.offer) {
    cache_.offers().withdraw(*std::exchange(request.sequence.offer, std::nullopt));
  }
  if (connector_) connector_->remove(request.sequence);
}

void Loop::sample(const Plan& plan) {
  const Batch& batch = plan.batch;
  threads_.run(static_cast<int>(batch.entries.size()), [&](int index, int thread) {
    if (plan.sequences[index] == nullptr) return;
    const BatchEntry& entry = batch.entries[index];
    Request& request = *requests_.at(plan.sequences[index]->cached.id);
    const auto first = std::ranges::lower_bound(batch.output_rows, entry.first_row);
    const auto last = std::ranges::lower_bound(batch.output_rows, entry.first_row + entry.tokens.size());
    for (auto row = first; row != last; ++row) {
      request.consume(entry.tokens.begin + (*row - entry.first_row), batch.tokens[*row],
                      executor_.logits(row - batch.output_rows.begin()), samplers_[thread]);
    }
    if (first != last) request.propose();
  });
}

void Loop::account(const Plan& plan) {
  ++counts_.steps;
  for (std::size_t index = 0; index < plan.sequences.size(); ++index) {
    if (plan.sequences[index] == nullptr) continue;
    Request& request = *requests_.at(plan.sequences[index]->cached.id);
    counts_.computed_tokens += request.sequence.computed() - plan.batch.entries[index].tokens.begin;
    account(request);
    if (request.update.finish) remove(request);
    if (request.update.finish || !request.update.tokens.empty()) updated_.push_back(&request);
  }
}

void Loop::account(Request& request) {
  const Duration now = system_clock().elapsed();
  if (const std::optional<Duration> since = std::exchange(request.queued_since, std::nullopt)) {
    counts_.queueing.add(std::max(step_start_.value_or(now) - *since, Duration()));
  }
  const int generated = static_cast<int>(std::ranges::count(request.update.tokens, false, &TokenEvent::in_prompt));
  TokenTally gained{.generated_tokens = static_cast<std::uint64_t>(generated)};
  if (request.sequence.computed() >= TokenIndex(request.sequence.cached.prompt_length) &&
      !std::exchange(request.prompt_counted, true)) {
    gained.prompt_tokens = request.sequence.cached.prompt_length;
    gained.cached_tokens = request.sequence.cached.reused_tokens();
    if (connector_) connector_->prompt_done(request.sequence);
  }
  counts_.add(gained);
  tenants_.tally(request.sequence.cached.scope.tenant).add(gained);
  if (generated == 0) return;
  if (const std::optional<Duration> last = std::exchange(request.last_token_at, now)) {
    counts_.token_gaps.add(now - *last, generated);
  }
}

TenantView Loop::look_at(TenantId tenant) {
  std::vector<const Request*> own;
  for (const auto& [id, request] : requests_) {
    if (request->sequence.cached.scope.tenant == tenant && !request->update.finish) own.push_back(request.get());
  }
  TenantView view = survey(cache_, tenant, std::move(own));
  view.tally = tenants_.tally(tenant);
  return view;
}

void Loop::publish() {
  const PoolUsage& usage = cache_.pool().usage();
  const std::size_t block_bytes = cache_.layout().block_bytes;
  counts_.total_bytes = cache_.pool().size() * block_bytes;
  counts_.used_bytes = (usage.held + usage.leased) * block_bytes;
  counts_.cached_bytes = usage.cached * block_bytes;
  counts_.free_bytes = usage.free * block_bytes;
  counts_.checkpoints = cache_.states().checkpoints();
  counts_.checkpoint_bytes = cache_.states().checkpoints() * cache_.layout().state_blocks * block_bytes;
  counts_.evicted_bytes = cache_.allocator().evicted_blocks() * block_bytes;
  counts_.running = scheduler_.running();
  counts_.preemptions = scheduler_.preemptions();
  counts_.drafted_tokens = scheduler_.drafted_tokens();
  counts_.accepted_tokens = scheduler_.accepted_tokens();
  counts_.encoded_tiles = scheduler_.encoder().encoded_tiles();
  {
    const std::lock_guard lock(mutex_);
    published_ = counts_;
    published_step_start_ = step_start_;
    for (const Request* request : updated_) {
      if (!request->update.finish) continue;
      --open_requests_;
      open_prompt_tokens_ -= request->sequence.cached.prompt_length;
    }
  }
  for (Request* request : updated_) {
    if (request->update.finish) request->sequence.cached.tiles.clear();
    request->update.cached_tokens = request->sequence.cached.reused_tokens();
    const bool keeping_up = request->channel->publish(request->update);
    if (request->update.finish) {
      requests_.erase(std::uint64_t{request->sequence.cached.id});
    } else if (!keeping_up) {
      scheduler_.stall(request->sequence);
    }
  }
  updated_.clear();
}

std::vector<Stream> Loop::submit(std::vector<Mail::Arrival> arrivals, const std::function<void()>& on_update) {
  if (has_lost_device_) throw Error(ErrorKind::unavailable, std::string(kDeviceLost));
  std::int64_t tokens = 0;
  for (const auto& [tenant, request] : arrivals) tokens += request->sequence.cached.prompt_length;
  {
    const std::lock_guard lock(mutex_);
    const bool full = open_requests_ + std::ssize(arrivals) > most_open_requests_ ||
                      open_prompt_tokens_ + tokens > kMostOpenPromptTokens;
    if (full && open_requests_ > 0) {
      fail(ErrorKind::queue_full, "The queue is full, with {} sequences and {} prompt tokens. Try again shortly.",
           open_requests_, open_prompt_tokens_);
    }
    open_requests_ += static_cast<int>(arrivals.size());
    open_prompt_tokens_ += tokens;
    for (const auto& [tenant, request] : arrivals) request->sequence.cached.id = ++last_id_;
  }

  std::vector<Stream> streams;
  for (const auto& [tenant, request] : arrivals) {
    request->channel =
        std::make_shared<Channel>(on_update, [inbox = std::weak_ptr(inbox_), id = request->sequence.cached.id] {
          if (const std::shared_ptr<Inbox> open = inbox.lock())
            open->post([&](Mail& mail) { mail.alerts.push_back(id); });
        });
    streams.emplace_back(request->channel);
  }
  inbox_->post([&](Mail& mail) { std::ranges::move(arrivals, std::back_inserter(mail.arrivals)); });
  return streams;
}

/// The tiers come first, so that nothing is restored from them into the memory that has just been cleared.
ClearedCache Loop::forget(const std::string& tenant, std::span<const Digest> models) {
  const tiers::Deletion deletion = tiers::Deletion::of(tenant, tenants_.enrolled(), models);
  const std::vector<tiers::Deleter*> deleters =
      connector_ ? connector_->tier_set().deleters() : std::vector<tiers::Deleter*>();
  for (tiers::Deleter* deleter : deleters) deleter->start(deletion);

  std::future<std::size_t> freed_bytes;
  inbox_->post(
      [&](Mail& mail) { freed_bytes = mail.forgets.emplace_back(Mail::Forget{tenant}).freed_bytes.get_future(); });
  const Duration deadline = system_clock().elapsed() + kLongestWaitForTiers;
  if (freed_bytes.wait_for(kLongestWaitForTiers) != std::future_status::ready) return {.tiers_cleared = false};
  ClearedCache cleared{freed_bytes.get()};
  for (tiers::Deleter* deleter : deleters) {
    if (!deleter->await(deletion.tenant, deadline)) cleared.tiers_cleared = false;
  }
  return cleared;
}

TenantView Loop::view(const std::string& tenant) {
  std::future<TenantView> result;
  inbox_->post([&](Mail& mail) { result = mail.looks.emplace_back(Mail::Look{tenant}).view.get_future(); });
  return result.get();
}

EngineStats Loop::stats() const {
  std::unique_lock lock(mutex_);
  EngineStats stats = published_;
  stats.waiting = open_requests_ - stats.running;
  lock.unlock();
  stats.device = executor_.backend().device_usage();
  if (!connector_) return stats;
  stats.tiers = connector_->tier_set().stats();
  stats.pending_writes = connector_->pending_writes();
  stats.handovers = connector_->handovers().size();
  return stats;
}

Duration Loop::step_age() const {
  const std::lock_guard lock(mutex_);
  return published_step_start_ ? system_clock().elapsed() - *published_step_start_ : Duration();
}

}  // namespace quire
