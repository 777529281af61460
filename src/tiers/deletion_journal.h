#pragma once

#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "tiers/watchdog.h"

namespace quire::tiers {

/// The tenants whose deletion from one tier is not complete, kept for the next process: an empty file for each, named
/// by its tag. A folder that cannot be used is passed over, since a deletion is reported only once it is complete.
class DeletionJournal {
 public:
  explicit DeletionJournal(std::filesystem::path folder) : folder_(std::move(folder)) {}

  std::vector<std::string> tenants() const;
  void add(const std::string& tenant) const;
  void remove(const std::string& tenant) const;

 private:
  void attempt(std::function<void(Watchdog::Call&)> work) const;

  std::filesystem::path folder_;
  Watchdog watchdog_;
};

}  // namespace quire::tiers
