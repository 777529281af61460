#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "formats/gguf/files.h"
#include "formats/hub/snapshot.h"

namespace quire::hub {

/// The GGUF models among a commit's files. Each goes by the name of its first part. Every failure is an Error.
class GgufRelease {
 public:
  GgufRelease(Snapshot snapshot, std::vector<std::string> files);

  const std::vector<std::string>& models() const { return models_; }

  /// As `gguf::choose`.
  std::string choose(std::string_view tag) const;

  /// Transfers little more than the header of each part that the cache lacks.
  GgufHeaders headers(const std::string& model, const FetchHooks& hooks);

  /// Gives the first part. The headers are checked before anything downloads.
  std::filesystem::path download(const std::string& model, const FetchHooks& hooks);

 private:
  gguf::Files read_model(const std::string& model);
  Mapping read_header(const std::string& part, std::size_t& range_bytes);
  std::optional<gguf::Files> read_projector(const std::string& model, const gguf::Files& headers,
                                            const FetchHooks& hooks);

  Snapshot snapshot_;
  std::vector<std::string> files_;
  std::vector<std::string> models_;
  std::optional<std::string> projector_;  ///< That of the latest headers.
  std::set<std::string> unusable_projectors_;

  /// What held the latest model's header. Its other quantisations have headers of much the same size.
  std::size_t model_range_bytes_;
};

/// The GGUF models that a snapshot in the cache has any part of.
std::vector<std::string> gguf_models_in(const std::filesystem::path& snapshot);

/// The first part of one that is absent or cut, if any.
std::optional<std::string> first_missing_part(const std::filesystem::path& snapshot, const std::string& model);

struct CachedGguf {
  std::optional<std::filesystem::path> first_part;
  std::optional<std::string> missing_part;
};

/// What the cache holds of the model that the hub would give for a name.
CachedGguf find_cached_gguf(const RepositoryCache& cache, const Name& name);

}  // namespace quire::hub
