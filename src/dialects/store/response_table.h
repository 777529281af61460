#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

struct sqlite3;

namespace quire {

struct StoredResponse {
  std::size_t bytes() const { return kOverheadBytes + input.size() + reply.size(); }

  static constexpr std::size_t kOverheadBytes = 512;

  std::string input;  ///< Every item before its output, with those of earlier responses: the inside of a JSON list.
  std::string reply;  ///< The JSON that GET gives.
};

/// Stored responses in SQLite, in the format of docs/internals/stored-responses.md. Processes may share a file. One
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
  using Value = std::variant<std::int64_t, std::string_view>;

  struct Close {
    void operator()(sqlite3* database) const;
  };

  /// Runs one statement, and gives its first row, if it has one.
  std::vector<std::string> query(const char* statement, std::initializer_list<Value> values = {});
  void run_script(const char* statements);
  void in_transaction(const auto& work);
  [[noreturn]] void report_failure() const;

  std::string name_;
  std::unique_ptr<sqlite3, Close> database_;
};

}  // namespace quire
