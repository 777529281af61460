#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "kv_transfer/tiers/ledger.h"
#include "kv_transfer/tiers/tier.h"

namespace quire::tiers {

/// The disk tier's files. The members are a Tier's, but wait for the disk as long as it takes. All state is in the
/// folder, so any number of threads and processes may each have one of these.
class RecordFolder {
 public:
  /// `size` is as in `make_disk_tier`. `on_progress` is called for each file that a long call has dealt with.
  RecordFolder(std::filesystem::path path, std::uint64_t size, std::function<void()> on_progress)
      : path_(std::move(path)), given_size_(size), on_progress_(std::move(on_progress)) {}

  void open() const;
  std::vector<bool> find(std::span<const Key> keys) const;
  void read(std::span<const ReadRequest> wanted, const Source::Take& take) const;
  void discard(const Key& key) const;
  bool write(const Record& record) const;
  void forget(const Deletion& deletion) const;

 private:
  struct File {
    std::string name;
    std::uint64_t size = 0;
    Stamp stamp;
  };

  /// Of every model and format version, and no other file.
  struct Listing {
    std::vector<File> records;
    std::vector<File> labels;
    std::vector<File> tombstones;
  };

  std::filesystem::path path_of(const Key& key) const;
  std::filesystem::path tombstone_of(const std::string& tenant) const;

  /// Whoever can write to it can change replies. It may have been deleted since the last call.
  void require_private_folder() const;

  void label_owner(const Key& key) const;

  /// Gives the error's number, or 0.
  int write_file(const Record& record) const;

  /// The size that holds for this writer.
  std::uint64_t size(const Ledger& ledger) const;

  /// Counts the records afresh, deletes the earliest if `extra` does not fit beside them, and enters the sum. `free` is
  /// the disk's free space.
  void make_room(const Ledger& ledger, const Usage& extra, const Usage& free) const;

  /// Deletes the labels of owners that have no record, and old tombstones.
  void drop_stale_marks(const Listing& listing) const;

  Listing list() const;
  void remove(const File& file) const;

  std::filesystem::path path_;
  std::uint64_t given_size_;
  std::function<void()> on_progress_;
};

}  // namespace quire::tiers
