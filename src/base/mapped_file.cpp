#include "base/mapped_file.h"

#include <algorithm>
#include <cerrno>
#include <functional>
#include <system_error>

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "base/index.h"

namespace quire {
namespace {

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
  for (std::size_t done = 0; done < skipped + range.size();) {
    const ssize_t count = ::pread(file_.get(), buffer + done, room_for(range) - done, static_cast<off_t>(start + done));
    if (count > 0) {
      done += count;
    } else if (const int error = count == 0 ? ENODATA : errno; error != EINTR) {
      require_unchanged();
      fail(ErrorKind::io, "cannot read the model's weights from {}: {}", path_.string(),
           std::generic_category().message(error));
    }
  }
  // A write sets the times before it changes any byte, so this comes after the read.
  require_unchanged();
  return buffer + skipped;
}

void MappedFile::require_unchanged() const {
  const std::lock_guard lock(mutex_);
  struct stat status{};
  if (::fstat(file_.get(), &status) != 0) {
    fail(ErrorKind::io, "cannot read the model's weights from {}: {}", path_.string(),
         std::generic_category().message(errno));
  }
  const FileStamp now = file_stamp_of(status);
  has_changed_ |= now.size != opened_as_.size || now.modified_ns != opened_as_.modified_ns;
  if (now.changed_ns != changed_ns_) {
    // Unless something else explains it, the file was written, and its time of modification put back.
    Links links{status.st_nlink, status.st_mode, status.st_uid, status.st_gid, present_name(file_)};
    has_changed_ |= links == links_;
    links_ = std::move(links);
    changed_ns_ = now.changed_ns;
  }
  if (!has_changed_) return;
  fail(ErrorKind::io, "the model's file {} has been {} since it was opened; restore it, and restart Quire",
       path_.string(), now.size < opened_as_.size ? "cut" : "changed");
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
