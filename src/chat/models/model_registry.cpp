#include "chat/models/model_registry.h"

#include <algorithm>

#include <fmt/format.h>

#include "base/log.h"
#include "base/memory.h"
#include "base/strings.h"

namespace quire {
namespace {

std::vector<std::string> adapter_names(const ChatModel& model) {
  std::vector<std::string> names;
  for (const AdapterInfo& adapter : model.engine.info().adapters) {
    if (!adapter.name.empty()) names.push_back(adapter.name);
  }
  return names;
}

/// Ollama's clients add a tag to a name that has none, and its names have no letter case.
std::string loose_name(std::string_view name) {
  constexpr std::string_view kDefaultTag = ":latest";
  if (name.ends_with(kDefaultTag)) name.remove_suffix(kDefaultTag.size());
  return lower_case(name);
}

}  // namespace

ModelRegistry::ModelRegistry(std::vector<OfferedModel> models, std::size_t most_caches) : most_caches_(most_caches) {
  for (OfferedModel& offer : models) slots_.push_back({std::move(offer)});
  loader_ = std::jthread([this](const std::stop_token& stop) { run(stop); });
}

ModelRegistry::ModelRegistry(std::string name, std::unique_ptr<ChatModel> model)
    : takes_any_name_(adapter_names(*model).empty()) {
  OfferedModel offer{{std::move(name)}, adapter_names(*model), ModelCard::of(*model)};
  slots_.push_back({.offer = std::move(offer), .model = std::move(model), .loads = 1});
}

ModelRegistry::~ModelRegistry() {
  loader_ = {};
  for (const Slot& slot : slots_) {
    if (slot.model && is_shutdown_limited_) slot.model->engine.limit_shutdown();
  }
}

ModelRegistry::Match ModelRegistry::find(const ModelChoice& choice) const {
  if (choice.name.empty()) {
    const auto able = std::ranges::find(slots_, choice.task, [](const Slot& slot) { return slot.offer.card.task; });
    return {able == slots_.end() ? 0 : static_cast<std::size_t>(able - slots_.begin())};
  }
  for (const bool is_exact : {true, false}) {
    const std::string loose = loose_name(choice.name);
    const auto matches = [&](const std::string& name) {
      return is_exact ? name == choice.name : loose_name(name) == loose;
    };
    for (std::size_t slot = 0; slot < slots_.size(); ++slot) {
      const OfferedModel& offer = slots_[slot].offer;
      if (std::ranges::any_of(offer.names, matches)) return {slot};
      if (const auto found = std::ranges::find_if(offer.adapters, matches); found != offer.adapters.end()) {
        return {slot, *found};
      }
    }
  }
  if (takes_any_name_) {
    // Clients hard-code the names of models.
    if (!has_warned_of_name_.exchange(true)) {
      log::warning("a request asked for the model '{:.100}'; {} answers to every name", choice.name, first_name());
    }
    return {};
  }
  std::vector<std::string_view> names;
  for (const Slot& slot : slots_) {
    names.emplace_back(slot.offer.names.front());
    names.insert(names.end(), slot.offer.adapters.begin(), slot.offer.adapters.end());
  }
  throw Error(
      ErrorKind::not_found,
      fmt::format("The model '{:.100}' does not exist here. This server has: {}", choice.name, fmt::join(names, ", ")),
      "model");
}

std::unique_ptr<ModelLease> ModelRegistry::acquire(const ModelChoice& choice, std::function<void()> wake) {
  const std::lock_guard lock(mutex_);
  Match match = find(choice);
  Slot& slot = slots_[match.slot];
  std::unique_ptr<ModelLease> lease(new ModelLease(*this, slot));
  lease->adapter_ = std::move(match.adapter);
  lease->arrival_ = ++clock_;
  if (slot.model && !slot.is_draining) {
    lease->model_ = slot.model.get();
    ++slot.users;
    slot.last_use = clock_;
  } else {
    lease->wake_ = std::move(wake);
    slot.waiting.push_back(lease.get());
    changed_.notify_all();
  }
  return lease;
}

std::vector<std::unique_ptr<ModelLease>> ModelRegistry::observe() {
  std::vector<std::unique_ptr<ModelLease>> leases;
  const std::lock_guard lock(mutex_);
  for (Slot& slot : slots_) {
    if (!slot.model) continue;
    ModelLease& lease = *leases.emplace_back(new ModelLease(*this, slot));
    lease.only_observes_ = true;
    lease.model_ = slot.model.get();
    ++slot.observers;
  }
  return leases;
}

void ModelRegistry::release(ModelLease& lease) {
  const std::lock_guard lock(mutex_);
  Slot& slot = lease.slot_;
  if (lease.model_ == nullptr) {
    slot.waiting.remove(&lease);
  } else if (lease.only_observes_) {
    --slot.observers;
  } else {
    --slot.users;
    slot.last_use = ++clock_;
  }
  if (slot.users == 0) changed_.notify_all();
}

ModelStatus ModelRegistry::status_of(const Slot& slot) {
  const OfferedModel& offer = slot.offer;
  return {offer.names.front(), offer.adapters, offer.card, slot.model != nullptr, slot.loads, slot.failed_loads};
}

std::vector<ModelStatus> ModelRegistry::list() const {
  const std::lock_guard lock(mutex_);
  std::vector<ModelStatus> all;
  std::ranges::transform(slots_, std::back_inserter(all), status_of);
  return all;
}

ModelStatus ModelRegistry::describe(const ModelChoice& choice) const {
  const std::lock_guard lock(mutex_);
  return status_of(slots_[find(choice).slot]);
}

void ModelRegistry::enroll(const std::vector<std::string>& tenants) {
  const std::lock_guard lock(mutex_);
  for (const std::string& tenant : tenants) {
    tenants_.push_back(tenant);
    for (const Slot& slot : slots_) {
      if (slot.model) slot.model->engine.enroll(tenant);
    }
  }
}

void ModelRegistry::set_load_listener(LoadListener listener) {
  const std::lock_guard lock(listener_mutex_);
  listener_ = std::move(listener);
}

ModelRegistry::Slot* ModelRegistry::next_to_load() {
  Slot* next = nullptr;
  for (Slot& slot : slots_) {
    if (slot.waiting.empty()) continue;
    if (next == nullptr || slot.waiting.front()->arrival_ < next->waiting.front()->arrival_) next = &slot;
  }
  return next;
}

void ModelRegistry::run(const std::stop_token& stop) {
  while (true) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, stop, [&] { return next_to_load() != nullptr; });
    if (stop.stop_requested()) return;
    Slot& next = *next_to_load();
    lock.unlock();
    load(next, stop);
  }
}

