#include "tiers/disk_tier.h"

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <thread>

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/units.h"

namespace quire::tiers {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kSuffix = ".kv";
constexpr const char* kUsageFile = "usage";
constexpr const char* kUnfinishedFile = "unfinished";

/// Bounds the memory and time of a look at the whole folder.
constexpr std::uint64_t kMostFiles = 1 << 18;

/// What a file system takes beside the contents: whole blocks, and room in the folder's list.
constexpr std::uint64_t kDiskBlockBytes = 4096;
constexpr std::uint64_t kEntryBytes = 256;
constexpr std::uint64_t kFolderBytes = 3 * kDiskBlockBytes;

[[noreturn]] void fail_on(std::string_view verb, const fs::path& path, int error = errno) {
  fail(ErrorKind::io, "cannot {} {}: {}", verb, path.string(), std::generic_category().message(error));
}

class Descriptor {
 public:
  /// Without waiting, in case the name is a pipe's.
  Descriptor(const fs::path& path, int flags)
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

Stamp stamp_of(const struct stat& status) {
  return Stamp(std::chrono::seconds(status.st_mtim.tv_sec) + std::chrono::nanoseconds(status.st_mtim.tv_nsec));
}

/// A file's time of modification is its stamp. In a read-only folder it stays as it is.
void set_stamp(const fs::path& file, Stamp stamp) {
  const auto seconds = std::chrono::floor<std::chrono::seconds>(stamp);
  const timespec time{seconds.time_since_epoch().count(), Duration(stamp - seconds).count()};
  const std::array times{time, time};
  ::utimensat(AT_FDCWD, file.c_str(), times.data(), AT_SYMLINK_NOFOLLOW);
}

struct Usage {
  std::uint64_t bytes = kFolderBytes;
  std::uint64_t files = 0;

  static std::uint64_t charge(std::uint64_t size) { return round_up(size, kDiskBlockBytes) + kEntryBytes; }
  Usage with(std::uint64_t size) const { return {bytes + charge(size), files + 1}; }
  Usage without(std::uint64_t size) const { return {bytes - charge(size), files - 1}; }
  bool within(const Usage& limit) const { return bytes <= limit.bytes && files <= limit.files; }
};

/// The right to change the folder, and its count of what the records take. The count may be too high, never too low.
class Ledger {
 public:
  explicit Ledger(const fs::path& folder) : path_(folder / kUsageFile), file_(path_, O_RDWR | O_CREAT) {
    if (file_.get() < 0) fail_on("write", path_);
    const Duration deadline = system_clock().elapsed() + kLongestSilence;
    while (::flock(file_.get(), LOCK_EX | LOCK_NB) != 0) {
      if (errno != EWOULDBLOCK) fail_on("lock", path_);
      if (system_clock().elapsed() > deadline) fail(ErrorKind::io, "another process keeps {} locked", path_.string());
      std::this_thread::sleep_for(std::chrono::microseconds(200));
    }
  }

  /// Nothing if it is missing or damaged.
  std::optional<Usage> get() const {
    Words words{};
    if (::pread(file_.get(), words.data(), sizeof words, 0) != sizeof words) return std::nullopt;
    const Usage usage{words[0], words[1]};
    return words == spell(usage) ? std::optional(usage) : std::nullopt;
  }

  void set(const Usage& usage) const {
    const Words words = spell(usage);
    if (::pwrite(file_.get(), words.data(), sizeof words, 0) != sizeof words) fail_on("write", path_);
  }

 private:
  using Words = std::array<std::uint64_t, 4>;

  static Words spell(const Usage& usage) { return {usage.bytes, usage.files, ~usage.bytes, ~usage.files}; }

  fs::path path_;
  Descriptor file_;
};

class DiskTier final : public Tier {
 public:
  DiskTier(const fs::path& folder, std::size_t most_bytes)
      : folder_(folder / "pages"), limit_{most_bytes, kMostFiles} {}

  void open() override {
    require_private_folder();
    const Ledger ledger(folder_);
    ::unlink((folder_ / kUnfinishedFile).c_str());
    ledger.set(trim(limit_));
  }

  std::vector<bool> find(std::span<const Key> keys) override {
    require_private_folder();
    std::vector<bool> found;
    for (const Key& key : keys) {
      const fs::path file = path_of(key);
      struct stat status{};
      found.push_back(::lstat(file.c_str(), &status) == 0);
      if (!found.back() && errno != ENOENT) fail_on("read", file);
      if (found.back() && stamp_of(status) < key.stamp) set_stamp(file, key.stamp);
    }
    return found;
  }

  void read(std::span<const Wanted> wanted, const Take& take) override {
    // Asking for all of them first keeps the disk's queue full.
    for (const Wanted& one : wanted) {
      const Descriptor file(path_of(one.key), O_RDONLY);
      if (file.get() >= 0) ::posix_fadvise(file.get(), 0, static_cast<off_t>(one.bytes), POSIX_FADV_WILLNEED);
    }
    std::string buffer;
    for (const auto& [key, bytes] : wanted) {
      buffer.resize(std::max(buffer.size(), bytes + 1));
      if (!take({buffer.data(), read_file(path_of(key), std::span(buffer).first(bytes + 1))})) return;
    }
  }

  void discard(const Key& key) override { ::unlink(path_of(key).c_str()); }

  void write(std::span<const Record* const> records) override {
    require_private_folder();
    for (const Record* record : records) {
      const Ledger ledger(folder_);
      make_room(ledger, record->bytes.size());
      write_file(*record);
    }
  }

