#pragma once

#include <cstddef>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace quire::cli {

/// A line of a file in OpenAI's batch format.
struct BatchRequest {
  int line = 0;
  std::string_view text;
  std::optional<std::string> custom_id;

  /// The `id` of its row. It is a digest of the request, so a later run knows the row for this request's own, wherever
  /// the line has moved and however it is spaced.
  std::string row_id;
};

/// Where a batch's rows go. A file gains each row as it ends, so that a kill loses none, and is put in the input's
/// order at the end. A stream gets them in that order, and those that end early wait in a temporary file.
///
/// Every member throws Error, naming the file.
class BatchResults {
 public:
  enum class IfNotEmpty { refuse, resume, overwrite };

  /// Without a path, rows go to standard output. This changes nothing that a file holds.
  BatchResults(std::optional<std::filesystem::path> path, IfNotEmpty choice, std::span<const BatchRequest> requests);

  bool has_row(std::size_t index) const { return places_[index].has_value(); }

  /// Drops all that the file holds but the rows that are resumed. Other rows that had succeeded are first added to
  /// FILE.old.
  void begin();
  void save(std::size_t index, std::string_view row);

  /// Leaves all the rows that there are in order.
  void finish();

 private:
  using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

  /// In the journal, without the line end.
  struct Place {
    std::size_t offset = 0;
    std::size_t size = 0;
  };

  File own(std::FILE* file) const;
  void lock(std::FILE* file) const;
  void find_rows(std::span<const BatchRequest> requests);
  void put_in_order();
  bool replace_by_ordered_copy();
  void copy_rows_to(std::FILE* file) const;
  std::string read(Place place) const;
  void write(std::string_view row, std::FILE* file) const;
  void require(bool succeeded) const;

  std::optional<std::filesystem::path> path_;
  File journal_{nullptr, std::fclose};  ///< The file itself, or a stream's temporary one.
  File stream_{nullptr, std::fclose};
  std::size_t journal_size_ = 0;
  std::vector<std::optional<Place>> places_;  ///< By request.
  std::vector<Place> outdated_;               ///< Rows that had succeeded, for requests that have changed or gone.
  std::size_t streamed_ = 0;                  ///< The requests before this one have gone to the stream.
};

}  // namespace quire::cli
