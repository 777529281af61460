#include "formats/hub/remote.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <chrono>
#include <thread>
#include <utility>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/log.h"
#include "formats/hub/name.h"
#include "formats/json.h"

namespace quire::hub {
namespace {

using namespace std::chrono_literals;

constexpr int kAttempts = 5;
constexpr int kMaxRedirects = 10;
constexpr std::chrono::milliseconds kFirstPause = 250ms;
constexpr std::chrono::milliseconds kImpatientTimeout = 2s;

/// The hub counts requests in windows of five minutes.
constexpr std::chrono::seconds kLongestWait = 10min;
constexpr int kMostWaits = 10;

bool is_plain(unsigned char letter) {
  return std::isalnum(letter) != 0 || letter == '-' || letter == '_' || letter == '.';
}

/// `kept` stays as it is, although it is not plain.
std::string escape(std::string_view text, std::string_view kept = "") {
  std::string escaped;
  for (const char letter : text) {
    const auto byte = static_cast<unsigned char>(letter);
    const bool stays = is_plain(byte) || kept.find(letter) != std::string_view::npos;
    escaped += stays ? std::string(1, letter) : fmt::format("%{:02X}", byte);
  }
  return escaped;
}

std::optional<std::uint64_t> leading_number(std::string_view text) {
  std::uint64_t number = 0;
  const bool parsed = std::from_chars(text.data(), text.data() + text.size(), number).ec == std::errc();
  return parsed ? std::optional(number) : std::nullopt;
}

std::string unquote_etag(std::string etag) {
  if (etag.starts_with("W/")) etag.erase(0, 2);
  std::erase(etag, '"');
  return etag;
}

bool is_file_name(std::string_view text) {
  constexpr std::size_t kMaxLength = 200;
  const auto is_allowed = [](unsigned char letter) { return std::isgraph(letter) != 0 && letter != '/'; };
  return !text.empty() && text.size() <= kMaxLength && !text.starts_with('.') && std::ranges::all_of(text, is_allowed);
}

/// Relative, and with no part that is hidden or leads upwards.
bool is_plain_path(const std::string& path) {
  const auto is_control = [](unsigned char letter) { return std::iscntrl(letter) != 0; };
  return !path.starts_with('/') && ("/" + path).find("/.") == std::string::npos &&
         std::ranges::none_of(path, is_control);
}

/// Ends a transfer from a server that goes on past the range.
struct HasEnough {};

}  // namespace

RemoteRepository::RemoteRepository(const Settings& settings, std::string name, bool impatient)
    : settings_(settings), name_(std::move(name)), impatient_(impatient), http_(settings) {
  if (impatient) settings_.lookup_timeout = std::min(settings.lookup_timeout, kImpatientTimeout);
}

RemoteFile RemoteRepository::look_up(std::string_view revision, std::string_view file) {
  RemoteFile found;
  retry(file, impatient_ ? 1 : kAttempts, [&] { found = look_up_once(revision, file); });
  return found;
}

RemoteFile RemoteRepository::look_up_once(std::string_view revision, std::string_view file) {
  // The hub describes a large file in its redirect to a store. What the store itself says is not about Git.
  RemoteFile found{.name = std::string(file)};
  follow({.url = url_of(revision, file), .timeout = settings_.lookup_timeout}, [&] {
    if (found.commit.empty()) found.commit = http_.header("x-repo-commit");
    found.etag = unquote_etag(http_.header("x-linked-etag"));
    found.size = leading_number(http_.header("x-linked-size"));
    return !found.etag.empty();
  });

  check_revision(revision);
  const int status = http_.status();
  found.exists = status == 200 || (status / 100 == 3 && !found.etag.empty());
  if (!found.exists && status != 404) reject_status(file);
  if (found.etag.empty()) found.etag = unquote_etag(http_.header("etag"));
  if (!found.size && status == 200) found.size = leading_number(http_.header("content-length"));

  if (!found.exists && found.commit.empty()) return found;
  if (!is_git_hash(found.commit) || (found.exists && !is_file_name(found.etag))) {
    fail(ErrorKind::io, "{} does not answer as a Hugging Face hub does: {} has no valid {}; check HF_ENDPOINT",
         settings_.endpoint, file, is_git_hash(found.commit) ? "ETag" : "X-Repo-Commit");
  }
  if (is_git_hash(revision) && found.commit != revision) {
    fail(ErrorKind::io, "{} offers {} of commit {} when asked for commit {}; try again", settings_.endpoint, file,
         found.commit, revision);
  }
  return found;
}

std::optional<Listing> RemoteRepository::list(std::string_view revision) {
  constexpr std::string_view kWhat = "the list of files";
  const std::string url = fmt::format("{}/api/models/{}/revision/{}", settings_.endpoint, name_, escape(revision));
  std::string body;
  const auto on_body = [&](std::string_view bytes) {
    if (body.append(bytes).size() > JsonLimits{}.max_bytes) fail(ErrorKind::io, "{} sends too long a reply", url);
  };
  const auto attempt = [&] {
    body.clear();
    follow({.url = url, .timeout = settings_.lookup_timeout, .on_body = on_body});
    if (http_.status() != 200 && http_.status() != 404) reject_status(kWhat);
  };
  retry(kWhat, impatient_ ? 1 : kAttempts, attempt);
  check_revision(revision);
  if (http_.status() == 404) return std::nullopt;

  const Json reply = parse_json(body, url, ErrorKind::io);
  Listing listing{std::string(string_of(member_of(&reply, "sha")))};
  if (!is_git_hash(listing.commit) || !reply.contains("siblings")) {
    fail(ErrorKind::io,
         "{} does not answer as a Hugging Face hub does: {} lacks a valid commit or the files; check "
         "HF_ENDPOINT",
         settings_.endpoint, url);
  }
  if (is_git_hash(revision) && listing.commit != revision) {
    fail(ErrorKind::io, "{} lists commit {} when asked for commit {}; check HF_ENDPOINT", settings_.endpoint,
         listing.commit, revision);
  }
  for (const Json& file : reply["siblings"]) {
    const std::string path(string_of(member_of(&file, "rfilename")));
    if (is_plain_path(path)) listing.files.push_back(path);
  }
  return listing;
}

void RemoteRepository::read_start(std::string_view commit, std::string_view file, std::size_t size,
                                  std::string& start) {
  const auto attempt = [&] {
    bool started = false;
    const auto on_body = [&](std::string_view bytes) {
      if (!std::exchange(started, true)) {
        if (start_of_body() > start.size()) throw TransientError("the server sent another range than it was asked for");
        start.resize(start_of_body());
      }
      if (start.append(bytes).size() > size) throw HasEnough{};
    };
    try {
      follow({url_of(commit, file), settings_.download_timeout, start.size(), on_body, size - 1});
    } catch (const HasEnough&) {
      return start.resize(size);
    }
    // 416 says that the file ends where the range starts.
    if (http_.status() != 200 && http_.status() != 206 && http_.status() != 416) reject_status(file);
  };
  std::size_t furthest = start.size();
  retry(file, kAttempts, attempt,
        [&] { return start.size() > std::exchange(furthest, std::max(furthest, start.size())); });
}

void RemoteRepository::download(const RemoteFile& file, AppendFile& partial, const Progress& progress) {
  if (file.size && partial.size() > *file.size) partial.truncate(0);
  // A file that was pieced together may have a wrong first piece, and so earns a second pass from its start.
  for (int pass = 0; pass < 2; ++pass) {
    bool resumed = false;
    const auto attempt = [&] {
      resumed = partial.size() > 0;
      download_once(file, partial, progress);
    };
    std::uint64_t furthest = partial.size();
    const auto advanced = [&] { return partial.size() > std::exchange(furthest, std::max(furthest, partial.size())); };
    retry(file.name, kAttempts, attempt, advanced);
    if (matches_etag(partial.path(), file.etag)) return;
    partial.truncate(0);
    if (!resumed) break;
  }
  fail(ErrorKind::io, "{} of {} arrived with the wrong checksum, and was discarded; try again, or another HF_ENDPOINT",
       file.name, name_);
}

void RemoteRepository::download_once(const RemoteFile& file, AppendFile& partial, const Progress& progress) {
  if (file.size == partial.size()) return;
  std::optional<std::uint64_t> size = file.size;
  if (size > partial.size()) require_disk_space(partial.path().parent_path(), *size - partial.size());

  bool started = false;
  const auto on_body = [&](std::string_view bytes) {
    if (!std::exchange(started, true)) {
      const std::uint64_t start = start_of_body();
      const bool leaves_gap = start > partial.size();
      partial.truncate(leaves_gap ? 0 : start);
      if (leaves_gap) throw TransientError("the server sent another range than it was asked for");
      const std::optional<std::uint64_t> length = leading_number(http_.header("content-length"));
      if (!size && length) size = start + *length;
    }
    if (size && partial.size() + bytes.size() > *size) {
      partial.truncate(0);
      throw TransientError(fmt::format("the server sent more than the {} bytes that it announced", *size));
    }
    partial.append(bytes);
    progress(partial.size(), size.value_or(0));
  };
  follow({url_of(file.commit, file.name), settings_.download_timeout, partial.size(), on_body});

  if (http_.status() == 416) {
    partial.truncate(0);
    throw TransientError("the server refused to resume");
  }
  if (http_.status() != 200 && http_.status() != 206) reject_status(file.name);
  if (size && partial.size() < *size) {
    throw TransientError(fmt::format("the reply ended after {} of {} bytes", partial.size(), *size));
  }
}

std::uint64_t RemoteRepository::start_of_body() const {
  if (http_.status() != 206) return 0;
  const std::string range = http_.header("content-range");
  const std::optional<std::uint64_t> start = leading_number(range.substr(range.find(' ') + 1));
  if (!start) throw TransientError("the server sent a range without saying which");
  return *start;
}

std::string RemoteRepository::url_of(std::string_view revision, std::string_view file) const {
  return fmt::format("{}/{}/resolve/{}/{}", settings_.endpoint, name_, escape(revision), escape(file, "/"));
}

void RemoteRepository::follow(HttpRequest request, const std::function<bool()>& enough) {
  for (int redirects = 0; redirects <= kMaxRedirects; ++redirects) {
    http_.send(request);
    // The hub turns away an expired token even where it would serve a stranger.
    if (http_.status() == 401 && http_.withdraw_token(request.url)) {
      token_refused_ = true;
      log::warning("{} refused the token, which may have expired; going on without it", settings_.endpoint);
      http_.send(request);
    }
    if (enough && enough()) return;
    request.url = http_.redirect_url();
    if (request.url.empty()) return;
  }
  fail(ErrorKind::io, "{} redirects more than {} times; check HF_ENDPOINT", settings_.endpoint, kMaxRedirects);
}

void RemoteRepository::retry(std::string_view file, int attempts, const std::function<void()>& attempt,
                             const std::function<bool()>& advanced) const {
  for (int failures = 0, waits = 0;;) {
    try {
      attempt();
      return;
    } catch (const TransientError& error) {
      const bool has_advanced = advanced && advanced();
      if (has_advanced) failures = waits = 0;
      const auto* later = dynamic_cast<const TryLater*>(&error);
      if (later != nullptr && attempts > 1) {
        wait_as_asked(file, *later, waits++);
        continue;
      }
      if (!has_advanced && ++failures == attempts) {
        fail(ErrorKind::io, "cannot get {} of {} from {}: {}; check the network and try again", file, name_,
             settings_.endpoint, error.what());
      }
      log::warning("{}: {}; trying again", file, error.what());
      if (failures > 0) std::this_thread::sleep_for(kFirstPause * (1 << (failures - 1)));
    }
  }
}

void RemoteRepository::wait_as_asked(std::string_view file, const TryLater& request, int waits) const {
  const std::chrono::seconds delay = std::max<std::chrono::seconds>(request.delay(), 1s);
  const std::string_view advice =
      settings_.token.empty() || token_refused_ ? "; a valid HF_TOKEN raises the limit" : "";
  if (delay > kLongestWait || waits == kMostWaits) {
    fail(ErrorKind::io, "cannot get {} of {} from {}: {}; try again in {} s{}", file, name_, settings_.endpoint,
         request.what(), delay.count(), advice);
  }
  log::warning("{}: {}; waiting {} s, as {} asks{}", file, request.what(), delay.count(), settings_.endpoint, advice);
  std::this_thread::sleep_for(delay);
}

void RemoteRepository::check_revision(std::string_view revision) const {
  if (http_.header("x-error-code") != "RevisionNotFound") return;
  fail(ErrorKind::bad_file, "{0} has no revision '{1}'; its branches, tags and commits are at {2}/{0}/tree/main", name_,
       revision, settings_.endpoint);
}

void RemoteRepository::reject_status(std::string_view file) const {
  const int status = http_.status();
  const std::string_view token_advice =
      settings_.token.empty() ? "set HF_TOKEN to a token that may read it"
      : token_refused_        ? "set HF_TOKEN to a new token, since the present one is invalid or has expired"
                              : "check that HF_TOKEN is valid and may read it";
  if (http_.header("x-error-code") == "GatedRepo") {
    fail(ErrorKind::bad_file, "{0} is gated: accept its terms at {1}/{0}, and {2}", name_, settings_.endpoint,
         token_advice);
  }
  // The hub does not tell a stranger whether a private repository exists.
  if (status == 401 || status == 403) {
    fail(ErrorKind::bad_file, "{} was not found at {}, or is private or gated (HTTP {}); check the name, or {}", name_,
         settings_.endpoint, status, token_advice);
  }
  if (status == 408 || status == 429 || status >= 500) {
    const std::string reason = status == 429 ? "the rate limit is reached (HTTP 429)" : fmt::format("HTTP {}", status);
    if (const std::optional<std::chrono::seconds> delay = http_.requested_delay()) throw TryLater(reason, *delay);
    throw TransientError(reason);
  }
  fail(ErrorKind::io, "{} answered HTTP {} for {} of {}; check HF_ENDPOINT", settings_.endpoint, status, file, name_);
}

}  // namespace quire::hub
