#include "formats/hub/removal.h"

#include <algorithm>
#include <fstream>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include <fmt/format.h>

#include "base/error.h"
#include "base/log.h"
#include "formats/gguf/names.h"
#include "formats/hub/downloads.h"
#include "formats/hub/gguf_release.h"

namespace quire::hub {
namespace {

namespace fs = std::filesystem;

using Paths = std::set<fs::path>;

/// Every file and link below a folder. A link to a folder is not entered, even if it is `folder` itself.
Paths entries_below(const fs::path& folder) {
  Paths entries;
  std::error_code error;
  if (!fs::is_directory(fs::symlink_status(folder, error))) return entries;
  for (fs::recursive_directory_iterator entry(folder, error); !error && entry != fs::recursive_directory_iterator();
       entry.increment(error)) {
    if (!fs::is_directory(entry->symlink_status())) entries.insert(entry->path());
  }
  if (error) fail(ErrorKind::io, "cannot read {}: {}", folder.string(), error.message());
  return entries;
}

/// Where a link points, one step on and with no link in the folders above. Empty for anything else.
fs::path target_of(const fs::path& link) {
  std::error_code error;
  const fs::path target = link.parent_path() / fs::read_symlink(link, error);
  return error ? fs::path() : fs::weakly_canonical(target.parent_path(), error) / target.filename();
}

/// Deletes files, links and folders, and counts the bytes.
class Eraser {
 public:
  explicit Eraser(const RepositoryCache& cache) : cache_(cache) {}

  std::uint64_t freed() const { return freed_; }

  void erase(const fs::path& path) {
    std::error_code error;
    if (fs::is_regular_file(fs::symlink_status(path, error))) freed_ += fs::file_size(path);
    fs::remove_all(path, error);
    if (error) fail(ErrorKind::io, "cannot delete {}: {}", path.string(), error.message());
  }

  /// Takes files out of a snapshot, and then the content that nothing else links to.
  void erase_files(const Paths& files) {
    const fs::path blobs = fs::weakly_canonical(cache_.folder() / "blobs");
    Paths contents;
    for (const fs::path& file : files) {
      if (const fs::path target = target_of(file); target.parent_path() == blobs) contents.insert(target);
      erase(file);
    }
    for (const fs::path& blob : contents) {
      AppendFile guard(cache_.lock(blob.filename().string()));
      guard.lock();  // A download holds it while it links.
      const auto links_to_it = [&](const fs::path& file) { return target_of(file) == blob; };
      if (std::ranges::none_of(entries_below(fs::weakly_canonical(cache_.folder() / "snapshots")), links_to_it)) {
        erase_blob(blob);
      }
    }
  }

  void erase_blob(const fs::path& blob) {
    const fs::path shared = target_of(blob);
    erase(blob);
    if (!shared.empty()) release_shared(shared);
  }

  /// Its revisions go first: huggingface_hub takes one without a snapshot for damage.
  void erase_snapshot(const std::string& commit) {
    for (const std::string& ref : cache_.refs_to(commit)) erase(cache_.ref_file(ref));
    erase_files(entries_below(cache_.snapshot(commit)));
    erase(cache_.snapshot(commit));
    erase(cache_.absent_marks(commit));
    erase(cache_.folder() / "trees" / (commit + ".json"));
  }

 private:
  /// huggingface_hub keeps large files in one store for all repositories, each with a list of the blobs that link to
  /// it. A file without such a list is never deleted.
  void release_shared(const fs::path& content) {
    const fs::path root = cache_.folder().parent_path();
    const fs::path store = fs::weakly_canonical(root / "blobs");
    std::string version;
    std::ifstream(store / ".huggingface-shared-blobs") >> version;
    if (content.parent_path().parent_path() != store || version != "1") return;

    AppendFile guard(fs::path(content) += ".lock");
    guard.lock();
    const fs::path users = fs::path(content) += ".refs";
    std::ifstream list(users);
    for (std::string user; std::getline(list, user);) {
      if (target_of(root / user) == content) return;
    }
    if (!list.eof()) return;
    erase(content);
    erase(users);
  }

