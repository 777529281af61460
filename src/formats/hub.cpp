#include "formats/hub.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <optional>
#include <set>
#include <string>

#include "base/error.h"
#include "base/files.h"
#include "base/log.h"
#include "formats/hub/cache.h"
#include "formats/hub/remote.h"
#include "formats/hub/settings.h"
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

void check_name(std::string_view model) {
  const std::size_t colon = model.find(':');
  if (model.ends_with(".gguf") || (colon != std::string_view::npos && is_repository_name(model.substr(0, colon)))) {
    fail(ErrorKind::bad_file, "{} names a GGUF file, which Quire cannot read; use the model's safetensors release",
         model);
  }
  if (is_file(model)) fail(ErrorKind::bad_file, "{} is a file; give the folder that holds the model", model);
  if (!is_repository_name(model)) {
    fail(ErrorKind::bad_file, "there is no folder '{}', and that is not a Hugging Face name of the form owner/name",
         model);
  }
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

/// Weights that were cut after they arrived show it in their header, which takes no request to check.
bool looks_whole(const fs::path& file) {
  if (!is_file(file)) return false;
  if (file.extension() != ".safetensors") return true;
  try {
    const Mapping content = map_file(file);
    parse_safetensors({content.data(), content.size()}, file.string());
    return true;
  } catch (const Error&) {
    return false;
  }
}

/// Brings the cache up to the hub's main branch.
class Update {
 public:
  Update(const hub::Settings& settings, std::string_view model, const FetchHooks& hooks, bool has_copy)
      : model_(model),
        endpoint_(settings.endpoint),
        hooks_(hooks),
        cache_(settings.cache, model),
        remote_(settings, std::string(model), /*impatient=*/has_copy) {}

  /// The weights come last, so a snapshot that has them has the rest. The branch moves only after them, so an update
  /// that is cut short leaves the older copy in use.
  fs::path run() {
    fetch_config();
    if (hooks_.check_config) hooks_.check_config(Config::read(snapshot_ / kConfigFile));
    require(kTokenizerFile, "Quire reads no other kind of tokenizer");
    for (const std::string_view file : kOptionalFiles) fetch(file);

    const bool is_sharded = fetch(kSafetensorsIndexFile);
    for (const std::string& file : weight_files_of(snapshot_)) {
      require(file, is_sharded ? "its index names that file, so the repository is incomplete"
                               : "Quire reads only safetensors weights, so choose a release that has them");
    }
    cache_.set_main_commit(commit_);
    return snapshot_;
  }

 private:
  /// The commit that holds main's config.json is the one that all other files come from.
  void fetch_config() {
    const hub::RemoteFile config = remote_.look_up("main", kConfigFile);
    if (!config.exists) {
      fail(ErrorKind::bad_file,
           "{} was not found: it is no folder here, and no model with a config.json at {}; check the name", model_,
           endpoint_);
    }
    commit_ = config.commit;
    snapshot_ = cache_.snapshot(commit_);
    if (!is_file(snapshot_ / kConfigFile)) store(config);
  }

  /// Returns whether the commit has the file.
  bool fetch(std::string_view name) {
    if (looks_whole(snapshot_ / name)) return true;
    if (cache_.is_marked_absent(commit_, name)) return false;
    const hub::RemoteFile file = remote_.look_up(commit_, name);
    if (file.exists) store(file);
    if (!file.exists && file.commit == commit_) cache_.mark_absent(commit_, name);
    return file.exists;
  }

  void require(std::string_view name, std::string_view advice) {
    if (!fetch(name)) fail(ErrorKind::bad_file, "{} has no {}; {}", model_, name, advice);
  }

  void store(const hub::RemoteFile& file) {
    hub::AppendFile guard(cache_.lock(file.etag));
    guard.lock();
    const fs::path blob = cache_.blob(file.etag);
    std::error_code absent;
    const std::uintmax_t size = fs::file_size(blob, absent);
    if (absent || size != file.size.value_or(size)) {
      hub::AppendFile partial(cache_.partial_blob(file.etag));
      remote_.download(file, partial, [&](std::uint64_t done_bytes, std::uint64_t total_bytes) {
        if (hooks_.on_progress) hooks_.on_progress({file.name, done_bytes, total_bytes});
      });
      partial.publish(blob);
    }
    cache_.link(commit_, file.name, file.etag);
  }

  std::string_view model_;
  std::string endpoint_;
  const FetchHooks& hooks_;
  hub::RepositoryCache cache_;
  hub::RemoteRepository remote_;
  std::string commit_;
  fs::path snapshot_;
};

}  // namespace

fs::path fetch_model(std::string_view model, const FetchHooks& hooks) {
  std::error_code ignored;
  if (fs::is_directory(model, ignored)) return model;
  check_name(model);

  const hub::Settings settings = hub::Settings::from_environment();
  const hub::RepositoryCache cache(settings.cache, model);
  const std::optional<std::string> commit = cache.main_commit();
  const auto missing = commit ? first_missing_file(cache.snapshot(*commit)) : std::string(kConfigFile);
  const auto checked_copy = [&] {
    fs::path copy = cache.snapshot(*commit);
    if (hooks.check_config) hooks.check_config(Config::read(copy / kConfigFile));
    return copy;
  };

  if (settings.offline && missing) {
    fail(ErrorKind::bad_file, "HF_HUB_OFFLINE is set, and the cache {} lacks {} of {}; unset it to download the model",
         settings.cache.string(), *missing, model);
  }
  if (settings.offline) return checked_copy();
  try {
    return Update(settings, model, hooks, /*has_copy=*/!missing).run();
  } catch (const Error& error) {
    if (missing) throw;
    fs::path folder = checked_copy();
    log::warning("using the cached copy of {}, which could not be brought up to date: {}", model, error.what());
    return folder;
  }
}

}  // namespace quire
