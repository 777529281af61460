#pragma once

#include <cstddef>
#include <filesystem>
#include <string>

#include "base/memory.h"

namespace quire {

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