  void forget(const Owner& owner) override {
    const std::string prefix = to_hex(owner);
    for (const File& file : list()) {
      if (file.name.starts_with(prefix)) remove(file);
    }
  }

 private:
  struct File {
    std::string name;
    std::uint64_t size = 0;
    Stamp stamp;
  };

  fs::path path_of(const Key& key) const { return folder_ / key.name().append(kSuffix); }

  /// Whoever can write to it can change replies. It may have been deleted since the last call.
  void require_private_folder() const {
    struct stat status{};
    if (::stat(folder_.c_str(), &status) != 0) {
      std::error_code ignored;
      fs::create_directories(folder_.parent_path().parent_path(), ignored);
      for (const fs::path& level : {folder_.parent_path(), folder_}) {
        if (::mkdir(level.c_str(), S_IRWXU) != 0 && errno != EEXIST) fail_on("create", level);
      }
      if (::stat(folder_.c_str(), &status) != 0) fail_on("read", folder_);
    }
    if (status.st_uid != ::geteuid()) fail(ErrorKind::io, "{} belongs to another user", folder_.string());
    if ((status.st_mode & (S_IRWXG | S_IRWXO)) == 0) return;
    if (::chmod(folder_.c_str(), status.st_mode & S_IRWXU) != 0 && errno != EROFS) fail_on("protect", folder_);
  }

  static std::size_t read_file(const fs::path& path, std::span<char> buffer) {
    const Descriptor file(path, O_RDONLY);
    if (file.get() < 0 && errno == ENOENT) return 0;
    if (file.get() < 0) fail_on("read", path);
    std::size_t done = 0;
    while (done < buffer.size()) {
      const ssize_t count = ::read(file.get(), &buffer[done], buffer.size() - done);
      if (count == 0) break;
      if (count < 0 && errno != EINTR) fail_on("read", path);
      done += std::max<ssize_t>(count, 0);
    }
    return done;
  }

  /// There is no fsync: what a power cut leaves unwritten fails its checksum.
  void write_file(const Record& record) const {
    const fs::path unfinished = folder_ / kUnfinishedFile;
    const auto give_up = [&] {
      const int error = errno;
      ::unlink(unfinished.c_str());
      fail_on("write to", folder_, error);
    };
    {
      const Descriptor file(unfinished, O_WRONLY | O_CREAT | O_TRUNC);
      if (file.get() < 0) give_up();
      for (std::string_view rest = record.bytes; !rest.empty();) {
        const ssize_t count = ::write(file.get(), rest.data(), rest.size());
        if (count < 0 && errno != EINTR) give_up();
        rest.remove_prefix(std::max<ssize_t>(count, 0));
      }
    }
    set_stamp(unfinished, record.key.stamp);
    if (::rename(unfinished.c_str(), path_of(record.key).c_str()) != 0) give_up();
  }

  void make_room(const Ledger& ledger, std::uint64_t size) const {
    if (!Usage().with(size).within(limit_)) {
      fail(ErrorKind::io, "a record of {} does not fit in --cache-dir-size {}", format_size(size),
           format_size(limit_.bytes));
    }
    std::optional<Usage> usage = ledger.get();
    if (!usage || !usage->with(size).within(limit_)) {
      // Freeing a tenth at a time makes the look at the whole folder rare.
      const Usage room = limit_.without(size);
      usage = trim(room, {room.bytes - room.bytes / 10, room.files - room.files / 10});
    }
    ledger.set(usage->with(size));
  }

  Usage trim(const Usage& limit) const { return trim(limit, limit); }

  /// Counts the records afresh. If they pass `limit`, deletes the earliest until they are within `goal`.
  Usage trim(const Usage& limit, const Usage& goal) const {
    std::vector<File> files = list();
    Usage usage;
    // A folder's list does not shrink when its files go.
    if (struct stat status{}; ::stat(folder_.c_str(), &status) == 0) usage.bytes += status.st_size;
    for (const File& file : files) usage = usage.with(file.size);
    if (usage.within(limit)) return usage;
    std::ranges::sort(files, {}, &File::stamp);
    for (const File& file : files) {
      if (usage.within(goal)) break;
      remove(file);
      usage = usage.without(file.size);
    }
    return usage;
  }

  /// The records of every model and format version, and no other file.
  std::vector<File> list() const {
    std::vector<File> files;
    std::error_code error;
    for (fs::directory_iterator entry(folder_, error); !error && entry != fs::directory_iterator();
         entry.increment(error)) {
      std::string name = entry->path().filename().string();
      struct stat status{};
      if (!name.ends_with(kSuffix) || ::lstat(entry->path().c_str(), &status) != 0 || !S_ISREG(status.st_mode))
        continue;
      files.push_back({std::move(name), static_cast<std::uint64_t>(status.st_size), stamp_of(status)});
    }
    if (error && error != std::errc::no_such_file_or_directory) fail_on("list", folder_, error.value());
    return files;
  }

  void remove(const File& file) const {
    const fs::path path = folder_ / file.name;
    if (::unlink(path.c_str()) != 0 && errno != ENOENT) fail_on("delete", path);
  }

  fs::path folder_;
  Usage limit_;
};

}  // namespace

std::unique_ptr<Tier> make_disk_tier(const fs::path& folder, std::size_t most_bytes) {
  std::error_code ignored;
  if (folder.empty() || (fs::exists(folder, ignored) && !fs::is_directory(folder, ignored))) {
    fail(ErrorKind::bad_setting, "--cache-dir '{}' is not a folder; name one, or one to be made", folder.string());
  }
  return std::make_unique<DiskTier>(fs::absolute(folder, ignored), most_bytes);
}

}  // namespace quire::tiers