void ModelRegistry::load(Slot& slot, const std::stop_token& stop) {
  // Only this thread changes which models are loaded, and their cards.
  const auto has_cache = [](const Slot& one) { return one.model && one.offer.card.has_cache(); };
  std::unique_ptr<ChatModel> model;
  std::optional<Error> failure;
  try {
    if (slot.offer.card.has_cache() && std::cmp_greater_equal(std::ranges::count_if(slots_, has_cache), most_caches_)) {
      unload_one(/*needs_cache=*/true, stop);
    }
    model = slot.offer.load([&] { return unload_one(/*needs_cache=*/false, stop); });
    const std::lock_guard lock(listener_mutex_);
    if (listener_) listener_(slot.offer.names.front(), *model);
  } catch (const std::exception& error) {
    const auto* known = dynamic_cast<const Error*>(&error);
    failure.emplace(known != nullptr ? known->kind() : ErrorKind::io,
                    fmt::format("the model {} could not be loaded: {}", slot.offer.names.front(), error.what()));
    log::error("{}", failure->what());
  }

  const std::lock_guard lock(mutex_);
  ++(model ? slot.loads : slot.failed_loads);
  if (model) {
    for (const std::string& tenant : tenants_) model->engine.enroll(tenant);
    slot.offer.card = ModelCard::of(*model);
    slot.model = std::move(model);
    slot.last_use = ++clock_;
  }
  settle_waiting(slot, failure);
}

/// All of them at once, so each load serves somebody, however soon the model has to go again.
void ModelRegistry::settle_waiting(Slot& slot, const std::optional<Error>& failure) {
  for (ModelLease* lease : std::exchange(slot.waiting, {})) {
    lease->model_ = slot.model.get();
    if (failure) lease->failure_.emplace(failure->kind(), failure->what());  // A plain copy would share its text.
    slot.users += slot.model ? 1 : 0;
    if (lease->wake_) lease->wake_();
  }
  changed_.notify_all();
}

ModelRegistry::Slot* ModelRegistry::least_recently_used(bool needs_cache, bool needs_idle) {
  Slot* oldest = nullptr;
  for (Slot& slot : slots_) {
    if (!slot.model || (needs_cache && !slot.offer.card.has_cache()) || (needs_idle && slot.users > 0)) continue;
    if (oldest == nullptr || slot.last_use < oldest->last_use) oldest = &slot;
  }
  return oldest;
}

bool ModelRegistry::unload_one(bool needs_cache, const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  Slot* drained = least_recently_used(needs_cache, /*needs_idle=*/false);
  if (drained == nullptr) return false;
  Slot* idle = nullptr;
  drained->is_draining = true;
  changed_.wait(lock, stop, [&] { return (idle = least_recently_used(needs_cache, /*needs_idle=*/true)) != nullptr; });
  drained->is_draining = false;
  if (drained != idle) settle_waiting(*drained);
  if (idle == nullptr) fail(ErrorKind::unavailable, "the server is shutting down");

  std::unique_ptr<ChatModel> model = std::move(idle->model);
  changed_.wait(lock, [&] { return idle->observers == 0; });
  lock.unlock();
  log::info("unloading {}, to make room", idle->offer.names.front());
  model.reset();
  return_free_memory();
  return true;
}

bool ModelLease::is_ready() const {
  const std::lock_guard lock(registry_.mutex_);
  if (failure_) throw Error(failure_->kind(), failure_->what());
  return model_ != nullptr;
}

ChatModel& ModelLease::wait() const {
  std::unique_lock lock(registry_.mutex_);
  registry_.changed_.wait(lock, [&] { return model_ != nullptr || failure_; });
  if (failure_) throw Error(failure_->kind(), failure_->what());
  return *model_;
}

}  // namespace quire
