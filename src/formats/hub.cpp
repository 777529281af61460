#include "formats/hub.h"

#include <algorithm>
#include <string>

#include "base/error.h"
#include "base/log.h"
#include "formats/gguf/names.h"
#include "formats/gguf/projector_file.h"
#include "formats/hub/downloads.h"
#include "formats/hub/gguf_release.h"
#include "formats/hub/safetensors_release.h"
#include "formats/hub/settings.h"

namespace quire {
namespace {

namespace fs = std::filesystem;

bool is_file(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored);
}

bool includes_safetensors(const std::vector<std::string>& files) {
  return std::ranges::count(files, hub::kConfigFile) > 0 &&
         std::ranges::any_of(files, [](const std::string& file) { return file.ends_with(".safetensors"); });
}

/// What the cache holds of a model, if that is all of it.
struct CachedCopy {
  CachedCopy(const hub::RepositoryCache& cache, const hub::Name& name) {
    const std::optional<std::string> commit = name.tag.empty() ? cache.commit_of(name.ref()) : std::nullopt;
    const fs::path folder = commit ? cache.snapshot(*commit) : fs::path();
    if (commit && is_file(folder / hub::kConfigFile)) config = folder / hub::kConfigFile;
    const auto missing = commit ? hub::first_missing_file(folder) : std::string(hub::kConfigFile);
    if (!missing) {
      model = folder;
      return;
    }
    const hub::CachedGguf gguf = hub::find_cached_gguf(cache, name);
    if (gguf.first_part && !gguf.missing_part) model = gguf.first_part;
    if (name.suggests_gguf()) config.reset();
    const std::string tagged = fmt::format("the {} file", name.tag.empty() ? gguf::kDefaultTag : name.tag);
    lacks = gguf.missing_part.value_or(name.suggests_gguf() ? tagged : *missing);
  }

  std::optional<fs::path> model;
  std::optional<fs::path> config;  ///< It may be there without the rest.
  std::string lacks;
};

/// Brings the cache up to the hub's state of a revision.
class Update {
 public:
  Update(const hub::Settings& settings, const hub::Name& name, const FetchHooks& hooks, bool has_copy)
      : name_(name),
        hooks_(hooks),
        cache_(settings.cache, name.repository),
        remote_(settings, name.repository, /*impatient=*/has_copy) {}

  fs::path model() {
    return either<fs::path>(
        [&] { return find_safetensors().download(hooks_); },
        [&](hub::GgufRelease release) { return release.download(release.choose(name_.tag), hooks_); });
  }

  Outline outline() {
    return either<Outline>(
        [&] { return config_alone(); },
        [&](hub::GgufRelease release) { return release.headers(release.choose(name_.tag), hooks_); });
  }

  void for_each_variant(const VariantVisitor& visit) {
    std::optional<hub::GgufRelease> release = find_gguf();
    if (!release || includes_safetensors(listed_)) {
      visit(name_.text(), [&] {
        if (!listed_.empty()) hub::require_safetensors_among(listed_, name_);
        return config_alone();
      });
    }
    if (!release) return;
    for (const std::string& model : release->models()) {
      const hub::Name tagged{name_.repository, name_.revision, gguf::tag_of(model, release->models())};
      visit(tagged.text(), [&] { return release->headers(model, hooks_); });
    }
  }

 private:
  template <typename Result>
  Result either(const auto& from_safetensors, const auto& from_gguf) {
    if (name_.suggests_gguf()) {
      if (std::optional<hub::GgufRelease> release = find_gguf()) return from_gguf(*std::move(release));
    }
    try {
      return from_safetensors();
    } catch (const hub::NoSafetensors&) {
      std::optional<hub::GgufRelease> release = name_.suggests_gguf() ? std::nullopt : find_gguf();
      if (release) return from_gguf(*std::move(release));
      const bool has_config = std::ranges::count(listed_, hub::kConfigFile) > 0;
      const std::optional<std::string> other = has_config ? std::nullopt : hub::describe_other_release(name_, listed_);
      if (!other) throw;
      fail(ErrorKind::bad_file, "{} has {}", name_.text(), *other);
    }
  }

  std::optional<hub::GgufRelease> find_gguf() {
    const std::optional<hub::Listing> listing = remote_.list(name_.ref());
    if (listing) listed_ = listing->files;
    if (name_.tag.empty() && gguf::models_among(listed_).empty()) return std::nullopt;
    if (!listing) {
      fail(ErrorKind::bad_file, "{} was not found: {} lists no files under that name; check the name, and HF_ENDPOINT",
           hub::Name{name_.repository, name_.revision}.text(), remote_.endpoint());
    }
    return hub::GgufRelease({name_, cache_, remote_, listing->commit}, listed_);
  }

