#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/files.h"

namespace quire::hub {

/// Throws Error(io) unless the disk on which `path` is, or would be, has room for so many more bytes.
void require_disk_space(std::filesystem::path path, std::uint64_t bytes);

/// A file that is open for appending. Every failure is an Error(io) that names it.
class AppendFile {
 public:
  /// Creates the file, and the folders above it, if need be.
  explicit AppendFile(std::filesystem::path path);

  const std::filesystem::path& path() const { return path_; }
  std::uint64_t size() const { return size_; }

  void append(std::string_view bytes);
  void truncate(std::uint64_t size);

  /// Waits until no other process holds the file, and then holds it for as long as it is open.
  void lock();

  /// Makes the content durable, and then gives it its final name.
  void publish(const std::filesystem::path& name);

 private:
  std::filesystem::path path_;
  Descriptor file_;
  std::uint64_t size_ = 0;
};

/// Whether a file's content is what its etag says. An etag is a SHA-256, a Git blob's hash, or opaque and so matches.
bool matches_etag(const std::filesystem::path& file, std::string_view etag);

/// One repository's part of the standard Hugging Face cache. Contents lie in `blobs/ETAG`, `snapshots/COMMIT/FILE`
/// links to them, and `refs/REVISION` names a commit. No revision, etag or file name given here may lead out of its
/// folder.
class RepositoryCache {
 public:
  RepositoryCache(const std::filesystem::path& cache, std::string_view repository);

  /// The names of the model repositories that a cache has a folder for, sorted.
  static std::vector<std::string> repositories(const std::filesystem::path& cache);

  const std::string& repository() const { return repository_; }
  const std::filesystem::path& folder() const { return folder_; }
  std::filesystem::path snapshot(std::string_view commit) const { return folder_ / "snapshots" / commit; }
  std::filesystem::path blob(std::string_view etag) const { return folder_ / "blobs" / etag; }
  std::filesystem::path partial_blob(std::string_view etag) const { return blob(etag) += ".incomplete"; }
  std::filesystem::path lock(std::string_view etag) const { return (locks_ / etag) += ".lock"; }
  std::filesystem::path ref_file(std::string_view revision) const { return folder_ / "refs" / revision; }
  std::filesystem::path absent_marks(std::string_view commit) const { return folder_ / ".no_exist" / commit; }

  /// Those that have a snapshot, the latest first.
  std::vector<std::string> commits() const;

  /// The commit that a branch, tag or commit stands for here.
  std::optional<std::string> commit_of(std::string_view revision) const;

  /// That commit, and for the main branch also those that it may have stood for before: all that no revision names.
  std::vector<std::string> commits_for(std::string_view revision) const;

  /// The revisions that are known here, or those that stand for one commit. Sorted.
  std::vector<std::string> refs() const;
  std::vector<std::string> refs_to(std::string_view commit) const;

  void set_ref(std::string_view revision, std::string_view commit) const;

  /// Puts a blob into a snapshot. The caller holds the blob's lock.
  void link(std::string_view commit, std::string_view file, std::string_view etag) const;

  /// Remembers that a commit has no such file, which saves asking again.
  void mark_absent(std::string_view commit, std::string_view file) const;
  bool is_marked_absent(std::string_view commit, std::string_view file) const;

 private:
  std::string repository_;
  std::filesystem::path folder_;
  std::filesystem::path locks_;
};

}  // namespace quire::hub
