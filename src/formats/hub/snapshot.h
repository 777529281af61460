#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "formats/hub.h"
#include "formats/hub/cache.h"
#include "formats/hub/name.h"
#include "formats/hub/remote.h"

namespace quire::hub {

/// Whether a file is there. Weights that were cut after they arrived show it in their header, and count as absent.
bool looks_whole(const std::filesystem::path& file);

/// One commit of a repository, which comes into the cache file by file. The name, the cache and the remote must
/// outlive it.
class Snapshot {
 public:
  /// `commit` is the one that the name's revision stands for.
  Snapshot(const Name& name, const RepositoryCache& cache, RemoteRepository& remote, std::string commit)
      : name_(name), cache_(cache), remote_(remote), commit_(std::move(commit)) {}

  /// The repository and the revision, without a tag.
  Name name() const { return {name_.repository, name_.revision}; }

  std::filesystem::path folder() const { return cache_.snapshot(commit_); }
  bool has(std::string_view file) const { return looks_whole(folder() / file); }

  /// Whether the commit has a file, in the cache or on the hub.
  bool offers(std::string_view file);

  /// All of the commit's files, or none if the hub does not list them.
  std::vector<std::string> list() { return remote_.list(commit_).value_or(Listing()).files; }

  /// How many bytes of these files are not in the cache yet, as far as the hub tells their sizes. Throws Error(io) if
  /// the disk has no room for them.
  std::uint64_t require_room(const std::vector<std::string>& files);

  /// Downloads a file unless it is there, and returns whether the commit has it.
  bool fetch(std::string_view file, const FetchHooks& hooks);

  /// The same for a file that the hub has listed or offered.
  void require(std::string_view file, const FetchHooks& hooks);

  void store(const RemoteFile& file, const FetchHooks& hooks);

  /// As RemoteRepository's. Nothing enters the cache.
  void read_start(std::string_view file, std::size_t size, std::string& start) {
    remote_.read_start(commit_, file, size, start);
  }

  void mark_absent(std::string_view file) const { cache_.mark_absent(commit_, file); }

  /// Makes this the commit that the revision stands for in the cache.
  void make_current() const { cache_.set_ref(name_.ref(), commit_); }

 private:
  /// Asks the hub at most once.
  const RemoteFile& look_up(std::string_view file);

  const Name& name_;
  const RepositoryCache& cache_;
  RemoteRepository& remote_;
  std::string commit_;
  std::map<std::string, RemoteFile, std::less<>> answers_;
};

}  // namespace quire::hub
