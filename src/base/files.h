#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>

#include "base/memory.h"

namespace quire {

/// Owns a file descriptor, or the -1 of a failed `open`. After any failure, `errno` says why.
class Descriptor {
 public:
  explicit Descriptor(int value) : value_(value) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor();

  int get() const { return value_; }
  bool is_open() const { return value_ >= 0; }

  /// Fills `buffer` unless the file ends first, and gives the number of bytes; nothing after a failure.
  std::optional<std::size_t> read(std::span<char> buffer) const;
  [[nodiscard]] bool write(std::string_view bytes) const;

 private:
  int value_;
};

/// Maps a regular file, following links. Throws Error(bad_file), naming it.
Mapping map_file(const std::filesystem::path& path);

/// Reads a UTF-8 text file or pipe of at most `max_bytes`, as Python's text mode would: a BOM is dropped and CRLF
/// becomes LF. Throws Error(bad_file), naming it, also for UTF-16 and for a Git LFS stub.
std::string read_text_file(const std::filesystem::path& path, std::size_t max_bytes);

/// The start of a text file, less any BOM. Throws Error(bad_file) for UTF-16, naming `source`.
std::string_view without_bom(std::string_view text, std::string_view source);

/// Throws Error(bad_file) if `content`, read from `path`, is a Git LFS pointer and not the file itself.
void reject_lfs_stub(const std::filesystem::path& path, std::string_view content);

}  // namespace quire