  const RepositoryCache& cache_;
  std::uint64_t freed_ = 0;
};

/// What a name stands for in one snapshot.
struct Selection {
  std::string commit;
  Paths files;
  bool leaves_models = false;
};

Paths files_of_gguf(const fs::path& folder, const std::string& model, bool with_projectors) {
  const std::vector<std::string> parts = gguf::parts_of(model);
  Paths files = entries_below(folder);
  std::erase_if(files, [&](const fs::path& path) {
    const std::string file = path.lexically_relative(folder);
    return std::ranges::count(parts, file) == 0 && (!with_projectors || gguf::projectors_among({file}).empty());
  });
  return files;
}

std::optional<Selection> select_in(const RepositoryCache& cache, const std::string& commit, const std::string& tag) {
  const fs::path folder = cache.snapshot(commit);
  const std::vector<std::string> models = gguf_models_in(folder);
  Paths all = entries_below(folder);
  const bool has_safetensors =
      std::ranges::any_of(all, [](const fs::path& file) { return file.extension() == ".safetensors"; });
  const std::size_t count = models.size() + (has_safetensors ? 1 : 0);
  if (tag.empty() && count <= 1) return Selection{commit, std::move(all)};
  if (tag.empty() && has_safetensors) {
    std::erase_if(all, [](const fs::path& file) { return file.extension() == ".gguf"; });
    return Selection{commit, std::move(all), true};
  }
  const std::optional<std::string> model = gguf::find_tagged(models, tag.empty() ? gguf::kDefaultTag : tag);
  const bool is_default = tag.empty() && cache.is_marked_absent(commit, gguf::kDefaultTag);
  const std::optional<std::string> named = is_default ? gguf::find_default(models) : model;
  if (!named) return std::nullopt;
  Paths files = files_of_gguf(folder, *named, /*with_projectors=*/models.size() == 1);
  if (files.empty()) {
    fail(ErrorKind::bad_file, "{} lies outside the cache, behind a link; delete it yourself",
         (folder / *named).string());
  }
  return Selection{commit, std::move(files), count > 1};
}

[[noreturn]] void fail_not_downloaded(const RepositoryCache& cache, const Name& name) {
  std::vector<std::string> names;
  for (const Download& download : list_downloads(cache)) names.push_back(download.name.text());
  if (!fs::exists(cache.folder())) fail(ErrorKind::bad_file, "{} is not downloaded; see `quire list`", name.text());
  fail(ErrorKind::bad_file,
       "{} names no model that is downloaded; {}{}{}`quire rm {} --all` deletes the whole repository", name.text(),
       names.empty() ? "" : "name one of ", fmt::join(names, ", "), names.empty() ? "" : "; or ", name.repository);
}

Selection select(const RepositoryCache& cache, const Name& name) {
  for (const std::string& commit : cache.commits_for(name.ref())) {
    if (std::optional<Selection> selection = select_in(cache, commit, name.tag)) return *std::move(selection);
    if (name.tag.empty()) break;
  }
  fail_not_downloaded(cache, name);
}

}  // namespace

std::uint64_t remove_model(const RepositoryCache& cache, const Name& name) {
  // A first download that was refused or cut short has no revision yet.
  const bool is_bare = name.revision.empty() && name.tag.empty();
  if (is_bare && cache.refs().empty() && list_downloads(cache).empty()) return remove_repository(cache);

  const Selection selection = select(cache, name);
  Eraser eraser(cache);
  std::vector<std::string> others = cache.refs_to(selection.commit);
  std::erase(others, name.ref());
  if (!others.empty() && !is_git_hash(name.ref())) {
    const Name other{name.repository, others.front(), name.tag};
    if (selection.leaves_models) {
      fail(ErrorKind::bad_file, "{} and {} are the same files; to delete both, write {}", name.text(), other.text(),
           Name{name.repository, selection.commit, name.tag}.text());
    }
    log::info("the files stay, since they are also {}", other.text());
    eraser.erase(cache.ref_file(name.ref()));
    return 0;
  }

  const fs::path folder = cache.snapshot(selection.commit);
  if (selection.files == entries_below(folder)) {
    eraser.erase_snapshot(selection.commit);
  } else {
    const std::optional<std::string> usual = gguf::find_default(gguf_models_in(folder));
    eraser.erase_files(selection.files);
    // Without the default, no other file may pass for it.
    if (usual && selection.files.contains(folder / *usual)) {
      eraser.erase(cache.absent_marks(selection.commit) / gguf::kDefaultTag);
    }
  }
  // What is left among the blobs may be the download of another file.
  const bool is_spent = entries_below(cache.folder() / "snapshots").empty() && cache.commits().empty() &&
                        (is_bare || entries_below(cache.folder() / "blobs").empty());
  return eraser.freed() + (is_spent ? remove_repository(cache) : 0);
}

std::uint64_t remove_repository(const RepositoryCache& cache) {
  if (!fs::exists(cache.folder())) fail_not_downloaded(cache, {cache.repository()});
  Eraser eraser(cache);
  for (const std::string& commit : cache.commits()) eraser.erase_snapshot(commit);
  for (const fs::path& blob : entries_below(cache.folder() / "blobs")) eraser.erase_blob(blob);
  eraser.erase(cache.folder());
  return eraser.freed();
}

}  // namespace quire::hub
