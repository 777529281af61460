#include "kv_transfer/tiers/disk_tier.h"

#include <system_error>

#include "base/error.h"
#include "kv_transfer/tiers/record_folder.h"
#include "kv_transfer/tiers/watchdog.h"

namespace quire::tiers {
namespace {

/// A RecordFolder under a Watchdog. A call may outlive its caller, so it works on copies of its arguments.
class DiskTier final : public Tier {
 public:
  DiskTier(const std::filesystem::path& folder, std::size_t size) : path_(folder / "pages"), size_(size) {}

  void open() override {
    run([](const RecordFolder& folder, Call& /*call*/) { folder.open(); });
  }

  std::vector<bool> find(std::span<const Key> keys) override {
    std::vector<bool> found;
    run([&found, copy = std::vector(keys.begin(), keys.end())](const RecordFolder& folder, Call& call) {
      std::vector<bool> result = folder.find(copy);
      call.with_caller([&] { found = std::move(result); });
    });
    return found;
  }

  void read(std::span<const ReadRequest> wanted, const Take& take) override {
    run([&take, copy = std::vector(wanted.begin(), wanted.end())](const RecordFolder& folder, Call& call) {
      folder.read(copy, [&](std::string_view record) {
        bool goes_on = false;
        call.with_caller([&] { goes_on = take(record); });
        return goes_on;
      });
    });
  }

  void discard(const Key& key) override {
    run([key](const RecordFolder& folder, Call& /*call*/) { folder.discard(key); });
  }

  bool write(std::span<const Record* const> records) override {
    bool is_written = false;
    run([&is_written, records](const RecordFolder& folder, Call& call) {
      Record copy;
      for (std::size_t next = 0; next < records.size(); ++next) {  // NOLINT(modernize-loop-convert): the caller's.
        if (!call.with_caller([&] { copy = *records[next]; }) || !folder.write(copy)) return;
      }
      call.with_caller([&] { is_written = true; });
    });
    return is_written;
  }

  void forget(const Deletion& deletion) override {
    run([deletion](const RecordFolder& folder, Call& /*call*/) { folder.forget(deletion); });
  }

 private:
  using Call = Watchdog::Call;

  void run(std::function<void(const RecordFolder&, Call&)> work) const {
    watchdog_.run([path = path_, size = size_, work = std::move(work)](Call& call) {
      work(RecordFolder(path, size, [&] { call.note_progress(); }), call);
    });
  }

  std::filesystem::path path_;
  std::size_t size_;
  Watchdog watchdog_;
};

}  // namespace

std::unique_ptr<Tier> make_disk_tier(const std::filesystem::path& folder, std::size_t size) {
  std::error_code ignored;
  return std::make_unique<DiskTier>(std::filesystem::absolute(folder, ignored), size);
}

void check_cache_dir(const std::filesystem::path& folder) {
  std::error_code ignored;
  if (folder.empty() || (exists(folder, ignored) && !is_directory(folder, ignored))) {
    fail(ErrorKind::bad_setting, "--cache-dir '{}' is not a folder; name one, or one to be made", folder.string());
  }
}

}  // namespace quire::tiers
