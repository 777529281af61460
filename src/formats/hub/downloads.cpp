#include "formats/hub/downloads.h"

#include <algorithm>
#include <iterator>

#include "base/error.h"
#include "base/log.h"
#include "formats/gguf/names.h"
#include "formats/gguf/projector_file.h"
#include "formats/hub/gguf_release.h"
#include "formats/hub/safetensors_release.h"

namespace quire::hub {
namespace {

namespace fs = std::filesystem;

std::uint64_t bytes_of(const fs::path& folder, const std::vector<std::string>& files) {
  std::uint64_t total = 0;
  for (const std::string& file : files) {
    std::error_code absent;
    const std::uintmax_t size = fs::file_size(folder / file, absent);
    if (!absent) total += size;
  }
  return total;
}

/// Their names have no revision yet.
std::vector<Download> downloads_in(const RepositoryCache& cache, const std::string& commit) {
  const fs::path folder = cache.snapshot(commit);
  std::vector<Download> found;
  if (!first_missing_file(folder)) {
    found.push_back({{cache.repository()}, commit, folder, bytes_of(folder, weight_files_in(folder))});
  }
  const std::vector<std::string> models = gguf_models_in(folder);
  for (const std::string& model : models) {
    if (first_missing_part(folder, model)) continue;
    std::vector<std::string> files = gguf::parts_of(model);
    if (const auto projector = gguf::projector_beside(folder / model)) files.push_back(*projector);
    found.push_back(
        {{cache.repository(), "", gguf::tag_of(model, models)}, commit, folder / model, bytes_of(folder, files)});
  }
  return found;
}

}  // namespace

std::vector<Download> list_downloads(const RepositoryCache& cache) {
  std::vector<Download> downloads;
  for (const std::string& commit : cache.commits()) {
    std::vector<std::string> revisions = cache.refs_to(commit);
    if (revisions.empty()) revisions = {commit};
    try {
      for (Download& download : downloads_in(cache, commit)) {
        for (const std::string& revision : revisions) {
          download.name.revision = revision;
          downloads.push_back(download);
        }
      }
    } catch (const Error& error) {
      log::warning("{}@{} is damaged: {}", cache.repository(), commit, error.what());
    }
  }
  std::ranges::sort(downloads, {}, [](const Download& download) { return download.name.text(); });
  return downloads;
}

std::vector<Download> list_downloads(const fs::path& cache) {
  std::vector<Download> downloads;
  for (const std::string& repository : RepositoryCache::repositories(cache)) {
    std::ranges::move(list_downloads(RepositoryCache(cache, repository)), std::back_inserter(downloads));
  }
  return downloads;
}

}  // namespace quire::hub
