#include "dialects/pins/pin_registry.h"

#include <algorithm>

#include "base/log.h"
#include "base/units.h"
#include "chat/pinned_prefix.h"
#include "dialects/endpoints.h"

namespace quire {

std::string PinStatus::json() const {
  return json_object([&](JsonWriter& json) {
    json.member("object", "cache.pin").member("name", name).member("model", model).member("created", created);
    json.member("tokens", tokens).member("bytes", bytes).member("held", is_held);
  });
}

PinRegistry::PinRegistry(ModelRegistry& models, RequestHistory& history,
                         const std::optional<std::filesystem::path>& cache_dir)
    : models_(models), history_(history), table_(cache_dir) {
  models_.set_load_listener(std::bind_front(&PinRegistry::pin_stored, this));
}

PinRegistry::~PinRegistry() {
  models_.set_load_listener(nullptr);
}

void PinRegistry::restore(const std::set<std::string>& tenants) {
  const std::vector<ModelStatus> offered = models_.list();
  try {
    const std::scoped_lock lock(table_mutex_, mutex_);
    for (const std::string& tenant : tenants) {
      for (PinDefinition& pin : table_.read(tenant)) {
        if (std::ranges::count(offered, pin.model, &ModelStatus::name) > 0)
          entries_.push_back({tenant, std::move(pin)});
      }
    }
  } catch (const Error& error) {
    log::warning("{}", error.what());
  }
  for (const auto& loaded : models_.observe()) pin_stored(loaded->model_name(), loaded->model());
}

void PinRegistry::pin_stored(const std::string& name, ChatModel& model) {
  const std::lock_guard lock(mutex_);
  for (Entry& entry : entries_) {
    if (entry.definition.model == name) entry.bytes = 0;
  }
  for (Entry& entry : entries_) {
    if (entry.definition.model != name || entry.is_draft) continue;
    entry.pin.reset();
    try {
      Prefix prefix = read_prefix(model, entry, openai::kPins.read(Field::parse(entry.definition.body), {}));
      take_room(entry, model.engine, static_cast<int>(prefix.request.prompt.size()));
      entry.pin = model.engine.pin(std::move(prefix.request));
      std::move(prefix.finder).remember_pin();
    } catch (const Error& error) {
      entry.bytes = 0;
      log::warning("the pin '{}' is not held: {}", entry.definition.name, error.what());
    }
  }
}

PinRegistry::Prefix PinRegistry::read_prefix(const ChatModel& model, const Entry& entry, ParsedRequest request) {
  const Conversation* conversation = request.conversation ? &*request.conversation : nullptr;
  Prompt prompt = conversation != nullptr ? pinned_prefix(model, *conversation)
                                          : pinned_prefix(model, std::move(request.raw_prompts.front()));
  EngineRequest own{
      .adapter = entry.definition.adapter, .tenant = entry.tenant, .cache_salt = request.generation.request.cache_salt};
  MissFinder finder(history_, {entry.definition.model, model.engine, own, prompt, conversation});
  own.prompt = std::move(prompt.tokens);
  own.chat = std::move(prompt.chat);
  return {std::move(own), std::move(finder)};
}

void PinRegistry::take_room(Entry& entry, const Engine& engine, int tokens) const {
  std::size_t own = 0;
  std::size_t all = 0;
  for (const Entry& other : entries_) {
    if (other.definition.model != entry.definition.model || (other.has_name_of(entry) && !other.is_draft)) continue;
    all += other.bytes;
    own += other.tenant == entry.tenant ? other.bytes : 0;
  }
  const std::size_t bytes = engine.pin_bytes(tokens);
  const std::size_t pool = engine.info().cache_bytes;
  entry.tokens = tokens;
  if (own + bytes > pool / kTenantShare) {
    fail_field("prompt",
               "has {} tokens, which take {}, but your pins may take a quarter of the cache, {}, and take {} already; "
               "delete a pin, or raise --cache-memory",
               tokens, format_size(bytes), format_size(pool / kTenantShare), format_size(own));
  }
  if (all + bytes > pool / kTotalShare) {
    fail_field(
        "prompt",
        "takes {}, but the pins of all tenants may take only half of the cache; delete a pin, or raise --cache-memory",
        format_size(bytes));
  }
  entry.bytes = bytes;
}

void PinRegistry::require_within_limits(const Entry& entry) const {
  std::size_t count = 1;
  std::size_t body_bytes = entry.definition.body.size();
  for (const Entry& other : entries_) {
    if (other.tenant != entry.tenant || (other.has_name_of(entry) && !other.is_draft)) continue;
    ++count;
    body_bytes += other.definition.body.size();
  }
  if (count > kMostPins) fail_field("name", "would be past the limit of {} pins; delete one", kMostPins);
  if (body_bytes > kMostBodyBytes)
    fail_field("prompt", "would take the requests of your pins past the limit of {}", format_size(kMostBodyBytes));
}

std::unique_ptr<PinRegistry::Draft> PinRegistry::begin(const ModelLease& lease, const std::string& tenant,
                                                       ParsedRequest request, const std::function<void()>& wake) {
  Entry entry{tenant,
              {lease.model_name(), std::move(request.pin_name), lease.adapter(), std::move(request.pin_body),
               system_clock().unix_time()},
              true};
  Prefix prefix = read_prefix(lease.model(), entry, std::move(request));
  Engine& engine = lease.model().engine;
  const std::lock_guard lock(mutex_);
  require_within_limits(entry);
  take_room(entry, engine, static_cast<int>(prefix.request.prompt.size()));
  entry.pin = engine.pin(std::move(prefix.request), wake);
  return std::make_unique<Draft>(*this, entries_.insert(entries_.end(), std::move(entry)), std::move(prefix.finder));
}

PinStatus PinRegistry::commit(Draft& draft) {
  Entry& entry = *draft.entry_.value();
  const std::lock_guard table_lock(table_mutex_);
  table_.put(entry.tenant, entry.definition);
  std::move(draft.finder_).remember_pin();
  const std::lock_guard lock(mutex_);
  entries_.remove_if([&](const Entry& other) { return !other.is_draft && other.has_name_of(entry); });
  entry.is_draft = false;
  draft.entry_.reset();
  return status_of(entry, /*is_loaded=*/true);
}

PinStatus PinRegistry::status_of(const Entry& entry, bool is_loaded) {
  const auto& [model, name, adapter, body, created] = entry.definition;
  return {name,        adapter.empty() ? model : adapter,
          created,     entry.tokens,
          entry.bytes, is_loaded && entry.pin && entry.pin->is_held()};
}

std::vector<PinStatus> PinRegistry::list(const std::string& tenant) const {
  const std::vector<ModelStatus> models = models_.list();
  std::vector<PinStatus> pins;
  const std::lock_guard lock(mutex_);
  for (const Entry& entry : entries_) {
    if (entry.tenant != tenant || entry.is_draft) continue;
    pins.push_back(status_of(entry, std::ranges::find(models, entry.definition.model, &ModelStatus::name)->is_loaded));
  }
  return pins;
}

bool PinRegistry::erase(const std::string& tenant, const std::string& name) {
  const std::lock_guard table_lock(table_mutex_);
  for (const ModelStatus& model : models_.list()) table_.erase(tenant, model.name, name);
  const std::lock_guard lock(mutex_);
  return entries_.remove_if([&](const Entry& entry) {
    return !entry.is_draft && entry.tenant == tenant && entry.definition.name == name;
  }) > 0;
}

void PinRegistry::drop_all(const std::string& tenant) {
  const std::lock_guard lock(mutex_);
  entries_.remove_if([&](const Entry& entry) { return !entry.is_draft && entry.tenant == tenant; });
}

void PinRegistry::erase_stored(const std::string& tenant) {
  const std::lock_guard table_lock(table_mutex_);
  table_.erase_all(tenant);
  drop_all(tenant);  // Any that has been committed since.
}

PinRegistry::Draft::~Draft() {
  const std::lock_guard lock(registry_.mutex_);
  if (entry_) registry_.entries_.erase(*entry_);
}

bool PinRegistry::Draft::poll() {
  const Entry& entry = *entry_.value();
  const StreamUpdate update = entry.pin->stream().poll();
  if (!update.finish) return false;
  require_success(*update.finish, update.failure);
  if (update.finish == FinishReason::cancelled) fail(ErrorKind::unavailable, "the model is shutting down");
  usage_ = {entry.tokens, update.cached_tokens};
  return true;
}

}  // namespace quire
