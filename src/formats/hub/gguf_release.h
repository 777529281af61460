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
  GgufHeaders headers(const FetchHooks& hooks);

  /// Gives the first part. The headers are checked before anything downloads.
  std::filesystem::path download(const FetchHooks& hooks);

 private:
  Mapping read_header(const std::string& part);
  std::optional<gguf::Files> read_projector(const gguf::Files& model, const FetchHooks& hooks);
  void require(const std::string& file, const FetchHooks& hooks);

  Snapshot snapshot_;
  std::vector<std::string> files_;
  std::optional<std::string> projector_;  ///< Known once the headers have been read.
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
