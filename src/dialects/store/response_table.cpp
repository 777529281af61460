#include "dialects/store/response_table.h"

namespace quire {
namespace {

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
  END;)";

constexpr const char* kEvictOne = R"(
  DELETE FROM responses WHERE (SELECT sum(bytes) FROM tenants) > ? AND rowid = (
    SELECT rowid FROM responses WHERE tenant = (SELECT tenant FROM tenants ORDER BY bytes DESC LIMIT 1)
    ORDER BY expires, rowid LIMIT 1))";

}  // namespace

ResponseTable::ResponseTable(const std::optional<std::filesystem::path>& file)
    : database_(file, {"stored responses", kResponseSchema, kFormatVersion}) {}

void ResponseTable::insert(const Key& key, const StoredResponse& response, std::int64_t expires,
                           std::size_t most_bytes) {
  database_.in_transaction([&] {
    database_.query(
        "INSERT OR IGNORE INTO responses VALUES (?, ?, ?, ?, ?, ?)",
        {key.tenant, key.id, expires, static_cast<std::int64_t>(response.bytes()), response.input, response.reply});
    do {
      database_.query(kEvictOne, {static_cast<std::int64_t>(most_bytes)});
    } while (database_.changes() > 0);
  });
}

std::optional<StoredResponse> ResponseTable::find(const Key& key, std::int64_t now) {
  std::vector<Database::Row> rows = database_.query(
      "SELECT input, reply FROM responses WHERE tenant = ? AND id = ? AND expires > ?", {key.tenant, key.id, now});
  if (rows.empty()) return std::nullopt;
  return StoredResponse{std::move(rows[0][0]), std::move(rows[0][1])};
}

bool ResponseTable::erase(const Key& key, std::int64_t now) {
  database_.query("DELETE FROM responses WHERE tenant = ? AND id = ? AND expires > ?", {key.tenant, key.id, now});
  return database_.changes() > 0;
}

void ResponseTable::erase_expired(std::int64_t now) {
  database_.query("DELETE FROM responses WHERE expires <= ?", {now});
}

}  // namespace quire
