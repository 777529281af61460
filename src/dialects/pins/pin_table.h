#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "dialects/store/database.h"

namespace quire {

/// What a pin is made from, whenever its model loads.
struct PinDefinition {
  std::string model;
  std::string name;
  std::string adapter;       ///< Or empty.
  std::string body;          ///< Of its request.
  std::int64_t created = 0;  ///< Seconds since 1970.
};

/// The pins of a --cache-dir, in the format of docs/internals/stored-data.md. Without a folder it does nothing, and
/// it makes no file before the first pin. One thread uses it at a time, and every failure is an Error(io).
class PinTable {
 public:
  static constexpr int kFormatVersion = 1;

  explicit PinTable(const std::optional<std::filesystem::path>& cache_dir);

  /// The oldest first.
  std::vector<PinDefinition> read(const std::string& tenant);

  void put(const std::string& tenant, const PinDefinition& pin);
  void erase(const std::string& tenant, const std::string& model, const std::string& name);
  void erase_all(const std::string& tenant);

 private:
  /// Null if nothing is stored, unless it is to be made.
  Database* open(bool makes);

  std::optional<std::filesystem::path> file_;
  std::optional<Database> database_;
};

}  // namespace quire
