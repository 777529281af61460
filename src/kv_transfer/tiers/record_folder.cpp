#include "kv_transfer/tiers/record_folder.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/clock.h"
#include "base/units.h"

namespace quire::tiers {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kRecordSuffix = ".kv";
constexpr std::string_view kLabelSuffix = ".owner";
constexpr std::string_view kTombstoneSuffix = ".deleted";
constexpr const char* kUnfinishedFile = "unfinished";

constexpr std::uint64_t kDefaultSize = std::uint64_t{10} << 30;

/// Nothing if there is no such file.
std::optional<struct stat> status_of(const fs::path& file) {
  struct stat status{};
  if (::lstat(file.c_str(), &status) == 0) return status;
  if (errno != ENOENT) fail_on("read", file);
  return std::nullopt;
}

Stamp stamp_of(const struct stat& status) {
  return Stamp(std::chrono::seconds(status.st_mtim.tv_sec) + std::chrono::nanoseconds(status.st_mtim.tv_nsec));
}

/// A file's time of modification is its stamp. Gives false if it stays as it is, as in a read-only folder.
bool set_stamp(const fs::path& file, Stamp stamp) {
  const auto seconds = std::chrono::floor<std::chrono::seconds>(stamp);
  const timespec time{seconds.time_since_epoch().count(), Duration(stamp - seconds).count()};
  const std::array times{time, time};
  return ::utimensat(AT_FDCWD, file.c_str(), times.data(), AT_SYMLINK_NOFOLLOW) == 0;
}

std::size_t read_file(const fs::path& path, std::span<char> buffer) {
  const Descriptor file = open_private(path, O_RDONLY);
  if (!file.is_open() && errno == ENOENT) return 0;
  const std::optional<std::size_t> count = file.is_open() ? file.read(buffer) : std::nullopt;
  if (!count) fail_on("read", path);
  return *count;
}

}  // namespace

void RecordFolder::open() const {
  require_private_folder();
  const Ledger ledger(path_);
  ::unlink((path_ / kUnfinishedFile).c_str());
  make_room(ledger, {}, ledger.free_space());
}

std::vector<bool> RecordFolder::find(std::span<const Key> keys) const {
  require_private_folder();
  std::vector<bool> found;
  for (const Key& key : keys) {
    const fs::path file = path_of(key);
    const std::optional<struct stat> status = status_of(file);
    found.push_back(status.has_value());
    if (status && stamp_of(*status) < key.stamp) set_stamp(file, key.stamp);
    on_progress_();
  }
  if (std::ranges::count(found, true) > 0) label_owner(keys.front());
  return found;
}

void RecordFolder::read(std::span<const ReadRequest> wanted, const Source::Take& take) const {
  // Asking for all of them first keeps the disk's queue full.
  for (const ReadRequest& one : wanted) {
    const Descriptor file = open_private(path_of(one.key), O_RDONLY);
    if (file.is_open()) ::posix_fadvise(file.get(), 0, static_cast<off_t>(one.bytes), POSIX_FADV_WILLNEED);
    on_progress_();
  }
  std::string buffer;
  for (const auto& [key, bytes] : wanted) {
    buffer.resize(std::max(buffer.size(), bytes + 1));
    if (!take({buffer.data(), read_file(path_of(key), std::span(buffer).first(bytes + 1))})) return;
  }
}

void RecordFolder::discard(const Key& key) const {
  ::unlink(path_of(key).c_str());
}

bool RecordFolder::write(const Record& record) const {
  require_private_folder();
  const Ledger ledger(path_);
  const std::optional<struct stat> tombstone = status_of(tombstone_of(to_hex(record.key.tenant)));
  if (tombstone && stamp_of(*tombstone) >= record.key.arrival) return false;

  const Usage extra = Usage::of_file(record.bytes.size());
  const Usage free = ledger.free_space();
  const std::optional<Usage> usage = ledger.usage();
  if (usage && (*usage + extra).within(limit_for(size(ledger), *usage + free))) {
    ledger.set_usage(*usage + extra);
  } else if (ledger.awaits_freed_space()) {
    fail_on("write to", path_, ENOSPC);
  } else {
    make_room(ledger, extra, free);
  }
  int error = write_file(record);
  if (error == ENOSPC || error == EDQUOT) {
    make_room(ledger, extra, {});  // A quota does not show in the free space, and others write too.
    error = write_file(record);
  }
  if (error != 0) fail_on("write to", path_, error);
  label_owner(record.key);
  return true;
}

