#include "chat/models/served_models.h"

#include <algorithm>

#include "base/log.h"
#include "engine/setup/preflight.h"
#include "engine/setup/stored_model.h"
#include "formats/hub/downloads.h"
#include "formats/hub/settings.h"

namespace quire {
namespace {

namespace fs = std::filesystem;

struct CatalogEntry {
  ChatModelSettings settings;
  fs::path path;
  ModelCard card;
  bool is_named = true;
};

ChatModelSettings settings_for_further(const ChatModelSettings& first, std::string name) {
  ChatModelSettings settings = first;
  settings.name = std::move(name);
  settings.revision.reset();
  settings.chat = {.variables = settings.chat.variables};
  EngineOptions& engine = settings.engine;
  engine.adapters.clear();
  engine.draft_model.reset();
  engine.mmproj.reset();
  if (engine.speculate == Speculate::mtp) engine.speculate = Speculate::automatic;
  return settings;
}

/// With several models, --max-context is a ceiling for those whose own context is shorter.
void read_card(CatalogEntry& entry) {
  entry.card = ModelCard::read(entry.path, entry.settings.chat);
  std::optional<int>& context = entry.settings.engine.max_context;
  if (!context) return;
  const bool may_exceed = entry.settings.engine.max_kv_size && entry.card.task == Task::generate;
  context = entry.card.context = may_exceed ? *context : std::min(*context, entry.card.context);
}

CatalogEntry named_entry(const ChatModelSettings& settings, const OnProgress& on_progress) {
  // Until the card is read, it is not known whether the context is too long for this model.
  ModelSettings fetched{settings.name, settings.revision, settings.engine};
  fetched.engine.max_context.reset();
  CatalogEntry entry{settings, fetch_with_draft(fetched, preflight_hooks(fetched.engine, Intent::run), on_progress)};
  // Loading it again must not ask the hub.
  if (std::optional<std::string>& draft = entry.settings.engine.draft_model;
      draft && uses_draft_model(entry.settings.engine)) {
    draft = fetch_model(*draft).string();
  }
  try {
    read_card(entry);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::bad_file) throw;
    log::error("requests for {} will fail: {}", entry.settings.name, error.what());
  }
  return entry;
}

std::vector<CatalogEntry> make_catalog(const ServedModels& settings, const OnProgress& on_progress) {
  std::vector<CatalogEntry> catalog;
  const auto is_listed = [&](const std::string& name) {
    return name == settings.served_name ||
           std::ranges::count(settings.engine.adapters, name, &AdapterOptions::name) > 0 ||
           std::ranges::any_of(catalog, [&](const CatalogEntry& entry) { return entry.settings.name == name; });
  };
  if (!settings.name.empty()) catalog.push_back(named_entry(settings, on_progress));
  for (const std::string& name : settings.further) {
    if (is_listed(name)) fail(ErrorKind::bad_setting, "the name {} is given twice", name);
    catalog.push_back(named_entry(settings_for_further(settings, name), on_progress));
  }
  if (!settings.offers_downloads) return catalog;

  const fs::path cache = hub::Settings::from_environment().cache;
  for (const hub::Download& download : hub::list_downloads(cache)) {
    if (is_listed(download.name.text())) continue;
    try {
      CatalogEntry entry{settings_for_further(settings, download.name.text()), download.path, {}, false};
      read_card(entry);
      catalog.push_back(std::move(entry));
    } catch (const Error& error) {
      log::write(log::Level::debug, fmt::format("{} is not offered: {}", download.name.text(), error.what()));
    }
  }
  if (catalog.empty()) {
    fail(ErrorKind::bad_setting, "{} holds no model that Quire can run; `quire pull MODEL` downloads one",
         cache.string());
  }
  return catalog;
}

/// The named models are each other's neighbours. One more cache is allowed for whichever download is asked for.
std::vector<Neighbour> neighbours_of(const CatalogEntry& own, const std::vector<CatalogEntry>& catalog) {
  std::vector<Neighbour> neighbours;
  bool has_download = false;
  for (const CatalogEntry& other : catalog) {
    if (&other == &own) continue;
    if (other.is_named) neighbours.push_back({other.card.weight_bytes, other.card.has_cache()});
    has_download = has_download || !other.is_named;
  }
  if (has_download) neighbours.emplace_back();
  return neighbours;
}

/// How many caches share a --cache-memory and a --host-cache-memory.
std::size_t count_caches(const std::vector<CatalogEntry>& catalog) {
  const auto count = [&](bool is_named) {
    return static_cast<std::size_t>(std::ranges::count_if(
        catalog, [&](const CatalogEntry& entry) { return entry.is_named == is_named && entry.card.has_cache(); }));
  };
  const std::size_t for_downloads = std::min<std::size_t>(count(false), count(true) == 0 ? 2 : 1);
  return std::max<std::size_t>(count(true) + for_downloads, 1);
}

OfferedModel offer_of(const CatalogEntry& entry, Sharing sharing, const OnLoaded& on_loaded) {
  OfferedModel offer{.names = {entry.settings.name}, .card = entry.card};
  for (const AdapterOptions& adapter : entry.settings.engine.adapters) {
    if (!adapter.name.empty()) offer.adapters.push_back(adapter.name);
  }
  offer.load = [settings = entry.settings, path = entry.path, on_loaded,
                sharing = std::move(sharing)](std::function<bool()> unload_one) {
    const Sharing own{sharing.resources, sharing.neighbours, std::move(unload_one)};
    auto model = std::make_unique<ChatModel>(path, settings.engine, ChatFormat::load(path, settings.chat),
                                             settings.sampling, settings.images, own);
    on_loaded(settings, *model);
    return model;
  };
  return offer;
}

std::unique_ptr<ModelRegistry> open_several(const ServedModels& settings, const OnProgress& on_progress,
                                            const OnLoaded& on_loaded) {
  const auto resources = std::make_shared<Resources>(settings.engine);
  std::vector<CatalogEntry> catalog = make_catalog(settings, on_progress);
  const std::size_t caches = count_caches(catalog);
  std::vector<OfferedModel> offers;
  for (CatalogEntry& entry : catalog) {
    for (auto* total : {&entry.settings.engine.cache_memory, &entry.settings.engine.host_cache_memory}) {
      if (*total) **total /= caches;
    }
    offers.push_back(offer_of(entry, {resources, neighbours_of(entry, catalog)}, on_loaded));
  }
  if (settings.served_name) offers.front().names.insert(offers.front().names.begin(), *settings.served_name);
  const bool is_divided = settings.engine.cache_memory || settings.engine.host_cache_memory > 0U;
  auto models = std::make_unique<ModelRegistry>(std::move(offers), is_divided ? caches : SIZE_MAX);
  log::info("{} models are offered, and each loads when it is asked for", models->size());
  try {
    if (!settings.name.empty()) models->acquire({models->first_name()})->wait();
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::bad_file) throw;
  }
  return models;
}

}  // namespace

std::unique_ptr<ModelRegistry> open_models(const ServedModels& settings, const OnProgress& on_progress,
                                           const OnLoaded& on_loaded) {
  const std::string name = settings.served_name.value_or(settings.name);
  if (!name.empty() && std::ranges::count(settings.engine.adapters, name, &AdapterOptions::name) > 0) {
    fail(ErrorKind::bad_setting, "--lora {} has the model's own name; give it another, or none", name);
  }
  if (settings.name.empty() &&
      (!settings.engine.adapters.empty() || settings.engine.draft_model || settings.served_name)) {
    fail(ErrorKind::bad_setting, "--lora, --draft-model and --served-model-name are for the first MODEL, so name one");
  }
  if (!settings.further.empty() || settings.offers_downloads) return open_several(settings, on_progress, on_loaded);
  std::unique_ptr<ChatModel> model = load_chat_model(settings, TemplateUse::if_present, on_progress);
  on_loaded(settings, *model);
  return std::make_unique<ModelRegistry>(name, std::move(model));
}

}  // namespace quire
