#include "formats/hub/gguf_release.h"

#include <algorithm>
#include <map>
#include <utility>

#include "base/files.h"
#include "formats/gguf/names.h"
#include "formats/gguf/projector_file.h"

namespace quire::hub {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kFirstRangeBytes = std::size_t{64} << 10;
constexpr int kFolderDepth = 8;

bool ends_within_header(std::string_view start) {
  try {
    gguf::parse_header(std::as_bytes(std::span(start)), "");
    return false;
  } catch (const gguf::CutHeader&) {
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

GgufRelease::GgufRelease(Snapshot snapshot, std::vector<std::string> files)
    : snapshot_(std::move(snapshot)),
      files_(std::move(files)),
      models_(gguf::models_among(files_)),
      model_range_bytes_(kFirstRangeBytes) {}

std::string GgufRelease::choose(std::string_view tag) const {
  const std::string name = snapshot_.name().text();
  if (models_.empty()) {
    fail(ErrorKind::bad_file, "{0} has no GGUF model for '{1}' to name; for safetensors, write only {0}", name, tag);
  }
  return gguf::choose(models_, tag, name, fmt::format("write {}:TAG with a tag or whole name from these", name));
}

GgufHeaders GgufRelease::headers(const std::string& model, const FetchHooks& hooks) {
  gguf::Files headers = read_model(model);
  if (hooks.check_gguf) hooks.check_gguf(headers);
  std::optional<gguf::Files> projector = read_projector(model, headers, hooks);
  return {std::move(headers), std::move(projector)};
}

gguf::Files GgufRelease::read_model(const std::string& model) {
  const Name name = snapshot_.name();
  const std::vector<std::string> parts = gguf::parts_of(model);
  for (const std::string& part : parts) {
    if (std::ranges::count(files_, part) == 0) {
      fail(ErrorKind::bad_file, "{} has no {}, one of the model's {} parts, so the repository is incomplete",
           name.text(), part, parts.size());
    }
  }
  const std::string prefix = name.repository + "/";
  std::map<std::string, Mapping> starts;
  for (const std::string& part : parts) {
    std::size_t range_bytes = kFirstRangeBytes;
    starts[prefix + part] = read_header(part, part == model ? model_range_bytes_ : range_bytes);
  }
  try {
    return gguf::Files(prefix + model, gguf::Files::Extent::headers,
                       [&](const std::string& path) { return std::move(starts.at(path)); });
  } catch (const Error& error) {
    if (models_.size() == 1) throw;
    fail(error.kind(), "{}; `quire plan {} --all` shows which of its other files run", error.what(), name.text());
  }
}

std::optional<gguf::Files> GgufRelease::read_projector(const std::string& model, const gguf::Files& headers,
                                                       const FetchHooks& hooks) {
  projector_ = hooks.takes_projector ? gguf::projector_among(files_, model) : std::nullopt;
  if (!projector_ || unusable_projectors_.contains(*projector_)) return std::nullopt;
  const auto go_without = [&](std::string_view reason) {
    unusable_projectors_.insert(*projector_);
    gguf::warn_of_text_only(reason);
    return std::nullopt;
  };
  const std::string name = fmt::format("{}/{}", snapshot_.name().repository, *projector_);
  if (!hooks.takes_projector(headers)) {
    return go_without(fmt::format("{} is not downloaded, since images are not supported for this model", name));
  }
  std::size_t range_bytes = kFirstRangeBytes;
  Mapping header = read_header(*projector_, range_bytes);  // A fault of the network is no fault of the file.
  try {
    gguf::Files projector(name, gguf::Files::Extent::headers,
                          [&](const std::string& /*name*/) { return std::move(header); });
    if (hooks.check_projector) hooks.check_projector(headers, projector);
    return projector;
  } catch (const Error& error) {
    return go_without(error.what());
  }
}

Mapping GgufRelease::read_header(const std::string& part, std::size_t& range_bytes) {
  if (snapshot_.has(part)) return map_file(snapshot_.folder() / part);

  // Nothing says how long a header is, so the range grows until it holds one.
  std::string start;
  for (;; range_bytes *= 2) {
    snapshot_.read_start(part, range_bytes, start);
    if (start.size() < range_bytes || range_bytes >= gguf::kMaxHeaderBytes || !ends_within_header(start)) break;
  }
  Mapping copy = Mapping::anonymous(start.size());
  std::ranges::copy(start, copy.as<char>());
  return copy;
}

/// The projector comes first, so that a download that is cut short never leaves a model that looks whole and is blind.
fs::path GgufRelease::download(const std::string& model, const FetchHooks& hooks) {
  GgufHeaders checked = headers(model, hooks);
  std::vector<std::string> absent = gguf::parts_of(model);
  if (checked.projector) absent.insert(absent.begin(), *projector_);
  std::erase_if(absent, [&](const std::string& file) { return snapshot_.has(file); });
  if (!absent.empty() && hooks.check_download) hooks.check_download(std::move(checked));
  snapshot_.require_room(absent);
  for (const std::string& file : absent) snapshot_.require(file, hooks);

  // Offline, this tells that the default is not a file that the cache merely lacks.
  if (gguf::find_default(models_) == model && !gguf::find_tagged(models_, gguf::kDefaultTag)) {
    snapshot_.mark_absent(gguf::kDefaultTag);
  }
  snapshot_.make_current();
  return snapshot_.folder() / model;
}

std::vector<std::string> gguf_models_in(const fs::path& snapshot) {
  return gguf::models_among(gguf::files_under(snapshot, kFolderDepth));
}

std::optional<std::string> first_missing_part(const fs::path& snapshot, const std::string& model) {
  for (const std::string& part : gguf::parts_of(model)) {
    if (!looks_whole(snapshot / part)) return part;
  }
  return std::nullopt;
}

CachedGguf find_cached_gguf(const RepositoryCache& cache, const Name& name) {
  CachedGguf partial;
  for (const std::string& commit : cache.commits_for(name.ref())) {
    const fs::path folder = cache.snapshot(commit);
    const std::vector<std::string> models = gguf_models_in(folder);
    const std::optional<std::string> model =
        name.tag.empty() && cache.is_marked_absent(commit, gguf::kDefaultTag)
            ? gguf::find_default(models)
            : gguf::find_tagged(models, name.tag.empty() ? gguf::kDefaultTag : name.tag);
    if (!model) continue;
    const std::optional<std::string> missing = first_missing_part(folder, *model);
    if (!missing) return {folder / *model};
    if (!partial.first_part) partial = {folder / *model, missing};
  }
  return partial;
}

}  // namespace quire::hub
