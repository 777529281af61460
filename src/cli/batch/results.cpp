#include "cli/batch/results.h"

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <map>
#include <set>
#include <system_error>
#include <utility>

#include <nlohmann/json.hpp>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/files.h"
#include "base/log.h"
#include "base/random.h"
#include "base/strings.h"
#include "formats/json.h"

namespace quire::cli {
namespace {

/// A row holds a whole reply, whose size has been limited already.
constexpr JsonLimits kRowLimits{.max_bytes = std::size_t{1} << 30, .max_values = std::size_t{1} << 28};

/// Null unless the line is JSON.
Json parse_row(std::string_view line) {
  try {
    return parse_json(line, "a row", ErrorKind::bad_file, kRowLimits);
  } catch (const Error&) {
    return {};
  }
}

bool is_row(const Json& row) {
  return row.contains("id") && row["id"].is_string() && row.contains("custom_id") && row.contains("response") &&
         row.contains("error");
}

}  // namespace

BatchResults::BatchResults(std::optional<std::filesystem::path> path, IfNotEmpty choice,
                           std::span<const BatchRequest> requests)
    : path_(std::move(path)), places_(requests.size()) {
  if (!path_ || std::filesystem::is_other(*path_)) {
    stream_ = path_ ? own(std::fopen(path_->c_str(), "we")) : File(stdout, std::fflush);
    return;
  }
  journal_ = own(std::fopen(path_->c_str(), "a+e"));
  lock(journal_.get());
  journal_size_ = std::filesystem::file_size(*path_);
  if (journal_size_ > 0 && choice == IfNotEmpty::refuse) {
    fail(ErrorKind::bad_setting,
         "--output {} is not empty; add --resume to go on with it or --overwrite to replace it, or name another file",
         path_->string());
  }
  if (choice == IfNotEmpty::resume) find_rows(requests);
}

void BatchResults::find_rows(std::span<const BatchRequest> requests) {
  std::map<std::string_view, std::size_t> indices;
  std::set<Json> custom_ids;
  for (std::size_t index = 0; index < requests.size(); ++index) {
    indices.emplace(requests[index].row_id, index);
    custom_ids.insert(requests[index].custom_id ? Json(*requests[index].custom_id) : Json());
  }
  const Mapping file = map_file(*path_);
  std::string_view rest = without_bom({file.as<const char>(), file.size()}, path_->string());
  bool has_results = false;
  bool is_related = false;
  for (int number = 1; !rest.empty(); ++number) {
    std::string_view line = take_line(rest);
    line = line.substr(0, line.find_last_not_of(" \t\r") + 1);
    const Json row = parse_row(line);
    const bool was_cut = rest.empty() && row.is_null() && line.starts_with('{');
    if (line.empty() || was_cut) continue;
    if (!is_row(row)) {
      fail(ErrorKind::bad_file, "--output {}, line {}: this is not a row of results, so the file cannot be resumed",
           path_->string(), number);
    }
    is_related = is_related || custom_ids.contains(row["custom_id"]);
    if (!row["error"].is_null()) continue;
    has_results = true;
    const Place place{static_cast<std::size_t>(line.data() - file.as<const char>()), line.size()};
    const auto found = indices.find(row["id"].get_ref<const std::string&>());
    if (found == indices.end()) {
      outdated_.push_back(place);
    } else {
      places_[found->second] = place;
    }
  }
  if (has_results && !is_related) {
    fail(ErrorKind::bad_file, "--output {} has no custom_id of this input, so it holds the results of another",
         path_->string());
  }
}

void BatchResults::begin() {
  if (!outdated_.empty()) {
    const std::string name = path_->string() + ".old";
    const File old = own(std::fopen(name.c_str(), "ae"));
    std::filesystem::permissions(name, std::filesystem::status(*path_).permissions());
    for (const Place place : outdated_) write(read(place), old.get());
    require(::fsync(::fileno(old.get())) == 0);
    log::warning("{} rows answer no request of this input, and have moved to {}", outdated_.size(), name);
  }
  if (!stream_) put_in_order();
}

void BatchResults::save(std::size_t index, std::string_view row) {
  if (stream_ && index == streamed_) {
    write(row, stream_.get());
    for (++streamed_; streamed_ < places_.size() && has_row(streamed_); ++streamed_) {
      write(read(*places_[streamed_]), stream_.get());
    }
    return;
  }
  if (!journal_) journal_ = own(std::tmpfile());
  write(row, journal_.get());
  places_[index] = Place{std::exchange(journal_size_, journal_size_ + row.size() + 1), row.size()};
}

void BatchResults::finish() {
  if (!stream_) return put_in_order();
  for (; streamed_ < places_.size(); ++streamed_) {
    if (has_row(streamed_)) write(read(*places_[streamed_]), stream_.get());
  }
}

void BatchResults::put_in_order() {
  std::vector<std::optional<Place>> ordered = places_;
  std::size_t size = 0;
  bool has_moved = false;
  for (std::optional<Place>& place : ordered) {
    if (!place) continue;
    has_moved = std::exchange(place->offset, size) != size || has_moved;
    size += place->size + 1;
  }
  if (size == 0) {
    require(::ftruncate(::fileno(journal_.get()), 0) == 0);
  } else if ((has_moved || size != journal_size_) && !replace_by_ordered_copy()) {
    // The file is a mount point, or its folder is not ours.
    File rewritten = own(std::tmpfile());
    copy_rows_to(rewritten.get());
    journal_.swap(rewritten);
    places_ = ordered;
    require(::ftruncate(::fileno(rewritten.get()), 0) == 0);
    copy_rows_to(rewritten.get());
    journal_.swap(rewritten);
  }
  places_ = std::move(ordered);
  journal_size_ = size;
}

bool BatchResults::replace_by_ordered_copy() {
  const std::filesystem::path target = std::filesystem::canonical(*path_);
  const std::string draft = target.parent_path() / random_id(".quire-");
  File copy(std::fopen(draft.c_str(), "a+xe"), std::fclose);
  if (!copy) return false;
  const std::unique_ptr<const char, int (*)(const char*)> unless_renamed(draft.c_str(), std::remove);
  lock(copy.get());
  std::filesystem::permissions(draft, std::filesystem::status(target).permissions());
  copy_rows_to(copy.get());
  require(::fsync(::fileno(copy.get())) == 0);
  if (std::rename(draft.c_str(), target.c_str()) != 0) return false;
  journal_ = std::move(copy);
  return true;
}

void BatchResults::copy_rows_to(std::FILE* file) const {
  for (const std::optional<Place>& place : places_) {
    if (place) write(read(*place), file);
  }
}

BatchResults::File BatchResults::own(std::FILE* file) const {
  require(file != nullptr);
  return {file, std::fclose};
}

void BatchResults::lock(std::FILE* file) const {
  if (::flock(::fileno(file), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    fail(ErrorKind::bad_setting, "--output {} is being written by another run", path_->string());
  }
}

std::string BatchResults::read(Place place) const {
  std::string row(place.size, '\0');
  require(::pread(::fileno(journal_.get()), row.data(), row.size(), static_cast<off_t>(place.offset)) ==
          std::ssize(row));
  return row;
}

void BatchResults::write(std::string_view row, std::FILE* file) const {
  require(std::fwrite(row.data(), 1, row.size(), file) == row.size() && std::fputc('\n', file) != EOF &&
          std::fflush(file) == 0);
}

void BatchResults::require(bool succeeded) const {
  if (succeeded) return;
  fail(ErrorKind::io, "cannot write the rows for {}: {}", path_ ? path_->string() : "standard output",
       std::generic_category().message(errno));
}

}  // namespace quire::cli
