#include "dialects/pins/pin_table.h"

#include <cstdlib>

#include "base/hash.h"

namespace quire {
namespace {

constexpr const char* kPinSchema = R"(
  CREATE TABLE pins (
    tenant TEXT NOT NULL, model TEXT NOT NULL, name TEXT NOT NULL, adapter TEXT NOT NULL, body TEXT NOT NULL,
    created INTEGER NOT NULL, UNIQUE (tenant, model, name));)";

/// A tenant's own id comes from its API key.
std::string owner_of_pins(const std::string& tenant) {
  return to_hex(TaggedHasher().add("pins of", tenant).finish());
}

}  // namespace

PinTable::PinTable(const std::optional<std::filesystem::path>& cache_dir) {
  if (cache_dir) file_ = *cache_dir / "pins" / "pins.sqlite";
}

Database* PinTable::open(bool makes) {
  if (database_) return &*database_;
  std::error_code ignored;
  if (!file_ || (!makes && !std::filesystem::exists(*file_, ignored))) return nullptr;
  return &database_.emplace(file_, Database::Format{"pins", kPinSchema, kFormatVersion});
}

std::vector<PinDefinition> PinTable::read(const std::string& tenant) {
  Database* database = open(/*makes=*/false);
  if (database == nullptr) return {};
  std::vector<PinDefinition> pins;
  for (Database::Row& row :
       database->query("SELECT model, name, adapter, body, created FROM pins WHERE tenant = ? ORDER BY rowid",
                       {owner_of_pins(tenant)})) {
    pins.push_back({std::move(row[0]), std::move(row[1]), std::move(row[2]), std::move(row[3]),
                    std::strtoll(row[4].c_str(), nullptr, 10)});
  }
  return pins;
}

void PinTable::put(const std::string& tenant, const PinDefinition& pin) {
  if (Database* database = open(/*makes=*/true)) {
    database->query("INSERT OR REPLACE INTO pins VALUES (?, ?, ?, ?, ?, ?)",
                    {owner_of_pins(tenant), pin.model, pin.name, pin.adapter, pin.body, pin.created});
  }
}

void PinTable::erase(const std::string& tenant, const std::string& model, const std::string& name) {
  if (Database* database = open(/*makes=*/false)) {
    database->query("DELETE FROM pins WHERE tenant = ? AND model = ? AND name = ?",
                    {owner_of_pins(tenant), model, name});
  }
}

void PinTable::erase_all(const std::string& tenant) {
  if (Database* database = open(/*makes=*/false))
    database->query("DELETE FROM pins WHERE tenant = ?", {owner_of_pins(tenant)});
}

}  // namespace quire
