#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <optional>

#include "kv_transfer/tiers/descriptor.h"

namespace quire::tiers {

/// An amount of a disk.
struct Usage {
  std::uint64_t bytes = 0;
  std::uint64_t files = 0;

  /// What a file system takes for a folder, and for a file of this size.
  static Usage of_folder();
  static Usage of_file(std::uint64_t size);

  Usage operator+(const Usage& other) const { return {bytes + other.bytes, files + other.files}; }
  Usage operator-(const Usage& other) const { return {bytes - other.bytes, files - other.files}; }
  bool within(const Usage& limit) const { return bytes <= limit.bytes && files <= limit.files; }
};

/// What a folder of `size` bytes may take. `room` is what it takes of its disk, and what is free there.
Usage limit_for(std::uint64_t size, const Usage& room);

/// The right to change a folder of records, and what all its writers must agree on. Members throw Error(io).
class Ledger {
 public:
  /// Waits a little for another writer.
  explicit Ledger(const std::filesystem::path& folder);

  // Each of the two is nothing if it is missing or damaged.

  /// What the records take. It may be too high, never too low.
  std::optional<Usage> usage() const;
  void set_usage(const Usage& usage) const;

  /// The limit for writers that were given none.
  std::optional<std::uint64_t> size() const;
  void set_size(std::uint64_t bytes) const;

  /// Whether records were deleted lately to no avail: the disk has no more free space than it had then. So it is under
  /// a snapshot, or until a file system commits.
  bool awaits_freed_space() const;
  void note_space_not_freed() const;

  /// On the folder's disk.
  Usage free_space() const;

 private:
  /// Values are stored beside their complements.
  template <std::size_t kCount>
  std::optional<std::array<std::uint64_t, kCount>> load(off_t offset) const;

  template <std::size_t kCount>
  void store(off_t offset, const std::array<std::uint64_t, kCount>& values) const;

  std::filesystem::path path_;
  Descriptor file_;
};

}  // namespace quire::tiers
