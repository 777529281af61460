#include "dialects/store/response_table.h"

#include <sqlite3.h>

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

constexpr const char* kResponseSchema = R"(
  CREATE TABLE responses (
    tenant TEXT NOT NULL, id TEXT NOT NULL, expires INTEGER NOT NULL, bytes INTEGER NOT NULL,
    input TEXT NOT NULL, reply TEXT NOT NULL, UNIQUE (tenant, id));
  CREATE INDEX by_tenant ON responses (tenant, expires);
  CREATE INDEX by_expiry ON responses (expires);
  CREATE TABLE tenants (tenant TEXT PRIMARY KEY, bytes INTEGER NOT NULL);
  CREATE TRIGGER added AFTER INSERT ON responses BEGIN
    INSERT INTO tenants VALUES (new.tenant, new.bytes) ON CONFLICT (tenant) DO UPDATE SET bytes = bytes + new.bytes;
  END;
  CREATE TRIGGER deleted AFTER DELETE ON responses BEGIN
    UPDATE tenants SET bytes = bytes - old.bytes WHERE tenant = old.tenant;
    DELETE FROM tenants WHERE tenant = old.tenant AND bytes <= 0;
  END;
  PRAGMA user_version = 1;)";

constexpr const char* kEvictOne = R"(
  DELETE FROM responses WHERE (SELECT sum(bytes) FROM tenants) > ? AND rowid = (
    SELECT rowid FROM responses WHERE tenant = (SELECT tenant FROM tenants ORDER BY bytes DESC LIMIT 1)
    ORDER BY expires, rowid LIMIT 1))";

}  // namespace

void ResponseTable::Close::operator()(sqlite3* database) const {
  sqlite3_close(database);
}

void ResponseTable::in_transaction(const auto& work) {
  run_script("BEGIN IMMEDIATE");
  try {
    work();
    run_script("COMMIT");
  } catch (...) {
    sqlite3_exec(database_.get(), "ROLLBACK", nullptr, nullptr, nullptr);
    throw;
  }
}

ResponseTable::ResponseTable(const std::optional<std::filesystem::path>& file)
    : name_(file ? std::filesystem::absolute(*file).string() : ":memory:") {
  sqlite3* opened = nullptr;
  const int status = sqlite3_open(name_.c_str(), &opened);
  database_.reset(opened);
  if (status != SQLITE_OK) report_failure();
  run_script(kConnectionSettings);
  in_transaction([&] {
    const std::string version = query("PRAGMA user_version").at(0);
    if (version == "0") return run_script(kResponseSchema);
    if (version == std::to_string(kFormatVersion)) return;
    fail(ErrorKind::io, "{} has the format {}, which is from a later version of Quire", name_, version);
  });
}

void ResponseTable::insert(const Key& key, const StoredResponse& response, std::int64_t expires,
                           std::size_t most_bytes) {
  in_transaction([&] {
    query("INSERT OR IGNORE INTO responses VALUES (?, ?, ?, ?, ?, ?)",
          {key.tenant, key.id, expires, static_cast<std::int64_t>(response.bytes()), response.input, response.reply});
    do {
      query(kEvictOne, {static_cast<std::int64_t>(most_bytes)});
    } while (sqlite3_changes(database_.get()) > 0);
  });
}

std::optional<StoredResponse> ResponseTable::find(const Key& key, std::int64_t now) {
  std::vector<std::string> row = query("SELECT input, reply FROM responses WHERE tenant = ? AND id = ? AND expires > ?",
                                       {key.tenant, key.id, now});
  if (row.empty()) return std::nullopt;
  return StoredResponse{std::move(row[0]), std::move(row[1])};
}

bool ResponseTable::erase(const Key& key, std::int64_t now) {
  query("DELETE FROM responses WHERE tenant = ? AND id = ? AND expires > ?", {key.tenant, key.id, now});
  return sqlite3_changes(database_.get()) > 0;
}

void ResponseTable::erase_expired(std::int64_t now) {
  query("DELETE FROM responses WHERE expires <= ?", {now});
}

std::vector<std::string> ResponseTable::query(const char* statement, std::initializer_list<Value> values) {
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
  const int status = sqlite3_step(prepared);
  if (status != SQLITE_ROW && status != SQLITE_DONE) report_failure();
  std::vector<std::string> row(sqlite3_data_count(prepared));
  for (int column = 0; column < std::ssize(row); ++column) {
    const auto* text = reinterpret_cast<const char*>(sqlite3_column_text(prepared, column));
    if (text != nullptr) row[column].assign(text, sqlite3_column_bytes(prepared, column));
  }
  return row;
}

void ResponseTable::run_script(const char* statements) {
  if (sqlite3_exec(database_.get(), statements, nullptr, nullptr, nullptr) != SQLITE_OK) report_failure();
}

void ResponseTable::report_failure() const {
  fail(ErrorKind::io, "the stored responses in {} cannot be used: {}", name_, sqlite3_errmsg(database_.get()));
}

}  // namespace quire
