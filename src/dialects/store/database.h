#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

struct sqlite3;

namespace quire {

/// An SQLite database in one of Quire's formats. Processes may share a file. One thread uses an object at a time, and
/// every failure is an Error(io).
class Database {
 public:
  using Value = std::variant<std::int64_t, std::string_view>;
  using Row = std::vector<std::string>;

  struct Format {
    const char* content;  ///< What errors call it, in the plural.
    const char* schema;
    int version;
  };

  /// Makes the file if need be, in a folder that only its owner may read. Without a file it lies in memory, and never
  /// touches a disk.
  Database(const std::optional<std::filesystem::path>& file, const Format& format);

  /// Runs one statement.
  std::vector<Row> query(const char* statement, std::initializer_list<Value> values = {});

  /// The rows that the last statement changed.
  int changes() const;

  void in_transaction(const std::function<void()>& work);

 private:
  struct Close {
    void operator()(sqlite3* database) const;
  };

  void run_script(const char* statements);
  [[noreturn]] void report_failure() const;

  std::string name_;
  const char* content_;
  std::unique_ptr<sqlite3, Close> database_;
};

}  // namespace quire
