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
#include "formats/gguf/names.h"
#include "formats/hub/name.h"

namespace quire::hub {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kFolderPrefix = "models--";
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
  return fmt::format("{}{}--{}", kFolderPrefix, repository.substr(0, slash), repository.substr(slash + 1));
}

}  // namespace

void require_disk_space(fs::path path, std::uint64_t bytes) {
  std::error_code unknown;
  path = fs::absolute(path, unknown);
  while (path.has_relative_path() && !fs::exists(path, unknown)) path = path.parent_path();
  const fs::space_info disk = fs::space(path, unknown);
  // Some network file systems report no capacity at all.
  if (unknown || disk.capacity == 0 || bytes <= disk.available) return;
  fail(ErrorKind::io, "the disk under {} has {} free, and the download needs {}; free some space, or {}", path.string(),
       format_size(disk.available), format_size(bytes), kWayOut);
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
    : repository_(repository),
      folder_(cache / folder_name(repository)),
      locks_(cache / ".locks" / folder_name(repository)) {}

std::vector<std::string> RepositoryCache::repositories(const fs::path& cache) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(cache, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    std::string name = entry->path().filename();
    const std::size_t slash = name.find("--", kFolderPrefix.size());
    if (!name.starts_with(kFolderPrefix) || slash == std::string::npos) continue;
    name.replace(slash, 2, "/").erase(0, kFolderPrefix.size());
    if (is_repository_name(name)) names.push_back(std::move(name));
  }
  std::ranges::sort(names);
  return names;
}

std::vector<std::string> RepositoryCache::commits() const {
  std::multimap<fs::file_time_type, std::string, std::greater<>> by_time;
  std::error_code error;
  for (fs::directory_iterator entry(folder_ / "snapshots", error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    std::error_code ignored;
    by_time.emplace(entry->last_write_time(ignored), entry->path().filename());
  }
  std::vector<std::string> commits;
  for (const auto& [time, commit] : by_time) {
    if (is_git_hash(commit)) commits.push_back(commit);
  }
  return commits;
}

std::optional<std::string> RepositoryCache::commit_of(std::string_view revision) const {
  if (std::error_code ignored; is_git_hash(revision)) {
    return fs::exists(snapshot(revision), ignored) ? std::optional(std::string(revision)) : std::nullopt;
  }
  std::string commit;
  std::ifstream(ref_file(revision)) >> commit;
  return is_git_hash(commit) ? std::optional(commit) : std::nullopt;
}

std::vector<std::string> RepositoryCache::commits_for(std::string_view revision) const {
  const std::optional<std::string> current = commit_of(revision);
  if (!current) return {};
  std::vector<std::string> found{*current};
  for (const std::string& commit : revision == kMainBranch ? commits() : std::vector<std::string>()) {
    if (refs_to(commit).empty()) found.push_back(commit);
  }
  return found;
}

std::vector<std::string> RepositoryCache::refs() const {
  constexpr int kMostSlashes = 8;
  std::vector<std::string> revisions = gguf::files_under(folder_ / "refs", kMostSlashes);
  std::ranges::sort(revisions);
  return revisions;
}

std::vector<std::string> RepositoryCache::refs_to(std::string_view commit) const {
  std::vector<std::string> revisions = refs();
  std::erase_if(revisions, [&](const std::string& revision) { return commit_of(revision) != commit; });
  return revisions;
}

void RepositoryCache::set_ref(std::string_view revision, std::string_view commit) const {
  if (revision == commit || commit_of(revision) == commit) return;
  AppendFile guard(lock("ref"));
  guard.lock();
  // Other tools take every file in refs for a branch, so the draft lies elsewhere.
  AppendFile draft(partial_blob("ref"));
  draft.truncate(0);
  draft.append(commit);
  create_folders_above(ref_file(revision));
  draft.publish(ref_file(revision));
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
  const fs::path marker = absent_marks(commit) / file;
  std::error_code ignored;
  fs::create_directories(marker.parent_path(), ignored);
  std::ofstream(marker).flush();
}

bool RepositoryCache::is_marked_absent(std::string_view commit, std::string_view file) const {
  std::error_code ignored;
  return fs::exists(absent_marks(commit) / file, ignored);
}

}  // namespace quire::hub
