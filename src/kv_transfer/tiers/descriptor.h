#pragma once

#include <cerrno>
#include <filesystem>
#include <string_view>
#include <system_error>

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "base/files.h"

namespace quire::tiers {

[[noreturn]] inline void fail_on(std::string_view verb, const std::filesystem::path& path, int error = errno) {
  fail(ErrorKind::io, "cannot {} {}: {}", verb, path.string(), std::generic_category().message(error));
}

/// A new file is private. It does not wait, in case the name is a pipe's.
inline Descriptor open_private(const std::filesystem::path& path, int flags) {
  return Descriptor(::open(path.c_str(), flags | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, S_IRUSR | S_IWUSR));
}

/// Makes an empty file, unless there is a file. Gives whether there is one now.
inline bool touch(const std::filesystem::path& path) {
  return open_private(path, O_WRONLY | O_CREAT).is_open();
}

/// Makes the names that a folder has gained and lost outlast a power cut.
inline void sync_folder(const std::filesystem::path& folder) {
  const Descriptor file = open_private(folder / ".", O_RDONLY | O_DIRECTORY);
  if (!file.is_open() || (::fsync(file.get()) != 0 && errno != EINVAL)) fail_on("sync", folder);
}

}  // namespace quire::tiers
