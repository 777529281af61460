#pragma once

#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "kv_transfer/tiers/deletion.h"
#include "kv_transfer/tiers/watchdog.h"

namespace quire::tiers {

/// The deletions from one tier that are not complete, kept for the next process: a file for each, named by its tenant's
/// tag, with the owners to spare on its lines. A folder that cannot be used is passed over, since a deletion is
/// reported only once it is complete.
class DeletionJournal {
 public:
  explicit DeletionJournal(std::filesystem::path folder) : folder_(std::move(folder)) {}

  std::vector<Deletion> deletions() const;
  void add(const Deletion& deletion) const;
  void remove(const std::string& tenant) const;

 private:
  void attempt(std::function<void(Watchdog::Call&)> work) const;

  std::filesystem::path folder_;
  Watchdog watchdog_;
};

}  // namespace quire::tiers
