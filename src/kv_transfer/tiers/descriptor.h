#pragma once

#include <cerrno>
#include <filesystem>
#include <string_view>
#include <system_error>

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"

namespace quire::tiers {

[[noreturn]] inline void fail_on(std::string_view verb, const std::filesystem::path& path, int error = errno) {
  fail(ErrorKind::io, "cannot {} {}: {}", verb, path.string(), std::generic_category().message(error));
}

/// An open file, which is private if it is new. It is negative if the file could not be opened, and `errno` says why.
class Descriptor {
 public:
  /// Without waiting, in case the name is a pipe's.
  Descriptor(const std::filesystem::path& path, int flags)
      : value_(::open(path.c_str(), flags | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, S_IRUSR | S_IWUSR)) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;

  ~Descriptor() {
    if (value_ >= 0) ::close(value_);
  }

  int get() const { return value_; }

 private:
  int value_;
};

/// Makes an empty file, unless there is a file. Gives whether there is one now.
inline bool touch(const std::filesystem::path& path) {
  return Descriptor(path, O_WRONLY | O_CREAT).get() >= 0;
}

/// Makes the names that a folder has gained and lost outlast a power cut.
inline void sync_folder(const std::filesystem::path& folder) {
  const Descriptor file(folder / ".", O_RDONLY | O_DIRECTORY);
  if (file.get() < 0 || (::fsync(file.get()) != 0 && errno != EINVAL)) fail_on("sync", folder);
}

}  // namespace quire::tiers
