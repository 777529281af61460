#include "formats/hub.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <cstring>
#include <set>
#include <string>

#include "base/error.h"
#include "base/files.h"
#include "base/log.h"
#include "formats/gguf/names.h"
#include "formats/gguf/projector_file.h"
#include "formats/hub/gguf_release.h"
#include "formats/hub/settings.h"
#include "formats/hub/snapshot.h"
#include "formats/safetensors.h"

namespace quire {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kConfigFile = "config.json";
constexpr std::string_view kTokenizerFile = "tokenizer.json";
constexpr std::array kOptionalFiles{
    "generation_config.json", "tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja",
    "chat_template.json", "additional_chat_templates/default.jinja", "additional_chat_templates/tool_use.jinja",
    // That a processor exists decides which template is used.
    "preprocessor_config.json", "processor_config.json"};

bool is_file(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored);
}

bool is_repository_part(std::string_view part) {
  constexpr std::size_t kMaxLength = 96;
  const auto is_word = [](unsigned char letter) { return std::isalnum(letter) != 0 || letter == '_'; };
  const auto is_allowed = [&](char letter) { return is_word(letter) || letter == '-' || letter == '.'; };
  // Two hyphens stand for the slash in the cache's folder names.
  return !part.empty() && part.size() <= kMaxLength && is_word(part.front()) && std::ranges::all_of(part, is_allowed) &&
         part.find("--") == std::string_view::npos;
}

bool is_repository_name(std::string_view name) {
  const std::size_t slash = name.find('/');
  return slash != std::string_view::npos && is_repository_part(name.substr(0, slash)) &&
         is_repository_part(name.substr(slash + 1));
}

/// `owner/name`, or `owner/name:TAG`.
struct HubName {
  explicit HubName(std::string_view model) : repository(model.substr(0, model.find(':'))) {
    if (repository.size() < model.size()) tag = model.substr(repository.size() + 1);
    if (!is_repository_name(repository) || model.ends_with(':')) {
      fail(ErrorKind::bad_file,
           "there is no folder '{}', and that is not a Hugging Face name of the form owner/name or owner/name:Q4_K_M",
           model);
    }
  }

  /// Such a repository may hold a config.json too, which then says little or speaks of other weights.
  bool suggests_gguf() const { return !tag.empty() || ::strcasestr(repository.c_str(), "gguf") != nullptr; }

  std::string repository;
  std::string tag;
};

/// A path that ends in .gguf counts even if nothing is there, so that it is reported as a missing file.
bool is_local(std::string_view model) {
  std::error_code ignored;
  return fs::exists(model, ignored) || (model.ends_with(".gguf") && model.find(':') == std::string_view::npos);
}

/// The files that hold a snapshot's weights, by its index if it has one.
std::set<std::string> weight_files_of(const fs::path& snapshot) {
  const fs::path index = snapshot / kSafetensorsIndexFile;
  if (!is_file(index)) return {std::string(kSafetensorsFile)};
  std::set<std::string> files;
  const std::string text = read_text_file(index, JsonLimits{}.max_bytes);
  for (const auto& [tensor, file] : parse_safetensors_index(text, index.string())) files.insert(file);
  return files;
}

/// The first file that a snapshot needs and lacks, if any.
std::optional<std::string> first_missing_file(const fs::path& snapshot) {
  for (const std::string_view file : {kConfigFile, kTokenizerFile}) {
    if (!is_file(snapshot / file)) return std::string(file);
  }
  for (const std::string& file : weight_files_of(snapshot)) {
    if (!is_file(snapshot / file)) return file;
  }
  return std::nullopt;
}

/// The repository lacks a file that a release in safetensors has. It may yet hold GGUF files.
class NoSafetensors : public Error {
 public:
  explicit NoSafetensors(const std::string& message) : Error(ErrorKind::bad_file, message) {}
};

/// What the cache holds of a model, if that is all of it.
struct CachedCopy {
  CachedCopy(const hub::RepositoryCache& cache, const HubName& name) {
    const std::optional<std::string> commit = name.tag.empty() ? cache.main_commit() : std::nullopt;
    if (commit && is_file(cache.snapshot(*commit) / kConfigFile)) config = cache.snapshot(*commit) / kConfigFile;
    const auto missing = commit ? first_missing_file(cache.snapshot(*commit)) : std::string(kConfigFile);
    if (!missing) {
      model = cache.snapshot(*commit);
      return;
    }
    const hub::CachedGguf gguf = hub::find_cached_gguf(cache, name.tag);
    if (gguf.first_part && !gguf.missing_part) model = gguf.first_part;
    if (name.suggests_gguf()) config.reset();
    const std::string tagged = fmt::format("the {} file", name.tag.empty() ? gguf::kDefaultTag : name.tag);
    lacks = gguf.missing_part.value_or(name.suggests_gguf() ? tagged : *missing);
  }

  std::optional<fs::path> model;
  std::optional<fs::path> config;  ///< It may be there without the rest.
  std::string lacks;
};

/// Brings the cache up to the hub's main branch.
class Update {
 public:
  Update(const hub::Settings& settings, const HubName& name, const FetchHooks& hooks, bool has_copy)
      : name_(name),
        hooks_(hooks),
        cache_(settings.cache, name.repository),
        remote_(settings, name.repository, /*impatient=*/has_copy) {}

  fs::path model() {
    return either<fs::path>([&] { return fetch_safetensors(); },
                            [&](hub::GgufRelease release) { return release.download(hooks_); });
  }