/// Under the lock, every write comes either before the listing or after the tombstone. The files are deleted without
/// it, since that can take longer than other writers wait.
void RecordFolder::forget(const Deletion& deletion) const {
  require_private_folder();
  const fs::path tombstone = tombstone_of(deletion.tenant);
  const auto mark = [&] { return touch(tombstone) && set_stamp(tombstone, system_clock().calendar()); };
  std::optional<Ledger> ledger(std::in_place, path_);
  remove({kUnfinishedFile});
  const Listing listing = list();
  if (mark()) ledger.reset();  // On a full disk, there is room for it only afterwards.

  std::map<std::string_view, std::string_view> labels;
  for (const File& label : listing.labels) {
    const std::string_view name = label.name;
    labels.emplace(name.substr(0, kTagLetters), name.substr(kTagLetters + 1, kTagLetters));
  }
  for (const File& record : listing.records) {
    const std::optional<std::string_view> owner = owner_in(record.name);
    if (!owner) continue;
    const auto label = labels.find(*owner);
    if (deletion.covers(*owner, label == labels.end() ? std::nullopt : std::optional(label->second))) remove(record);
  }
  for (const File& label : listing.labels) {
    if (label.name.find(deletion.tenant) == kTagLetters + 1) remove(label);
  }
  if (ledger && !mark()) fail_on("write", tombstone);
  sync_folder(path_);
}

fs::path RecordFolder::path_of(const Key& key) const {
  return path_ / key.name().append(kRecordSuffix);
}

fs::path RecordFolder::tombstone_of(const std::string& tenant) const {
  return path_ / fmt::format("{}{}", tenant, kTombstoneSuffix);
}

void RecordFolder::require_private_folder() const {
  struct stat status{};
  if (::stat(path_.c_str(), &status) != 0) {
    std::error_code ignored;
    fs::create_directories(path_.parent_path().parent_path(), ignored);
    for (const fs::path& level : {path_.parent_path(), path_}) {
      if (::mkdir(level.c_str(), S_IRWXU) != 0 && errno != EEXIST) fail_on("create", level);
    }
    if (::stat(path_.c_str(), &status) != 0) fail_on("read", path_);
  }
  if (status.st_uid != ::geteuid()) fail(ErrorKind::io, "{} belongs to another user", path_.string());
  if ((status.st_mode & (S_IRWXG | S_IRWXO)) == 0) return;
  if (::chmod(path_.c_str(), status.st_mode & S_IRWXU) != 0 && errno != EROFS) fail_on("protect", path_);
}

/// It may fail: without a label, records go with more deletions, never with fewer.
void RecordFolder::label_owner(const Key& key) const {
  touch(path_ / fmt::format("{}-{}{}", to_hex(key.owner), to_hex(key.tenant), kLabelSuffix));
}

/// There is no fsync: what a power cut leaves unwritten fails its checksum.
int RecordFolder::write_file(const Record& record) const {
  const fs::path unfinished = path_ / kUnfinishedFile;
  const auto give_up = [&] {
    const int error = errno;
    ::unlink(unfinished.c_str());
    return error;
  };
  {
    const Descriptor file = open_private(unfinished, O_WRONLY | O_CREAT | O_TRUNC);
    if (!file.is_open() || !file.write(record.bytes)) return give_up();
  }
  set_stamp(unfinished, record.key.stamp);
  return ::rename(unfinished.c_str(), path_of(record.key).c_str()) == 0 ? 0 : give_up();
}

std::uint64_t RecordFolder::size(const Ledger& ledger) const {
  return given_size_ != 0 ? given_size_ : ledger.size().value_or(kDefaultSize);
}

