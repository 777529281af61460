#pragma once

#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <filesystem>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

#include "base/clock.h"
#include "dialects/store/response_table.h"

namespace quire {

struct ResponseStoreOptions {
  std::optional<std::filesystem::path> cache_dir;  ///< Without one, nothing is written to a disk.
  std::size_t size = 0;                            ///< With 0, nothing is stored.
  Duration expiry = std::chrono::days(7);
};

/// The responses that clients may fetch or go on from. A tenant finds only its own. Any thread may use it.
///
/// A thread of its own writes them, so no reply waits for the disk. Until then, and while the disk fails, they are
/// served from memory.
class ResponseStore {
 public:
  explicit ResponseStore(ResponseStoreOptions options, const Clock& clock = system_clock());

  /// Whether a response with so much input has room.
  bool takes(std::size_t input_bytes) const { return input_bytes < options_.size / 2; }

  /// Never waits.
  void put(const std::string& tenant, std::string id, StoredResponse response);

  /// Both may wait for the disk, and throw Error(io).
  std::optional<StoredResponse> find(const std::string& tenant, std::string id);
  bool erase(const std::string& tenant, std::string id);

 private:
  struct Unwritten {
    ResponseTable::Key key;
    StoredResponse response;
    std::int64_t expires = 0;
  };

  std::int64_t now() const;
  void run(const std::stop_token& stop);
  bool write_all();
  std::shared_ptr<const Unwritten> oldest_unwritten();
  bool erase_unwritten(const ResponseTable::Key& key);

  /// With `table_mutex_` held. Null if nothing has been stored, unless it is to be made.
  ResponseTable* table(bool makes);

  const ResponseStoreOptions options_;
  const Clock& clock_;

  std::mutex table_mutex_;  ///< Is taken before the other.
  std::optional<ResponseTable> table_;

  std::mutex mutex_;
  std::condition_variable_any added_;
  std::deque<std::shared_ptr<const Unwritten>> unwritten_;
  std::size_t unwritten_bytes_ = 0;

  std::jthread writer_;  ///< It tries once more before it ends.
};

}  // namespace quire
