#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "dialects/store/database.h"

namespace quire {

struct StoredResponse {
  std::size_t bytes() const { return kOverheadBytes + input.size() + reply.size(); }

  static constexpr std::size_t kOverheadBytes = 512;

  std::string input;  ///< Every item before its output, with those of earlier responses: the inside of a JSON list.
  std::string reply;  ///< The JSON that GET gives.
};

/// Stored responses in SQLite, in the format of docs/internals/stored-data.md. Processes may share a file. One
/// thread uses an object at a time, and every failure is an Error(io). Times are milliseconds since 1970.
class ResponseTable {
 public:
  static constexpr int kFormatVersion = 1;

  struct Key {
    std::string tenant;
    std::string id;

    bool operator==(const Key&) const = default;
  };

  /// Without a file it lies in memory, and never touches a disk.
  explicit ResponseTable(const std::optional<std::filesystem::path>& file);

  /// Then drops records until all fit in `most_bytes`: the oldest, of whichever tenant has the most.
  void insert(const Key& key, const StoredResponse& response, std::int64_t expires, std::size_t most_bytes);

  std::optional<StoredResponse> find(const Key& key, std::int64_t now);
  bool erase(const Key& key, std::int64_t now);
  void erase_expired(std::int64_t now);

 private:
  Database database_;
};

}  // namespace quire
