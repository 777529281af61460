#include "formats/hub/gguf_release.h"

#include <algorithm>
#include <utility>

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

GgufRelease::GgufRelease(Snapshot snapshot, const std::vector<std::string>& files, std::string_view tag)
    : snapshot_(std::move(snapshot)), files_(files) {
  const std::string& repository = snapshot_.repository();
  const std::vector<std::string> models = gguf::models_among(files);
  parts_ = gguf::parts_of(gguf::choose(models, tag, repository,
                                       fmt::format("write {}:TAG with a tag or whole name from these", repository)));
  stands_for_default_ = models.size() == 1 && !gguf::find_tagged(models, gguf::kDefaultTag);
  for (const std::string& part : parts_) {
    if (std::ranges::count(files, part) == 0) {
      fail(ErrorKind::bad_file, "{} has no {}, one of the model's {} parts, so the repository is incomplete",
           repository, part, parts_.size());
    }
  }
}

GgufHeaders GgufRelease::headers(const FetchHooks& hooks) {
  const std::string prefix = snapshot_.repository() + "/";
  gguf::Files model(prefix + parts_.front(), gguf::Files::Extent::headers,
                    [&](const std::string& name) { return read_header(name.substr(prefix.size())); });
  if (hooks.check_gguf) hooks.check_gguf(model);
  std::optional<gguf::Files> projector = read_projector(model, hooks);
  return {std::move(model), std::move(projector)};
}

std::optional<gguf::Files> GgufRelease::read_projector(const gguf::Files& model, const FetchHooks& hooks) {
  projector_ = hooks.takes_projector ? gguf::projector_among(files_, parts_.front()) : std::nullopt;
  if (!projector_) return std::nullopt;
  const std::string name = fmt::format("{}/{}", snapshot_.repository(), *projector_);
  if (!hooks.takes_projector(model)) {
    gguf::warn_of_text_only(fmt::format("{} is not downloaded, since images are not supported for this model", name));
    return std::nullopt;
  }
  Mapping header = read_header(*projector_);  // A fault of the network is no fault of the file.
  try {
    gguf::Files projector(name, gguf::Files::Extent::headers,
                          [&](const std::string& /*name*/) { return std::move(header); });
    if (hooks.check_projector) hooks.check_projector(model, projector);
    return projector;
  } catch (const Error& error) {
    gguf::warn_of_text_only(error.what());
    return std::nullopt;
  }
}

Mapping GgufRelease::read_header(const std::string& part) {
  if (snapshot_.has(part)) return gguf::Files::open_on_disk(snapshot_.folder() / part);

  // Nothing says how long a header is, so the range grows until it holds one.
  std::string start;
  for (std::size_t size = kFirstRangeBytes; size <= gguf::kMaxHeaderBytes; size *= 2) {
    snapshot_.read_start(part, size, start);
    if (start.size() < size || !ends_within_header(start)) break;
  }
  Mapping copy = Mapping::anonymous(start.size());
  std::ranges::copy(start, copy.as<char>());
  return copy;
}

void GgufRelease::require(const std::string& file, const FetchHooks& hooks) {
  if (!snapshot_.fetch(file, hooks)) {
    fail(ErrorKind::bad_file, "{} lists {}, but does not give it; check HF_ENDPOINT", snapshot_.repository(), file);
  }
}

/// The projector comes first, so that a download that is cut short never leaves a model that looks whole and is blind.
fs::path GgufRelease::download(const FetchHooks& hooks) {
  if (headers(hooks).projector) require(*projector_, hooks);
  for (const std::string& part : parts_) require(part, hooks);
  if (stands_for_default_) snapshot_.mark_absent(gguf::kDefaultTag);
  snapshot_.make_main();
  return snapshot_.folder() / parts_.front();
}

CachedGguf find_cached_gguf(const RepositoryCache& cache, std::string_view tag) {
  CachedGguf partial;
  for (const std::string& commit : cache.commits()) {
    const fs::path folder = cache.snapshot(commit);
    const std::vector<std::string> models = gguf::models_among(gguf::files_under(folder, kFolderDepth));
    // That the cache has only one model does not show that the repository has no other.
    const bool is_only_model = tag.empty() && models.size() == 1 && cache.is_marked_absent(commit, gguf::kDefaultTag);
    const std::optional<std::string> model =
        is_only_model ? models.front() : gguf::find_tagged(models, tag.empty() ? gguf::kDefaultTag : tag);
    if (!model) continue;
    const std::vector<std::string> parts = gguf::parts_of(*model);
    const auto missing =
        std::ranges::find_if(parts, [&](const std::string& part) { return !looks_whole(folder / part); });
    if (missing == parts.end()) return {folder / *model};
    if (!partial.first_part) partial = {folder / *model, *missing};
  }
  return partial;
}

}  // namespace quire::hub