  Outline outline() {
    const auto config_alone = [&] {
      const hub::Snapshot snapshot = fetch_config();
      if (!cache_.main_commit()) snapshot.make_main();
      return snapshot.folder() / kConfigFile;
    };
    return either<Outline>(config_alone, [&](hub::GgufRelease release) { return release.headers(hooks_); });
  }

 private:
  template <typename Result>
  Result either(const auto& from_safetensors, const auto& from_gguf) {
    if (name_.suggests_gguf()) {
      if (std::optional<hub::GgufRelease> release = find_gguf()) return from_gguf(*std::move(release));
    }
    try {
      return from_safetensors();
    } catch (const NoSafetensors&) {
      std::optional<hub::GgufRelease> release = name_.suggests_gguf() ? std::nullopt : find_gguf();
      if (!release) throw;
      return from_gguf(*std::move(release));
    }
  }

  std::optional<hub::GgufRelease> find_gguf() {
    const std::optional<hub::Listing> listing = remote_.list();
    if (name_.tag.empty() && (!listing || gguf::models_among(listing->files).empty())) return std::nullopt;
    if (!listing) {
      fail(ErrorKind::bad_file, "{} was not found: {} lists no files under that name; check the name, and HF_ENDPOINT",
           name_.repository, remote_.endpoint());
    }
    return hub::GgufRelease({cache_, remote_, listing->commit}, listing->files, name_.tag);
  }

  /// The commit that holds main's config.json is the one that all other files come from.
  hub::Snapshot fetch_config() {
    const hub::RemoteFile config = remote_.look_up("main", kConfigFile);
    if (!config.exists) {
      throw NoSafetensors(fmt::format(
          "{} was not found: it is no folder here, and no model with a config.json or GGUF files at {}; check the name",
          name_.repository, remote_.endpoint()));
    }
    hub::Snapshot snapshot(cache_, remote_, config.commit);
    if (!snapshot.has(kConfigFile)) snapshot.store(config, hooks_);
    return snapshot;
  }

  /// The weights come last, so a snapshot that has them has the rest. The branch moves only after them, so an update
  /// that is cut short leaves the older copy in use.
  fs::path fetch_safetensors() {
    hub::Snapshot snapshot = fetch_config();
    const auto require = [&](std::string_view file, std::string_view advice) {
      if (!snapshot.fetch(file, hooks_))
        throw NoSafetensors(fmt::format("{} has no {}; {}", name_.repository, file, advice));
    };
    if (hooks_.check_config) hooks_.check_config(Config::read(snapshot.folder() / kConfigFile));
    require(kTokenizerFile, "Quire reads no other kind of tokenizer");
    for (const std::string_view file : kOptionalFiles) snapshot.fetch(file, hooks_);

    const bool is_sharded = snapshot.fetch(kSafetensorsIndexFile, hooks_);
    for (const std::string& file : weight_files_of(snapshot.folder())) {
      require(file, is_sharded ? "its index names that file, so the repository is incomplete"
                               : "Quire reads only safetensors and GGUF weights, so choose a release that has them");
    }
    snapshot.make_main();
    return snapshot.folder();
  }

  const HubName& name_;
  const FetchHooks& hooks_;
  hub::RepositoryCache cache_;
  hub::RemoteRepository remote_;
};

/// What `update` gives or, when offline or when that fails, what `use` makes of the `copy` in the cache.
template <typename Result>
Result newest(std::string_view model, const hub::Settings& settings, const std::optional<fs::path>& copy,
              std::string_view lacks, const auto& update, const auto& use) {
  if (settings.offline && !copy) {
    fail(ErrorKind::bad_file, "HF_HUB_OFFLINE is set, and the cache {} lacks {} of {}; unset it to download the model",
         settings.cache.string(), lacks, model);
  }
  if (settings.offline) return use(*copy);
  try {
    return update();
  } catch (const Error& error) {
    if (!copy) throw;
    Result result = use(*copy);
    log::warning("using the cached copy of {}, which could not be brought up to date: {}", model, error.what());
    return result;
  }
}

}  // namespace

fs::path fetch_model(std::string_view model, const FetchHooks& hooks) {
  if (is_local(model)) {
    const std::optional<fs::path> file = gguf::locate(model);
    if (!file && is_file(model)) {
      fail(ErrorKind::bad_file, "{} is a file, but not GGUF; give the folder that holds the model", model);
    }
    if (file) gguf::refuse_projector(gguf::Files(*file).metadata());  // Opening names a part that is missing or cut.
    return file.value_or(model);
  }

  const HubName name(model);
  const hub::Settings settings = hub::Settings::from_environment();
  const CachedCopy copy({settings.cache, name.repository}, name);
  const auto update = [&] { return Update(settings, name, hooks, copy.model.has_value()).model(); };
  return newest<fs::path>(model, settings, copy.model, copy.lacks, update, [&](const fs::path& path) {
    if (!is_file(path) && hooks.check_config) hooks.check_config(Config::read(path / kConfigFile));
    if (is_file(path) && hooks.check_gguf) hooks.check_gguf(gguf::Files(path));
    return path;
  });
}

Outline fetch_outline(std::string_view model, const FetchHooks& hooks) {
  if (is_local(model)) return fs::path(model);

  const HubName name(model);
  const hub::Settings settings = hub::Settings::from_environment();
  const CachedCopy copy({settings.cache, name.repository}, name);
  const std::optional<fs::path>& cached = copy.model ? copy.model : copy.config;
  const auto update = [&] { return Update(settings, name, hooks, cached.has_value()).outline(); };
  return newest<Outline>(model, settings, cached, copy.lacks, update, [](const fs::path& path) { return path; });
}

}  // namespace quire
