#include "chat/runtime/memory_account.h"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "base/error.h"
#include "base/interrupts.h"
#include "base/units.h"

namespace quire {
namespace {

/// The limit on connections bounds requests this small, so large ones can never crowd them out. The number of workers
/// does the same for their small needs.
constexpr std::size_t kUnchargedBytes = std::size_t{64} << 10;
constexpr std::size_t kUnchargedWorkingBytes = std::size_t{256} << 10;

/// Work is charged in whole steps of this size, so that most checks touch nothing that threads share.
constexpr std::size_t kChargeStep = std::size_t{64} << 10;

/// Brings `share` to `wanted`. If `free` cannot cover that, it takes what there is, or with `whole` nothing.
void resize_share(std::atomic<std::size_t>& free, std::size_t& share, std::size_t wanted, bool whole) {
  if (wanted == share) return;
  std::size_t before = free;
  std::size_t granted = 0;
  do {
    granted = std::min(wanted, before + share);
    if (whole && granted < wanted) return;
  } while (!free.compare_exchange_weak(before, before + share - granted));
  share = granted;
}

/// Counts what work allocates on this thread, and adds it to `total` at the end. Memory that requests have dropped goes
/// back to the system before the work takes its place in the budget, and what the work drops before it gives that up.
class HeapMeter {
 public:
  HeapMeter(std::size_t& total, HeapTrimmer& trimmer)
      : total_(total), trimmer_(trimmer), zero_(thread_heap_bytes() - static_cast<std::int64_t>(total)) {
    trimmer_.catch_up();
  }
  ~HeapMeter() {
    total_ = held();
    trimmer_.note_freed(peak_ - total_);
    trimmer_.catch_up();
  }

  std::size_t held() {
    const auto bytes = static_cast<std::size_t>(std::max<std::int64_t>(thread_heap_bytes() - zero_, 0));
    if (bytes + HeapTrimmer::kMuchBytes < peak_) {
      trimmer_.note_freed(std::exchange(peak_, bytes) - bytes);
      trimmer_.catch_up();
    }
    peak_ = std::max(peak_, bytes);
    return bytes;
  }

 private:
  std::size_t& total_;
  HeapTrimmer& trimmer_;
  std::int64_t zero_;
  std::size_t peak_ = 0;
};

}  // namespace

MemoryAccount::~MemoryAccount() {
  budget_->trimmer.note_freed(buffers_ + built_);
  budget_->free += charged_;
  budget_->free_scratch += scratch_;
}

void MemoryAccount::set_buffers(std::size_t bytes) {
  if (!hold(bytes + built_)) refuse(bytes + built_);
  if (bytes + kUnchargedBytes < buffers_) budget_->trimmer.note_freed(buffers_ - bytes);
  buffers_ = bytes;
}

void MemoryAccount::measure(const std::stop_token& stop, const std::function<void()>& work) {
  std::size_t needed = 0;
  try {
    HeapMeter meter(built_, budget_->trimmer);
    const InterruptScope scope([&](std::size_t bytes_to_allocate) {
      needed = buffers_ + meter.held() + bytes_to_allocate;
      const std::size_t before = charged_ + scratch_;
      if (stop.stop_requested() || !hold_while_working(needed)) throw Interrupted();
      // What it has gained may be the share of a request that has just ended, whose pages are still resident.
      if (charged_ + scratch_ > before) budget_->trimmer.catch_up();
    });
    work();
  } catch (const Interrupted&) {
    if (stop.stop_requested()) fail(ErrorKind::unavailable, "the request was cancelled");
    refuse(needed);
  }
  if (!hold(buffers_ + built_)) refuse(buffers_ + built_);
  resize_share(budget_->free_scratch, scratch_, 0, true);
}

bool MemoryAccount::hold(std::size_t bytes) {
  const std::size_t wanted = bytes <= kUnchargedBytes ? 0 : bytes;
  resize_share(budget_->free, charged_, wanted, true);
  return charged_ == wanted;
}

bool MemoryAccount::hold_while_working(std::size_t bytes) {
  const std::size_t beyond = bytes - std::min(bytes, charged_ + kUnchargedWorkingBytes);
  const std::size_t wanted = (beyond + kChargeStep - 1) / kChargeStep * kChargeStep;
  resize_share(budget_->free_scratch, scratch_, wanted, false);
  return scratch_ == wanted || hold(charged_ + std::max(wanted - scratch_, 2 * kChargeStep));
}

void MemoryAccount::refuse(std::size_t bytes) const {
  if (bytes > budget_->total) {
    fail(ErrorKind::queue_full,
         "the request needs at least {} of memory, and all requests together may hold {} (--max-buffered)",
         format_size(bytes), format_size(budget_->total));
  }
  fail(ErrorKind::queue_full, "the server holds too many large requests and replies (--max-buffered)");
}

}  // namespace quire
