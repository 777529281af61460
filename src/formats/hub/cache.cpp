#include "formats/hub/cache.h"

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <map>
#include <system_error>
#include <utility>

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/error.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/units.h"

namespace quire::hub {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kWayOut = "set HF_HUB_CACHE to a folder that is writable and has room";

[[noreturn]] void fail_to_write(const fs::path& path, std::error_code error = {errno, std::generic_category()}) {
  fail(ErrorKind::io, "cannot write {}: {}; {}", path.string(), error.message(), kWayOut);
}

void create_folders_above(const fs::path& path) {
  std::error_code error;
  fs::create_directories(path.parent_path(), error);
  if (error) fail_to_write(path, error);
}

Descriptor open_to_append(const fs::path& path) {
  create_folders_above(path);
  return Descriptor(::open(path.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666));
}

bool is_hexadecimal(std::string_view text, std::size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

std::string folder_name(std::string_view repository) {
  const std::size_t slash = repository.find('/');
  return fmt::format("models--{}--{}", repository.substr(0, slash), repository.substr(slash + 1));
}

}  // namespace

bool is_git_hash(std::string_view text) {
  return is_hexadecimal(text, 40);
}

AppendFile::AppendFile(fs::path path) : path_(std::move(path)), file_(open_to_append(path_)) {
  if (!file_.is_open()) fail_to_write(path_);
  size_ = static_cast<std::uint64_t>(std::max<off_t>(::lseek(file_.get(), 0, SEEK_END), 0));
}

void AppendFile::append(std::string_view bytes) {
  if (!file_.write(bytes)) fail_to_write(path_);
  size_ += bytes.size();
}

void AppendFile::truncate(std::uint64_t size) {
  if (::ftruncate(file_.get(), static_cast<off_t>(size)) != 0) fail_to_write(path_);
  size_ = size;
}

void AppendFile::require_room(std::uint64_t size) const {
  std::error_code unknown;
  const fs::space_info disk = fs::space(path_, unknown);
  // Some network file systems report no capacity at all.
  if (unknown || disk.capacity == 0 || size <= size_ || size - size_ <= disk.available) return;
  fail(ErrorKind::io, "the disk under {} has {} free, and the download needs {}; free some space, or {}",
       path_.parent_path().string(), format_size(disk.available), format_size(size - size_), kWayOut);
}

void AppendFile::lock() {
  // On a file system without locks, the checksum still keeps a mixed file out of the cache.
  if (::flock(file_.get(), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) return;
  log::info("waiting for another download of the same file, which holds {}", path_.string());
  while (::flock(file_.get(), LOCK_EX) != 0) {
    if (errno != EINTR) fail_to_write(path_);
  }
}

void AppendFile::publish(const fs::path& name) {
  if (::fsync(file_.get()) != 0 || ::rename(path_.c_str(), name.c_str()) != 0) fail_to_write(name);
  path_ = name;
}

bool matches_etag(const fs::path& file, std::string_view etag) {
  const bool is_git_blob = is_git_hash(etag);
  if (!is_git_blob && !is_hexadecimal(etag, 64)) return true;

  const Mapping content = map_file(file);
  Hasher hasher(is_git_blob ? Hasher::Algorithm::sha1 : Hasher::Algorithm::sha256);
  if (is_git_blob) hasher.add(fmt::format("blob {}{}", content.size(), '\0'));
  constexpr std::size_t kResidentBytes = std::size_t{16} << 20;
  for (std::size_t at = 0; at < content.size(); at += kResidentBytes) {
    hasher.add({content.as<const char>() + at, std::min(kResidentBytes, content.size() - at)});
    content.drop_resident();
  }
  return hasher.finish_hex() == etag;
}

RepositoryCache::RepositoryCache(const fs::path& cache, std::string_view repository)
    : folder_(cache / folder_name(repository)), locks_(cache / ".locks" / folder_name(repository)) {}

std::vector<std::string> RepositoryCache::commits() const {
  const std::optional<std::string> main = main_commit();
  std::multimap<fs::file_time_type, std::string, std::greater<>> by_time;
  std::error_code error;
  for (fs::directory_iterator entry(folder_ / "snapshots", error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    std::error_code ignored;
    const std::string commit = entry->path().filename();
    by_time.emplace(commit == main ? fs::file_time_type::max() : entry->last_write_time(ignored), commit);
  }
  std::vector<std::string> commits;
  for (const auto& [time, commit] : by_time) {
    if (is_git_hash(commit)) commits.push_back(commit);
  }
  return commits;
}

std::optional<std::string> RepositoryCache::main_commit() const {
  std::string commit;
  std::ifstream(folder_ / "refs" / "main") >> commit;
  return is_git_hash(commit) ? std::optional(commit) : std::nullopt;
}

void RepositoryCache::set_main_commit(std::string_view commit) const {
  if (main_commit() == commit) return;
  AppendFile guard(lock("main"));
  guard.lock();
  // Other tools take every file in refs for a branch, so the draft lies elsewhere.
  AppendFile draft(partial_blob("main"));
  draft.truncate(0);
  draft.append(commit);
  const fs::path ref = folder_ / "refs" / "main";
  create_folders_above(ref);
  draft.publish(ref);
}

void RepositoryCache::link(std::string_view commit, std::string_view file, std::string_view etag) const {
  const fs::path name = (snapshot(commit) / file).lexically_normal();
  const fs::path content = blob(etag).lexically_normal();
  create_folders_above(name);
  std::error_code error;
  if (fs::equivalent(name, content, error)) return;
  fs::remove(name, error);
  fs::create_symlink(content.lexically_relative(name.parent_path()), name, error);
  // Some file systems have no links; huggingface_hub then keeps the content in the snapshot too.
  if (error) fs::rename(content, name, error);
  if (error) fail_to_write(name, error);
}

void RepositoryCache::mark_absent(std::string_view commit, std::string_view file) const {
  // A cache that cannot be written is still good to read.
  const fs::path marker = folder_ / ".no_exist" / commit / file;
  std::error_code ignored;
  fs::create_directories(marker.parent_path(), ignored);
  std::ofstream(marker).flush();
}

bool RepositoryCache::is_marked_absent(std::string_view commit, std::string_view file) const {
  std::error_code ignored;
  return fs::exists(folder_ / ".no_exist" / commit / file, ignored);
}

}  // namespace quire::hub
