#include "scheduler/transfer_scheduler.h"

#include <algorithm>

namespace quire {
namespace {

/// Each takes a thread and a buffer, and more would only share the same disk or link.
constexpr int kMostRestores = 4;

}  // namespace

void TransferScheduler::found(Sequence& sequence, TokenIndex end) {
  sequence.fetch.stage_ = Stage::found;
  sequence.fetch.end_ = end;
}

void TransferScheduler::restored(Sequence& sequence, TokenIndex filled) {
  sequence.fetch.stage_ = Stage::none;
  if (!cache_.exchange().end_restore(sequence.cached, sequence.fetch.end_, filled)) {
    cache_.attach(sequence.cached, sequence.logits_from);
  }
}

void TransferScheduler::start(Sequence& sequence) {
  if (fetcher_ != nullptr && sequence.computed() < sequence.logits_from && fetcher_->search(sequence)) {
    sequence.fetch.stage_ = Stage::searching;
  }
}

void TransferScheduler::stop(Sequence& sequence) {
  if (sequence.fetch.is_open()) return abandon(sequence);
  cache_.states().checkpoint(sequence.cached);
  cache_.write_back().finish(sequence.cached);
}

bool TransferScheduler::schedule() {
  bool has_room = true;
  auto under_way = std::ranges::count_if(running_, [](const Sequence* other) { return other->fetch.is_restoring(); });
  for (Sequence* sequence : running_) {
    if (sequence->fetch.stage_ != Stage::found) continue;
    if (sequence->fetch.end_ <= sequence->computed()) {
      abandon(*sequence);
    } else if (under_way < kMostRestores && !restored_elsewhere(*sequence)) {
      if (waits_for_room(*sequence)) {
        has_room = false;
        continue;
      }
      start_restore(*sequence);
      if (sequence->fetch.is_restoring()) ++under_way;
    }
  }
  for (Sequence* sequence : running_) {
    const bool is_due = sequence->hands_over && !sequence->offer && sequence->computed() > TokenIndex(0) &&
                        sequence->computed().value() == sequence->cached.prompt_length - 1;
    if (is_due && !sequence->is_blocked() && !sequence->cached.is_in_flight()) {
      sequence->offer = cache_.exchange().offer(sequence->cached);
    }
  }
  return has_room;
}

TokenIndex TransferScheduler::next_stop(const Sequence& sequence) {
  const TokenIndex last_token(sequence.cached.prompt_length - 1);
  return sequence.hands_over && !sequence.offer && sequence.computed() < last_token ? last_token : sequence.end();
}

/// Leased blocks are about to come free. With a step in flight, the sequence's own would be among them.
bool TransferScheduler::waits_for_room(const Sequence& sequence) const {
  const std::size_t available = cache_.allocator().available_blocks(sequence.cached, waiting_.eviction_right(sequence));
  if (cache_.pool().has_step_in_flight()) return cache_.layout().peak_blocks(sequence.end().value()) > available;
  return cache_.pool().usage().leased > 0 && cache_.missing_blocks(sequence.cached) > available;
}

void TransferScheduler::start_restore(Sequence& sequence) {
  CachedSequence& cached = sequence.cached;
  const Evict evict = waiting_.eviction_right(sequence);
  if (std::optional<Restore> restore = cache_.exchange().begin_restore(cached, sequence.fetch.end_, evict)) {
    sequence.fetch.stage_ = Stage::restoring;
    fetcher_->restore(sequence, *std::move(restore));
  } else {
    abandon(sequence);
    cache_.attach(cached, sequence.logits_from);
  }
}

bool TransferScheduler::restored_elsewhere(const Sequence& sequence) const {
  const TokenIndex gain = end_of_part(page_of(sequence.computed()), sequence.fetch.end_);
  return std::ranges::any_of(running_, [&](const Sequence* other) {
    return other->fetch.is_restoring() && other->cached.is_listed() &&
           std::min(other->fetch.end_, cache_.shareable_end(sequence.cached, other->cached)) >= gain &&
           std::ranges::equal(sequence.cached.tokens_before(gain), other->cached.tokens_before(gain));
  });
}

void TransferScheduler::abandon(Sequence& sequence) {
  sequence.fetch.stage_ = Stage::none;
  fetcher_->abandon(sequence);
}

}  // namespace quire
