#include "formats/hub/gguf_release.h"

#include <algorithm>
#include <utility>

#include "formats/gguf/names.h"

namespace quire::hub {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kFirstRangeBytes = std::size_t{64} << 10;
constexpr int kFolderDepth = 8;

bool ends_within_header(std::string_view start) {
  try {
    gguf::parse_header(std::as_bytes(std::span(start)), "");
  } catch (const Error& error) {
    return dynamic_cast<const gguf::CutHeader*>(&error) != nullptr;
  }
  return false;
}

}  // namespace

GgufRelease::GgufRelease(Snapshot snapshot, const std::vector<std::string>& files, std::string_view tag)
    : snapshot_(std::move(snapshot)) {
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

gguf::Files GgufRelease::headers() {
  const std::string prefix = snapshot_.repository() + "/";
  return gguf::Files(prefix + parts_.front(), gguf::Files::Extent::headers,
                     [&](const std::string& name) { return read_header(name.substr(prefix.size())); });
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

fs::path GgufRelease::download(const FetchHooks& hooks) {
  if (const gguf::Files files = headers(); hooks.check_gguf) hooks.check_gguf(files);
  for (const std::string& part : parts_) {
    if (!snapshot_.fetch(part, hooks)) {
      fail(ErrorKind::bad_file, "{} lists {}, but does not give it; check HF_ENDPOINT", snapshot_.repository(), part);
    }
  }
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