void RecordFolder::make_room(const Ledger& ledger, const Usage& extra, const Usage& free) const {
  Listing listing = list();
  drop_stale_marks(listing);
  Usage usage = Usage::of_folder();
  for (const File& record : listing.records) usage = usage + Usage::of_file(record.size);

  // Only a writer that was given a larger size can have put more here than this one would.
  std::uint64_t most_bytes = size(ledger);
  if (given_size_ == 0 && usage.bytes > most_bytes) most_bytes += usage.bytes;
  if (Usage::of_folder().bytes + extra.bytes > most_bytes) {
    fail(ErrorKind::io, "a record of {} does not fit in --cache-dir-size {}", format_size(extra.bytes),
         format_size(most_bytes));
  }

  // A folder's list does not shrink when its files go, and a scattered one takes blocks that its size leaves out.
  if (const std::optional<struct stat> folder = status_of(path_)) {
    usage.bytes += std::max<std::uint64_t>(folder->st_size, folder->st_blocks * S_BLKSIZE);
  }
  const Usage limit = limit_for(most_bytes, usage + free);
  if (!(Usage::of_folder() + extra).within(limit)) fail_on("write to", path_, ENOSPC);
  if (!(usage + extra).within(limit)) {
    const bool lacks_room = limit.bytes < most_bytes && usage.bytes + extra.bytes > limit.bytes;
    if (lacks_room && ledger.awaits_freed_space()) fail_on("write to", path_, ENOSPC);
    const std::uint64_t usage_and_free = usage.bytes + ledger.free_space().bytes;
    const std::uint64_t usage_before = usage.bytes;
    // A writer frees a tenth at a time, which makes the look at the whole folder rare.
    Usage goal = limit - extra;
    if (extra.files > 0) goal = goal - Usage{goal.bytes / 10, goal.files / 10};
    std::ranges::sort(listing.records, {}, &File::stamp);
    for (const File& record : listing.records) {
      if (usage.within(goal)) break;
      remove(record);
      usage = usage - Usage::of_file(record.size);
    }
    // Or each further write would find the disk as full, and delete another tenth.
    if (lacks_room && usage.bytes + ledger.free_space().bytes + (usage_before - usage.bytes) / 2 < usage_and_free) {
      ledger.note_space_not_freed();
    }
  }
  ledger.set_usage(usage + extra);
  ledger.set_size(most_bytes);
}

void RecordFolder::drop_stale_marks(const Listing& listing) const {
  std::set<std::optional<std::string_view>> owners;
  for (const File& record : listing.records) owners.insert(owner_in(record.name));
  for (const File& label : listing.labels) {
    if (!owners.contains(owner_in(label.name))) remove(label);
  }
  for (const File& tombstone : listing.tombstones) {
    if (tombstone.stamp + kTombstoneLifetime < system_clock().calendar()) remove(tombstone);
  }
}

RecordFolder::Listing RecordFolder::list() const {
  Listing listing;
  std::error_code error;
  for (fs::directory_iterator entry(path_, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    const std::string name = entry->path().filename().string();
    const std::optional<struct stat> status = status_of(entry->path());
    on_progress_();
    if (!status || !S_ISREG(status->st_mode)) continue;
    const File file{name, static_cast<std::uint64_t>(status->st_size), stamp_of(*status)};
    if (name.ends_with(kRecordSuffix)) listing.records.push_back(file);
    if (name.ends_with(kLabelSuffix) && owner_in(name)) listing.labels.push_back(file);
    if (name.ends_with(kTombstoneSuffix) && name.find('.') == kTagLetters) listing.tombstones.push_back(file);
  }
  if (error && error != std::errc::no_such_file_or_directory) fail_on("list", path_, error.value());
  return listing;
}

void RecordFolder::remove(const File& file) const {
  const fs::path path = path_ / file.name;
  if (::unlink(path.c_str()) != 0 && errno != ENOENT) fail_on("delete", path);
  on_progress_();
}

}  // namespace quire::tiers
