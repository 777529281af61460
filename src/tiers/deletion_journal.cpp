#include "tiers/deletion_journal.h"

#include "base/log.h"
#include "tiers/deletion.h"
#include "tiers/descriptor.h"

namespace quire::tiers {

std::vector<std::string> DeletionJournal::tenants() const {
  std::vector<std::string> tenants;
  attempt([&tenants, folder = folder_](Watchdog::Call& call) {
    std::error_code error;
    for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
         entry.increment(error)) {
      const std::string name = entry->path().filename().string();
      if (name.size() == kTagLetters) call.with_caller([&] { tenants.push_back(name); });
    }
  });
  return tenants;
}

void DeletionJournal::add(const std::string& tenant) const {
  attempt([folder = folder_, tenant](Watchdog::Call& /*call*/) {
    std::error_code ignored;
    std::filesystem::create_directories(folder.parent_path(), ignored);
    ::mkdir(folder.c_str(), S_IRWXU);
    if (!touch(folder / tenant)) fail_on("write to", folder);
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
