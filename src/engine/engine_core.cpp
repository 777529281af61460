#include "engine/engine_core.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/log.h"
#include "engine/survey.h"

namespace quire {
namespace {

/// Once a file cannot be read, every step fails.
constexpr std::chrono::seconds kBetweenFailureLogs{10};

}  // namespace

EngineCore::EngineCore(std::unique_ptr<Backend> backend, LoadedModel model, const Settings& settings,
                       const Services& services)
    : services_(services),
      executor_(std::move(backend), std::move(model),
                {settings.layout, settings.capacity(), settings.load.bound, settings.suppressed}, services.threads),
      cache_(settings.layout, settings.capacity().table_limits(), settings.prefix_cache,
             settings.vision ? settings.vision->feature_page_blocks(settings.layout.block_bytes) : 0),
      scheduler_(cache_, settings.limits, settings.vision.value_or(Vision{})) {
  cache_.pool().set_probe(settings.probe);
  publish();
}

bool EngineCore::run_step(Duration patience) {
  scheduler_.set_loading(loading_.is_loading());
  if (scheduler_.oldest() == nullptr) execute(scheduler_.schedule());
  const Plan* step = scheduler_.oldest();
  if (step == nullptr) return false;
  if (!std::exchange(is_sampled_, true)) sample(*step);

  // If the scheduler allows it, the next step goes to the device before this one's tokens have come back.
  execute(scheduler_.schedule());

  const std::optional<StepResult> result = wait(patience);
  if (!result) return true;
  result->failure.empty() ? commit(*step, *result) : discard(*step, result->failure);
  if (result->failure.empty() && step->feeds_draft) draft(*step);
  is_sampled_ = false;
  step_start_ = scheduler_.oldest() != nullptr ? std::optional(now()) : std::nullopt;
  return true;
}

void EngineCore::execute(const Plan* plan) {
  if (plan == nullptr) return;
  const Duration start = now();
  if (step_start_) ++stats_.overlapped_steps;
  step_start_ = step_start_.value_or(start);
  for (const Sequence* sequence : plan->sequences) {
    const std::optional<Duration> since = std::exchange(request_of(*sequence).queued_since, std::nullopt);
    if (since) stats_.queueing.add(std::max(start - *since, Duration()));
  }
  publish();  // The CPU's forward pass keeps this thread until it is done.
  executor_.forward(plan->batch, plan->long_rows, plan->feeds_draft);
}

void EngineCore::sample(const Plan& plan) {
  samplers_.clear();
  for (const Sequence* sequence : plan.sequences) {
    Request* request = sequence == nullptr ? nullptr : &request_of(*sequence);
    samplers_.push_back(request == nullptr || request->pooler ? nullptr : &request->sampler);
  }
  executor_.sample(plan.batch, samplers_);
}

std::optional<StepResult> EngineCore::wait(Duration patience) {
  const Duration start = now();
  const std::optional<StepResult> result = executor_.wait(patience);
  host_time_ -= now() - start;
  return result;
}

void EngineCore::commit(const Plan& plan, const StepResult& result) {
  const int entries = static_cast<int>(plan.sequences.size());
  services_.threads.for_each(entries, 1, [&](int entry) {
    if (plan.sequences[entry] == nullptr) return;
    Request& request = request_of(*plan.sequences[entry]);
    const BatchEntry& rows = plan.batch.entries[entry];
    request.pooler ? request.pool(rows, executor_.last_states(plan.batch, rows)) : request.accept(result);
  });
  // A step that has loaded weights says nothing of how long later ones will take.
  const bool has_loaded = loading_.update();
  scheduler_.commit(has_loaded ? std::nullopt : std::optional(result.timing), last_host_time_);
  for (int entry = 0; entry < entries; ++entry) {
    if (plan.sequences[entry] == nullptr) continue;
    Request& request = request_of(*plan.sequences[entry]);
    stats_.computed_tokens += request.sequence.computed() - plan.batch.entries[entry].tokens.begin;
    count_tokens(request);
    pins_.note_displaced(request.sequence);
    if (request.update.finish) retire(request);
    if (request.update.finish || !request.update.tokens.empty()) updated_.push_back(&request);
  }
  ++stats_.steps;
  stats_.model_seconds += to_seconds(result.timing.total);
}

void EngineCore::draft(const Plan& plan) {
  publish();
  const Duration start = now();
  drafter_.run_round(plan);
  const Duration spent = now() - start;
  stats_.model_seconds += to_seconds(spent);
  host_time_ -= spent;
}

void EngineCore::discard(const Plan& plan, std::string_view failure) {
  const auto end_failed = [&](const Sequence* sequence) {
    if (sequence == nullptr) return;
    Request& request = request_of(*sequence);
    request.update.failure = failure;
    end(request, FinishReason::read_failed);
  };
  // Ending a request strikes it from the plan.
  std::ranges::for_each(plan.sequences, end_failed);
  end_failed(plan.encoding);
  scheduler_.discard();

  ++stats_.failed_steps;
  if (failure_logged_at_ && now() - *failure_logged_at_ < kBetweenFailureLogs) return;
  failure_logged_at_ = now();
  log::error("a step has failed ({} so far): {}", stats_.failed_steps, failure);
}

template <typename Work>
bool EngineCore::on_device(const Work& work) {
  try {
    // Models that compute on the same threads take turns by whole steps, each of which is timed as if it were alone.
    std::optional<ThreadPool::Turn> turn;
    if (backend().steps_in_flight() == 1) turn.emplace(services_.threads);
    if (!services_.status.has_lost_device()) return work();
  } catch (const Error& error) {
    // The steps in flight never retire, so they keep their leases.
    if (error.kind() != ErrorKind::unavailable) log::error("{}", error.what());
    services_.status.lose_device();
  }
  end_all(FinishReason::lost);
  return false;
}

bool EngineCore::load_more() {
  services_.status.publish(stats_, now(), {});  // A read may hang here too.
  const bool has_more = on_device([&] { return backend().load_more(); });
  loading_.update();
  publish();
  return has_more;
}

bool EngineCore::step(Duration patience) {
  const Duration start = now();
  const std::uint64_t steps_before = stats_.steps;
  if (connector_) connector_->poll();
  restore_pins();
  const bool is_busy = on_device([&] { return run_step(patience); });
  if (tenants_.is_due_for_sweep()) sweep_tenants();
  publish();
  if (!is_busy) return false;

  const Duration spent = now() - start;
  stats_.busy_seconds += to_seconds(spent);
  host_time_ += spent;
  if (stats_.steps > steps_before) last_host_time_ = std::exchange(host_time_, {});
  return true;
}

void EngineCore::add(std::unique_ptr<Request> request) {
  Sequence& sequence = request->sequence;
  sequence.cached.scope.tenant = tenants_.id_of(request->tenant);
  if (connector_ && request->transfer) connector_->add(sequence, *std::exchange(request->transfer, std::nullopt));
  scheduler_.add(sequence);
  requests_.emplace(sequence.cached.id, std::move(request));
}

void EngineCore::pin(std::unique_ptr<Request> request, std::shared_ptr<PinOrder> order) {
  pins_.add(request->sequence.cached.id, std::move(order));
  add(std::move(request));
}

void EngineCore::unpin(SequenceId id) {
  pins_.remove(id);
  if (const auto found = requests_.find(id); found != requests_.end()) cancel(*found->second);
}

void EngineCore::restore_pins() {
  for (std::unique_ptr<Request>& request : pins_.take_due()) {
    if (!request->channel) request->channel = std::make_shared<Channel>(nullptr, [] {});
    services_.status.count_open({1, request->sequence.cached.prompt_length});
    add(std::move(request));
  }
}

void EngineCore::notify(SequenceId id) {
  const auto found = requests_.find(id);
  if (found == requests_.end()) return;
  Request& request = *found->second;
  if (!request.channel->cancelled()) return scheduler_.resume(request.sequence);
  cancel(request);
}

void EngineCore::cancel(Request& request) {
  request.is_cancelled = true;
  // Waiting for the commit keeps the progress of recurrent layers, as a checkpoint.
  if (!cache_.states().is_being_written(request.sequence.cached)) end(request, FinishReason::cancelled);
}

void EngineCore::end_all(FinishReason reason) {
  for (const auto& [id, request] : requests_) end(*request, reason);
  pins_.take_due();  // Nothing more is to be computed.
}

void EngineCore::end(Request& request, FinishReason reason) {
  if (request.update.finish) return;
  request.update.finish = reason;
  retire(request);
  updated_.push_back(&request);
}

void EngineCore::retire(Request& request) {
  Sequence& sequence = request.sequence;
  pins_.retire(request);
  if (cache_.reuses()) tenants_.note_ended(sequence.tenant(), {sequence.cached.id, request.label});
  scheduler_.remove(sequence);
  const FinishReason reason = *request.update.finish;
  if ((reason == FinishReason::cancelled || reason == FinishReason::read_failed) && sequence.offer) {
    cache_.offers().withdraw(*sequence.offer);
    sequence.offer.reset();
  }
  if (connector_) connector_->remove(sequence);
  sequence.cached.tiles.clear();  // So that its images are free by the time its reader sees the end.
}

std::size_t EngineCore::forget(const std::string& tenant) {
  const TenantId id = tenants_.id_of(tenant);
  const std::size_t free_before = cache_.pool().usage().free;
  pins_.forget(id);
  tenants_.forget_ended(id);
  scheduler_.forget(id);
  if (connector_) connector_->forget(id);
  publish();
  return (cache_.pool().usage().free - free_before) * cache_.layout().block_bytes;
}

TenantView EngineCore::view(const std::string& tenant) {
  const TenantId id = tenants_.id_of(tenant);
  std::vector<const Request*> own;
  for (const auto& [number, request] : requests_) {
    if (request->sequence.tenant() == id && !request->update.finish) own.push_back(request.get());
  }
  TenantView view = survey(cache_, id, std::move(own));
  view.tally = tenants_.tally(id);
  view.conversations = survey_conversations(cache_.index(), id, tenants_.ended(id));
  return view;
}

void EngineCore::sweep_tenants() {
  std::set<TenantId> busy;
  for (const auto& [id, request] : requests_) busy.insert(request->sequence.tenant());
  tenants_.sweep([&](TenantId tenant) {
    if (busy.contains(tenant) || cache_.holds_any_of(tenant)) return false;
    scheduler_.retire(tenant);
    return true;
  });
}

void EngineCore::count_tokens(Request& request) {
  const CachedSequence& cached = request.sequence.cached;
  const int generated = static_cast<int>(std::ranges::count(request.update.tokens, false, &TokenEvent::in_prompt));
  TokenTally gained{.generated_tokens = static_cast<std::uint64_t>(generated)};
  if (cached.computed() >= TokenIndex(cached.prompt_length) && !std::exchange(request.prompt_counted, true)) {
    gained.prompt_tokens = cached.prompt_length;
    gained.cached_tokens = cached.reused_tokens();
    if (connector_) connector_->prompt_done(request.sequence);
  }
  stats_.add(gained);
  tenants_.tally(cached.scope.tenant).add(gained);
  if (generated == 0) return;
  const Duration time = now();
  if (const std::optional<Duration> last = std::exchange(request.last_token_at, time)) {
    stats_.token_gaps.add(time - *last, generated);
  }
}

void EngineCore::publish() {
  EngineStatus::Load ended;
  for (const Request* request : updated_) {
    if (request->update.finish) ended.add(request->sequence.cached.prompt_length);
  }
  survey(cache_, scheduler_, stats_);
  services_.status.publish(stats_, step_start_, ended);
  for (Request* request : updated_) {
    request->update.cached_tokens = request->sequence.cached.reused_tokens();
    request->update.matched_tokens = request->sequence.cached.matched_tokens();
    const bool keeps_up = request->channel->publish(request->update);
    if (request->update.finish) {
      requests_.erase(SequenceId{request->sequence.cached.id});
    } else if (!keeps_up) {
      scheduler_.stall(request->sequence);
    }
  }
  updated_.clear();
}

}  // namespace quire