  /// The commit that holds the revision's config.json is the one that all other files come from.
  hub::SafetensorsRelease find_safetensors() {
    const std::string ref = name_.ref();
    if (hub::is_git_hash(ref) && is_file(cache_.snapshot(ref) / hub::kConfigFile)) {
      return hub::SafetensorsRelease({name_, cache_, remote_, ref});
    }
    const hub::RemoteFile config = remote_.look_up(ref, hub::kConfigFile);
    if (!config.exists) {
      throw hub::NoSafetensors(fmt::format(
          "{} was not found: it is no folder here, and no model with a config.json or GGUF files at {}; check the name",
          name_.text(), remote_.endpoint()));
    }
    hub::Snapshot snapshot(name_, cache_, remote_, config.commit);
    if (!snapshot.has(hub::kConfigFile)) snapshot.store(config, hooks_);
    return hub::SafetensorsRelease(std::move(snapshot));
  }

  fs::path config_alone() {
    hub::SafetensorsRelease release = find_safetensors();
    fs::path config = release.describe(hooks_);
    if (!cache_.commit_of(name_.ref())) release.snapshot().make_current();
    return config;
  }

  const hub::Name& name_;
  const FetchHooks& hooks_;
  hub::RepositoryCache cache_;
  hub::RemoteRepository remote_;
  std::vector<std::string> listed_;  ///< The revision's files, once the hub has listed them.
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

void for_each_local_variant(const fs::path& path, const VariantVisitor& visit) {
  const auto visit_path = [&](const fs::path& model) { visit(model.string(), [&] { return model; }); };
  const std::vector<std::string> files = gguf::files_under(path, 1);
  const std::vector<std::string> models = gguf::models_among(files);
  if (models.empty() || includes_safetensors(files)) visit_path(path);
  for (const std::string& model : models) visit_path(path / model);
}

}  // namespace

fs::path fetch_model(std::string_view model, const FetchHooks& hooks) {
  if (hub::is_local(model)) {
    const std::optional<fs::path> file = gguf::locate(model);
    if (!file && is_file(model)) {
      fail(ErrorKind::bad_file, "{} is a file, but not GGUF; give the folder that holds the model", model);
    }
    if (file) gguf::refuse_projector(gguf::Files(*file).metadata());  // Opening names a part that is missing or cut.
    return file.value_or(model);
  }

  const hub::Settings settings = hub::Settings::from_environment();
  const hub::Name name = hub::Name::parse(model, settings.endpoint);
  const CachedCopy copy({settings.cache, name.repository}, name);
  const auto update = [&] { return Update(settings, name, hooks, copy.model.has_value()).model(); };
  return newest<fs::path>(name.text(), settings, copy.model, copy.lacks, update, [&](const fs::path& path) {
    if (!is_file(path) && hooks.check_config) hooks.check_config(path / hub::kConfigFile);
    if (is_file(path) && hooks.check_gguf) hooks.check_gguf(gguf::Files(path));
    return path;
  });
}

Outline fetch_outline(std::string_view model, const FetchHooks& hooks) {
  if (hub::is_local(model)) return fs::path(model);

  const hub::Settings settings = hub::Settings::from_environment();
  const hub::Name name = hub::Name::parse(model, settings.endpoint);
  const CachedCopy copy({settings.cache, name.repository}, name);
  const std::optional<fs::path>& cached = copy.model ? copy.model : copy.config;
  const auto update = [&] { return Update(settings, name, hooks, cached.has_value()).outline(); };
  return newest<Outline>(name.text(), settings, cached, copy.lacks, update, [](const fs::path& path) { return path; });
}

void for_each_variant(std::string_view model, const FetchHooks& hooks, const VariantVisitor& visit) {
  if (hub::is_local(model)) return for_each_local_variant(model, visit);

  const hub::Settings settings = hub::Settings::from_environment();
  hub::Name name = hub::Name::parse(model, settings.endpoint);
  name.tag.clear();
  if (!settings.offline) return Update(settings, name, hooks, /*has_copy=*/false).for_each_variant(visit);

  std::vector<hub::Download> downloads = hub::list_downloads(hub::RepositoryCache(settings.cache, name.repository));
  std::erase_if(downloads, [&](const hub::Download& download) { return download.name.ref() != name.ref(); });
  if (downloads.empty()) visit(name.text(), [&] { return fetch_outline(name.text(), hooks); });
  for (const hub::Download& download : downloads) visit(download.name.text(), [&] { return download.path; });
}

std::string at_revision(std::string_view model, std::string_view revision) {
  if (hub::is_local(model)) {
    fail(ErrorKind::bad_setting, "--revision is for a model on Hugging Face, and {} is a path; leave the flag out",
         model);
  }
  hub::Name name = hub::Name::parse(model, hub::Settings::from_environment().endpoint);
  const std::string own = name.revision;
  name.set_revision(revision);
  if (!own.empty() && own != name.revision) {
    fail(ErrorKind::bad_setting, "--revision is {}, but MODEL names the revision {}; give only one", revision, own);
  }
  return fmt::format("{}@{}{}{}", name.repository, name.revision, name.tag.empty() ? "" : ":", name.tag);
}

}  // namespace quire
