#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/files.h"

namespace quire::hub {

/// Whether `text` is a whole Git hash: 40 lower-case hexadecimal digits.
bool is_git_hash(std::string_view text);

/// A file that is open for appending. Every failure is an Error(io) that names it.
class AppendFile {
 public:
  /// Creates the file, and the folders above it, if need be.
  explicit AppendFile(std::filesystem::path path);

  const std::filesystem::path& path() const { return path_; }
  std::uint64_t size() const { return size_; }

  void append(std::string_view bytes);
  void truncate(std::uint64_t size);

  /// Fails unless the disk has room for the file to grow to `size`.
  void require_room(std::uint64_t size) const;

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
/// links to them, and `refs/main` names a commit. No commit, etag or file name given here may lead out of its folder.
class RepositoryCache {
 public:
  RepositoryCache(const std::filesystem::path& cache, std::string_view repository);

  std::filesystem::path snapshot(std::string_view commit) const { return folder_ / "snapshots" / commit; }
  std::filesystem::path blob(std::string_view etag) const { return folder_ / "blobs" / etag; }
  std::filesystem::path partial_blob(std::string_view etag) const { return blob(etag) += ".incomplete"; }
  std::filesystem::path lock(std::string_view etag) const { return (locks_ / etag) += ".lock"; }

  /// Those that have a snapshot: main's first, and then the latest.
  std::vector<std::string> commits() const;

  std::optional<std::string> main_commit() const;
  void set_main_commit(std::string_view commit) const;

  /// Puts a blob into a snapshot. The caller holds the blob's lock.
  void link(std::string_view commit, std::string_view file, std::string_view etag) const;

  /// Remembers that a commit has no such file, which saves asking again.
  void mark_absent(std::string_view commit, std::string_view file) const;
  bool is_marked_absent(std::string_view commit, std::string_view file) const;

 private:
  std::filesystem::path folder_;
  std::filesystem::path locks_;
};

}  // namespace quire::hub
