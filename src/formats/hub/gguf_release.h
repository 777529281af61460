#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/gguf/files.h"
#include "formats/hub/snapshot.h"

namespace quire::hub {

/// The GGUF model that a tag picks from a commit's files, as `gguf::choose` does. Every failure is an Error.
class GgufRelease {
 public:
  GgufRelease(Snapshot snapshot, const std::vector<std::string>& files, std::string_view tag);

  /// Transfers little more than the header of each part that the cache lacks.
  gguf::Files headers();

  /// Gives the first part. The headers are checked before any part downloads.
  std::filesystem::path download(const FetchHooks& hooks);

 private:
  Mapping read_header(const std::string& part);

  Snapshot snapshot_;
  std::vector<std::string> parts_;
  bool stands_for_default_ = false;  ///< The commit has no model with the default tag, and only this one.
};

struct CachedGguf {
  std::optional<std::filesystem::path> first_part;
  std::optional<std::string> missing_part;
};

/// What the cache holds of the model that the hub would give for a tag, from any commit.
CachedGguf find_cached_gguf(const RepositoryCache& cache, std::string_view tag);

}  // namespace quire::hub
