#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "base/files.h"
#include "base/memory.h"

namespace quire {

/// What tells one state of a file from another, without reading it.
struct FileStamp {
  std::uint64_t device = 0;
  std::uint64_t inode = 0;
  std::uint64_t size = 0;
  std::int64_t modified_ns = 0;
  std::int64_t changed_ns = 0;  ///< Of the content or of the inode. No program can set it.

  friend bool operator==(const FileStamp&, const FileStamp&) = default;
};

/// A file that is both mapped and open. The mapping is for start-up, and gives each byte an address. Later reads go
/// through the descriptor, since touching a mapping whose file has been cut kills the process. Any thread may use it.
class MappedFile {
 public:
  /// Of the buffers that `read` takes.
  static constexpr std::size_t kAlignment = 4096;

  /// A regular file, following links. Throws Error(bad_file), naming it.
  explicit MappedFile(std::filesystem::path path);

  const std::filesystem::path& path() const { return path_; }
  const Mapping& mapping() const { return mapping_; }
  const FileStamp& stamp() const { return opened_as_; }  ///< As it was opened.

  bool holds(std::span<const std::byte> range) const;

  /// The size of a buffer for reading `range`: the whole pages that it touches.
  static std::size_t room_for(std::span<const std::byte> range);

  /// Reads a range of the mapping into `buffer`, and gives where in it the range lies. Throws Error(io), naming the
  /// file, if the read fails or the file is no longer what was opened. It may have been renamed or deleted.
  const std::byte* read(std::span<const std::byte> range, std::byte* buffer) const;

  /// Whether a read has found the file changed. All later ones fail too.
  bool has_changed() const;

  /// Has later reads go straight to the disk, where the file system can do that.
  void bypass_page_cache() const;

 private:
  /// What else moves `changed_ns`.
  struct Links {
    std::uint64_t count = 0;
    std::uint32_t mode = 0;
    std::uint32_t owner = 0;
    std::uint32_t group = 0;
    std::filesystem::path name;

    friend bool operator==(const Links&, const Links&) = default;
  };

  void require_unchanged() const;

  std::filesystem::path path_;
  Descriptor file_;
  FileStamp opened_as_;
  Mapping mapping_;

  mutable std::mutex mutex_;
  mutable std::int64_t changed_ns_ = 0;  ///< The latest that was found harmless,
  mutable Links links_;                  ///< and the state that came with it.
  mutable bool has_changed_ = false;
};

using MappedFiles = std::vector<std::shared_ptr<const MappedFile>>;

/// The one whose mapping holds `range`, or null.
const MappedFile* file_holding(const MappedFiles& files, std::span<const std::byte> range);

}  // namespace quire
