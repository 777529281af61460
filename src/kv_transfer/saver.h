#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <mutex>
#include <span>
#include <vector>

#include "cache/write_back.h"
#include "kv_transfer/page_copier.h"
#include "kv_transfer/tier_set.h"
#include "kv_transfer/tiers/io_threads.h"

namespace quire {

/// Writes behind. A page is leased only while one thread copies it to a bounded staging area, from which another
/// writes it. So a slow tier holds none of the pool: what waits its turn can be evicted, and is then not written.
///
/// Its members are for the engine's thread, but for `pending`.
class Saver {
 public:
  /// `wake` asks for a call of `poll`, from any thread.
  Saver(WriteBack& write_back, const PageCopier& copier, std::deque<OpenTier>& tiers, std::function<void()> wake);

  /// Fresh parts are written. The others are renewed, and written only where they have gone missing.
  void add(const tiers::KeyChain& keys, std::span<const StatePart> parts, bool fresh);

  /// Returns the leases of what has been copied, and starts on more.
  void poll();

  /// The parts that have yet to be written, renewed or given up.
  std::size_t pending() const { return pending_; }

 private:
  struct PendingWrite {
    tiers::Key key;
    StatePart part;
  };

  /// Of one sequence.
  struct SaveRequest {
    std::vector<PendingWrite> writes;
    bool fresh = false;
    std::size_t started = 0;
  };

  void start_writing(SaveRequest& request);
  void start_renewing(SaveRequest request);

  std::string take_spare();
  void keep_spares(std::vector<tiers::Record> records);

  /// These run on the writer's thread.
  void write(const std::vector<tiers::Record>& records);
  void renew(const std::vector<PendingWrite>& writes);
  void finish(std::size_t writes, std::size_t staged_bytes);

  WriteBack& write_back_;
  const PageCopier& copier_;
  std::deque<OpenTier>& tiers_;
  std::function<void()> wake_;

  std::deque<SaveRequest> requests_;
  std::deque<std::vector<PageLease>> leases_;  ///< For each batch that may not have been copied.
  std::atomic<std::size_t> copied_batches_ = 0;
  std::atomic<std::size_t> staged_bytes_ = 0;
  std::atomic<std::size_t> pending_ = 0;
  bool has_backlog_ = false;  ///< The writer's own.

  std::mutex mutex_;  ///< For the next three.
  std::vector<SaveRequest> missing_;
  std::vector<std::string> spares_;
  std::size_t spare_bytes_ = 0;

  tiers::IoThreads writer_{1};
  tiers::IoThreads stager_{1};  ///< Everything passes through it on its way to the writer, which keeps the order.
};

}  // namespace quire
