#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <utility>

#include "formats/hub.h"
#include "formats/hub/cache.h"
#include "formats/hub/remote.h"

namespace quire::hub {

/// Whether a file is there. Weights that were cut after they arrived show it in their header, and count as absent.
bool looks_whole(const std::filesystem::path& file);

/// One commit of a repository, which comes into the cache file by file. The cache and the remote must outlive it.
class Snapshot {
 public:
  Snapshot(const RepositoryCache& cache, RemoteRepository& remote, std::string commit)
      : cache_(cache), remote_(remote), commit_(std::move(commit)) {}

  const std::string& repository() const { return remote_.name(); }
  std::filesystem::path folder() const { return cache_.snapshot(commit_); }
  bool has(std::string_view file) const { return looks_whole(folder() / file); }

  /// Downloads a file unless it is there, and returns whether the commit has it.
  bool fetch(std::string_view file, const FetchHooks& hooks);
  void store(const RemoteFile& file, const FetchHooks& hooks);

  /// As RemoteRepository's. Nothing enters the cache.
  void read_start(std::string_view file, std::size_t size, std::string& start) {
    remote_.read_start(commit_, file, size, start);
  }

  void mark_absent(std::string_view file) const { cache_.mark_absent(commit_, file); }
  void make_main() const { cache_.set_main_commit(commit_); }

 private:
  const RepositoryCache& cache_;
  RemoteRepository& remote_;
  std::string commit_;
};

}  // namespace quire::hub
