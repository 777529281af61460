#include "kv_transfer/tiers/deletion_journal.h"

#include <fstream>
#include <iterator>

#include "base/log.h"
#include "kv_transfer/tiers/descriptor.h"

namespace quire::tiers {

std::vector<Deletion> DeletionJournal::deletions() const {
  std::vector<Deletion> deletions;
  attempt([&deletions, folder = folder_](Watchdog::Call& call) {
    std::error_code error;
    for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
         entry.increment(error)) {
      const std::string name = entry->path().filename().string();
      if (name.size() != kTagLetters) continue;
      std::ifstream file(entry->path());
      const Deletion deletion{name, {std::istream_iterator<std::string>(file), std::istream_iterator<std::string>()}};
      call.with_caller([&] { deletions.push_back(deletion); });
    }
  });
  return deletions;
}

void DeletionJournal::add(const Deletion& deletion) const {
  attempt([folder = folder_, deletion](Watchdog::Call& /*call*/) {
    std::error_code ignored;
    std::filesystem::create_directories(folder.parent_path(), ignored);
    ::mkdir(folder.c_str(), S_IRWXU);
    if (!touch(folder / deletion.tenant)) fail_on("write to", folder);
    // If these are lost, the deletion only spares less.
    std::ofstream file(folder / deletion.tenant);
    for (const std::string& owner : deletion.owners_of_others) file << owner << '\n';
    sync_folder(folder);
  });
}

void DeletionJournal::remove(const std::string& tenant) const {
  attempt([folder = folder_, tenant](Watchdog::Call& /*call*/) {
    ::unlink((folder / tenant).c_str());
    ::rmdir(folder.c_str());  // If that was the last.
  });
}

void DeletionJournal::attempt(std::function<void(Watchdog::Call&)> work) const {
  try {
    watchdog_.run(std::move(work));
  } catch (const Error& error) {
    log::info("the journal of deletions in {} is passed over: {}", folder_.string(), error.what());
  }
}

}  // namespace quire::tiers
