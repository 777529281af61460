#include "kv_transfer/tiers/ledger.h"

#include <algorithm>
#include <thread>

#include <sys/file.h>
#include <sys/statvfs.h>

#include "base/clock.h"
#include "kv_transfer/tiers/tier.h"

namespace quire::tiers {
namespace {

/// What a file system takes beside the contents: whole blocks, and room in the folder's list.
constexpr std::uint64_t kDiskBlockBytes = 4096;
constexpr std::uint64_t kEntryBytes = 256;

/// Bounds the memory and time of a look at the whole folder.
constexpr std::uint64_t kMostFiles = 1 << 18;

/// The folder leaves free one part in this many of the room that it has on its disk, or else the ample reserve.
constexpr std::uint64_t kReservedShare = 5;
constexpr Usage kAmpleReserve{std::uint64_t{1} << 30, 1 << 14};

constexpr off_t kUsageOffset = 0;
constexpr off_t kSizeOffset = 32;
constexpr off_t kNotFreedOffset = 48;

constexpr std::time_t kSecondsToAwaitSpace = 3600;

/// Stands for what a file system does not count.
constexpr std::uint64_t kPlenty = std::uint64_t{1} << 62;

}  // namespace

Usage Usage::of_folder() {
  return {3 * kDiskBlockBytes, 0};
}

Usage Usage::of_file(std::uint64_t size) {
  return {round_up(size, kDiskBlockBytes) + kEntryBytes, 1};
}

Usage limit_for(std::uint64_t size, const Usage& room) {
  const auto usable = [](std::uint64_t all, std::uint64_t ample) {
    return all - std::min(all / kReservedShare, ample);
  };
  return {std::min(size, usable(room.bytes, kAmpleReserve.bytes)),
          std::min(kMostFiles, usable(room.files, kAmpleReserve.files))};
}

Ledger::Ledger(const std::filesystem::path& folder)
    : path_(folder / "usage"), file_(open_private(path_, O_RDWR | O_CREAT)) {
  if (!file_.is_open()) fail_on("write", path_);
  const Duration deadline = system_clock().elapsed() + kLongestSilence;
  while (::flock(file_.get(), LOCK_EX | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK) fail_on("lock", path_);
    if (system_clock().elapsed() > deadline) fail(ErrorKind::io, "another process keeps {} locked", path_.string());
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
}

template <std::size_t kCount>
std::optional<std::array<std::uint64_t, kCount>> Ledger::load(off_t offset) const {
  std::array<std::array<std::uint64_t, kCount>, 2> words{};
  if (::pread(file_.get(), words.data(), sizeof words, offset) != sizeof words) return std::nullopt;
  for (std::uint64_t& complement : words[1]) complement = ~complement;
  return words[0] == words[1] ? std::optional(words[0]) : std::nullopt;
}

template <std::size_t kCount>
void Ledger::store(off_t offset, const std::array<std::uint64_t, kCount>& values) const {
  std::array words{values, values};
  for (std::uint64_t& complement : words[1]) complement = ~complement;
  if (::pwrite(file_.get(), words.data(), sizeof words, offset) != sizeof words) fail_on("write", path_);
}

std::optional<Usage> Ledger::usage() const {
  const auto values = load<2>(kUsageOffset);
  return values ? std::optional(Usage{values->front(), values->back()}) : std::nullopt;
}

void Ledger::set_usage(const Usage& usage) const {
  store<2>(kUsageOffset, {usage.bytes, usage.files});
}

std::optional<std::uint64_t> Ledger::size() const {
  const auto values = load<1>(kSizeOffset);
  return values ? std::optional(values->front()) : std::nullopt;
}

void Ledger::set_size(std::uint64_t bytes) const {
  store<1>(kSizeOffset, {bytes});
}

bool Ledger::awaits_freed_space() const {
  const auto values = load<2>(kNotFreedOffset);
  return values && free_space().bytes <= values->front() &&
         system_clock().unix_time() < static_cast<std::time_t>(values->back()) + kSecondsToAwaitSpace;
}

void Ledger::note_space_not_freed() const {
  store<2>(kNotFreedOffset, {free_space().bytes, static_cast<std::uint64_t>(system_clock().unix_time())});
}

Usage Ledger::free_space() const {
  struct statvfs disk{};
  if (::fstatvfs(file_.get(), &disk) != 0) return {kPlenty, kPlenty};
  return {disk.f_blocks == 0 ? kPlenty : std::uint64_t{disk.f_bavail} * disk.f_frsize,
          disk.f_files == 0 ? kPlenty : std::min<std::uint64_t>(disk.f_favail, kPlenty)};
}

}  // namespace quire::tiers
