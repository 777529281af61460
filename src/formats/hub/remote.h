#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/hub/cache.h"
#include "formats/hub/http.h"
#include "formats/hub/settings.h"

namespace quire::hub {

/// What the hub says of one file. The commit and the etag are safe to use as file names.
struct RemoteFile {
  std::string name;
  bool exists = false;
  std::string commit;  ///< Empty only when a mirror denies the file without naming a commit.
  std::string etag;
  std::optional<std::uint64_t> size;
};

/// The files of a revision. The commit and the names are safe to use as paths in the cache.
struct Listing {
  std::string commit;
  std::vector<std::string> files;
};

/// One repository on the hub. All but `list` need only `/REPOSITORY/resolve/REVISION/FILE`, which every mirror has.
/// Transient faults are retried, and a token that the hub refuses is left out. Every failure is an Error that names the
/// repository and the way out.
class RemoteRepository {
 public:
  /// Called with the bytes held so far and the file's size, or 0 while that is unknown.
  using Progress = std::function<void(std::uint64_t, std::uint64_t)>;

  /// An impatient repository gives each lookup one short attempt, for a caller that can do without the answer.
  RemoteRepository(const Settings& settings, std::string name, bool impatient);

  RemoteFile look_up(std::string_view revision, std::string_view file);

  /// Nothing if the hub has no such repository, or does not list files.
  std::optional<Listing> list(std::string_view revision);

  /// Extends `start`, which holds a file's first bytes, to `size` of them or to the file's end.
  void read_start(std::string_view commit, std::string_view file, std::size_t size, std::string& start);

  const std::string& endpoint() const { return settings_.endpoint; }

  /// Completes `partial`, which holds some of the file's first bytes, and verifies it. Wrong content is discarded;
  /// after any other failure, what has arrived stays for the next call.
  void download(const RemoteFile& file, AppendFile& partial, const Progress& progress);

 private:
  std::string url_of(std::string_view revision, std::string_view file) const;
  RemoteFile look_up_once(std::string_view revision, std::string_view file);
  void download_once(const RemoteFile& file, AppendFile& partial, const Progress& progress);
  std::uint64_t start_of_body() const;

  /// Follows redirects until a reply is none, or is `enough`.
  void follow(HttpRequest request, const std::function<bool()>& enough = {});

  /// Repeats `attempt` after transient faults, for as long as `advanced` or else a few times. It waits as long as the
  /// hub asks, within reason.
  void retry(std::string_view file, int attempts, const std::function<void()>& attempt,
             const std::function<bool()>& advanced = {}) const;

  void wait_as_asked(std::string_view file, const TryLater& request, int waits) const;

  /// Throws if the latest reply says that there is no such revision.
  void check_revision(std::string_view revision) const;

  [[noreturn]] void reject_status(std::string_view file) const;

  Settings settings_;
  std::string name_;
  bool impatient_;
  bool token_refused_ = false;
  HttpClient http_;
};

}  // namespace quire::hub
