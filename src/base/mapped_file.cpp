#include "base/mapped_file.h"

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <functional>
#include <system_error>
#include <thread>
#include <utility>

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "base/index.h"

namespace quire {
namespace {

/// A rename sets the change time a moment before the new name shows, and so does a change of permissions.
constexpr int kLooksForExplanation = 25;
constexpr std::chrono::milliseconds kBetweenLooks{10};

[[noreturn]] void fail_to_read_weights(const std::filesystem::path& path, int error) {
  fail(ErrorKind::io, "cannot read the model's weights from {}: {}", path.string(),
       std::generic_category().message(error));
}

struct stat status_of(const Descriptor& file, const std::filesystem::path& path) {
  struct stat status{};
  if (::fstat(file.get(), &status) != 0) fail_to_read_weights(path, errno);
  return status;
}

FileStamp file_stamp_of(const struct stat& status) {
  const auto nanoseconds = [](const timespec& time) {
    return time.tv_sec * std::int64_t{1'000'000'000} + time.tv_nsec;
  };
  return {status.st_dev, status.st_ino, static_cast<std::uint64_t>(status.st_size), nanoseconds(status.st_mtim),
          nanoseconds(status.st_ctim)};
}

std::filesystem::path present_name(const Descriptor& file) {
  std::error_code ignored;
  return std::filesystem::read_symlink(fmt::format("/proc/self/fd/{}", file.get()), ignored);
}

/// A mapping starts on a page, so an address is aligned as its offset is.
std::size_t offset_in_page(std::span<const std::byte> range) {
  return reinterpret_cast<std::uintptr_t>(range.data()) % MappedFile::kAlignment;
}

}  // namespace

MappedFile::MappedFile(std::filesystem::path path)
    : path_(std::move(path)), file_(::open(path_.c_str(), O_RDONLY | O_CLOEXEC)) {
  struct stat status{};
  if (!file_.is_open() || ::fstat(file_.get(), &status) != 0) {
    fail(ErrorKind::bad_file, "cannot read {}: {}", path_.string(), std::generic_category().message(errno));
  }
  if (!S_ISREG(status.st_mode)) fail(ErrorKind::bad_file, "{} is not a regular file", path_.string());
  opened_as_ = file_stamp_of(status);
  changed_ns_ = opened_as_.changed_ns;
  links_ = {status.st_nlink, status.st_mode, status.st_uid, status.st_gid, present_name(file_)};
  mapping_ = Mapping::of_file(file_.get(), opened_as_.size);
}

bool MappedFile::holds(std::span<const std::byte> range) const {
  const std::less_equal<> not_after;
  return not_after(mapping_.data(), range.data()) &&
         not_after(range.data() + range.size(), mapping_.data() + mapping_.size());
}

std::size_t MappedFile::room_for(std::span<const std::byte> range) {
  return round_up(offset_in_page(range) + range.size(), kAlignment);
}

const std::byte* MappedFile::read(std::span<const std::byte> range, std::byte* buffer) const {
  const std::size_t skipped = offset_in_page(range);
  const std::size_t start = range.data() - mapping_.data() - skipped;
  bool has_fallen_back = false;
  for (std::size_t done = 0; done < skipped + range.size();) {
    const ssize_t count = ::pread(file_.get(), buffer + done, room_for(range) - done, static_cast<off_t>(start + done));
    const int error = count == 0 ? ENODATA : errno;
    if (count > 0) {
      done += count;
    } else if (error == EINVAL && !std::exchange(has_fallen_back, true)) {
      ::fcntl(file_.get(), F_SETFL, 0);  // Some file systems accept O_DIRECT, and then refuse the reads.
    } else if (error != EINTR) {
      require_unchanged();
      fail_to_read_weights(path_, error);
    }
  }
  // A write sets the times before it changes any byte, so this comes after the read.
  require_unchanged();
  return buffer + skipped;
}

void MappedFile::require_unchanged() const {
  // Every thread comes here after every read, so the usual case takes no lock.
  if (file_stamp_of(status_of(file_, path_)) == opened_as_) return;

  const std::lock_guard lock(mutex_);
  for (int look = 1;; ++look) {
    const struct stat status = status_of(file_, path_);
    const FileStamp now = file_stamp_of(status);
    // If nothing explains a new change time, the file was written, and its time of modification put back.
    has_changed_ |=
        now.size != opened_as_.size || now.modified_ns != opened_as_.modified_ns || look > kLooksForExplanation;
    if (has_changed_) {
      fail(ErrorKind::io, "the model's file {} has been {} since it was opened; restore it, and restart Quire",
           path_.string(), now.size < opened_as_.size ? "cut" : "changed");
    }
    if (now.changed_ns == changed_ns_) return;
    Links links{status.st_nlink, status.st_mode, status.st_uid, status.st_gid, present_name(file_)};
    if (links != links_) {
      links_ = std::move(links);
      changed_ns_ = now.changed_ns;
      return;
    }
    std::this_thread::sleep_for(kBetweenLooks);
  }
}

bool MappedFile::has_changed() const {
  const std::lock_guard lock(mutex_);
  return has_changed_;
}

void MappedFile::bypass_page_cache() const {
  ::fcntl(file_.get(), F_SETFL, O_DIRECT);
}

const MappedFile* file_holding(const MappedFiles& files, std::span<const std::byte> range) {
  const auto found = std::ranges::find_if(files, [&](const auto& file) { return file->holds(range); });
  return found == files.end() ? nullptr : found->get();
}

}  // namespace quire
