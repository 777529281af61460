#include "dialects/store/database.h"

#include <sqlite3.h>
#include <sys/stat.h>

#include "base/error.h"

namespace quire {
namespace {

/// What is deleted is overwritten, and the file shrinks. A journal of the usual kind works on network disks too.
constexpr const char* kConnectionSettings = R"(
  PRAGMA busy_timeout = 5000;
  PRAGMA auto_vacuum = FULL;
  PRAGMA secure_delete = ON;
  PRAGMA temp_store = MEMORY;
  PRAGMA trusted_schema = OFF;)";

}  // namespace

void Database::Close::operator()(sqlite3* database) const {
  sqlite3_close(database);
}

Database::Database(const std::optional<std::filesystem::path>& file, const Format& format)
    : name_(file ? std::filesystem::absolute(*file).string() : ":memory:"), content_(format.content) {
  if (file) {
    std::error_code ignored;  // Opening the file says what is wrong.
    std::filesystem::create_directories(file->parent_path().parent_path(), ignored);
    ::mkdir(file->parent_path().c_str(), S_IRWXU);
  }
  sqlite3* opened = nullptr;
  const int status = sqlite3_open(name_.c_str(), &opened);
  database_.reset(opened);
  if (status != SQLITE_OK) report_failure();
  run_script(kConnectionSettings);
  in_transaction([&] {
    const std::string version = query("PRAGMA user_version").at(0).at(0);
    if (version == "0")
      return run_script(fmt::format("{} PRAGMA user_version = {};", format.schema, format.version).c_str());
    if (version == std::to_string(format.version)) return;
    fail(ErrorKind::io, "{} has the format {}, which is from a later version of Quire", name_, version);
  });
}

std::vector<Database::Row> Database::query(const char* statement, std::initializer_list<Value> values) {
  sqlite3_stmt* prepared = nullptr;
  if (sqlite3_prepare_v2(database_.get(), statement, -1, &prepared, nullptr) != SQLITE_OK) report_failure();
  const std::unique_ptr<sqlite3_stmt, decltype(&sqlite3_finalize)> owner(prepared, sqlite3_finalize);
  for (int place = 1; const Value& value : values) {
    const auto* text = std::get_if<std::string_view>(&value);
    const int status =
        text != nullptr ? sqlite3_bind_text64(prepared, place, text->data(), text->size(), SQLITE_STATIC, SQLITE_UTF8)
                        : sqlite3_bind_int64(prepared, place, std::get<std::int64_t>(value));
    if (status != SQLITE_OK) report_failure();
    ++place;
  }
  std::vector<Row> rows;
  for (int status = sqlite3_step(prepared); status != SQLITE_DONE; status = sqlite3_step(prepared)) {
    if (status != SQLITE_ROW) report_failure();
    Row& row = rows.emplace_back(sqlite3_data_count(prepared));
    for (int column = 0; column < std::ssize(row); ++column) {
      const auto* text = reinterpret_cast<const char*>(sqlite3_column_text(prepared, column));
      if (text != nullptr) row[column].assign(text, sqlite3_column_bytes(prepared, column));
    }
  }
  return rows;
}

int Database::changes() const {
  return sqlite3_changes(database_.get());
}

void Database::in_transaction(const std::function<void()>& work) {
  run_script("BEGIN IMMEDIATE");
  try {
    work();
    run_script("COMMIT");
  } catch (...) {
    sqlite3_exec(database_.get(), "ROLLBACK", nullptr, nullptr, nullptr);
    throw;
  }
}

void Database::run_script(const char* statements) {
  if (sqlite3_exec(database_.get(), statements, nullptr, nullptr, nullptr) != SQLITE_OK) report_failure();
}

void Database::report_failure() const {
  fail(ErrorKind::io, "the {} in {} cannot be used: {}", content_, name_, sqlite3_errmsg(database_.get()));
}

}  // namespace quire
