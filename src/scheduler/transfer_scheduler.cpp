// The part of Scheduler that serves what lies beyond the process: restores from there, and offers to another worker.

#include <algorithm>

#include "scheduler/scheduler.h"

namespace quire {
namespace {

/// Each takes a thread and a buffer, and more would only share the same disk or link.
constexpr int kMostRestores = 4;

}  // namespace

void Scheduler::found(Sequence& sequence, TokenIndex end) {
  sequence.fetch_ = Sequence::Fetch::found;
  sequence.stored_end_ = end;
}

void Scheduler::restored(Sequence& sequence, TokenIndex filled) {
  sequence.fetch_ = Sequence::Fetch::none;
  if (!cache_.end_restore(sequence, sequence.stored_end_, filled)) cache_.attach(sequence, sequence.logits_from);
}

std::optional<double> Scheduler::seconds_for(const Sequence& sequence, TokenRange tokens) const {
  const double seconds = sizer_.seconds(tokens);
  if (seconds <= 0) return std::nullopt;
  double encoding = 0;
  for (const ViewSpan& view : sequence.views_in(tokens)) encoding += view.tokens.size() * sizer_.relative_cost(view);
  return seconds * (1 + encoding / tokens.size());
}

void Scheduler::start_restores() {
  auto under_way = std::ranges::count(running_, Sequence::Fetch::restoring, &Sequence::fetch_);
  for (Sequence* sequence : running_) {
    if (sequence->fetch_ != Sequence::Fetch::found) continue;
    if (sequence->stored_end_ <= sequence->computed()) {
      abandon_fetch(*sequence);
    } else if (under_way < kMostRestores && !restored_elsewhere(*sequence)) {
      start_restore(*sequence);
      if (sequence->fetch_ == Sequence::Fetch::restoring) ++under_way;
    }
  }
}

void Scheduler::start_restore(Sequence& sequence) {
  const KvCache::Evict evict = eviction_right(sequence);
  // Leased blocks are about to come free.
  if (cache_.pool().usage().leased > 0 && cache_.missing_blocks(sequence) > cache_.available_blocks(sequence, evict)) {
    return;
  }
  if (std::optional<Restore> restore = cache_.begin_restore(sequence, sequence.stored_end_, evict)) {
    sequence.fetch_ = Sequence::Fetch::restoring;
    fetcher_->restore(sequence, *std::move(restore));
  } else {
    abandon_fetch(sequence);
    cache_.attach(sequence, sequence.logits_from);
  }
}

bool Scheduler::restored_elsewhere(const Sequence& sequence) const {
  const TokenIndex gain = end_of_part(page_of(sequence.computed()), sequence.stored_end_);
  return std::ranges::any_of(running_, [&](const Sequence* other) {
    return other->fetch_ == Sequence::Fetch::restoring && KvCache::is_listed(*other) &&
           other->scope == sequence.scope && other->stored_end_ >= gain &&
           std::equal(sequence.tokens.begin(), sequence.tokens.begin() + gain.value(), other->tokens.begin());
  });
}

void Scheduler::abandon_fetch(Sequence& sequence) {
  if (std::exchange(sequence.fetch_, Sequence::Fetch::none) != Sequence::Fetch::none) fetcher_->abandon(sequence);
}

TokenIndex Scheduler::next_stop(const Sequence& sequence) {
  const TokenIndex last_token(sequence.prompt_length - 1);
  return sequence.hands_over && !sequence.offer && sequence.computed() < last_token ? last_token : sequence.end();
}

void Scheduler::make_offers() {
  for (Sequence* sequence : running_) {
    const bool is_due = sequence->hands_over && !sequence->offer && sequence->computed() > TokenIndex(0) &&
                        sequence->computed().value() == sequence->prompt_length - 1;
    if (is_due && is_ready(*sequence)) sequence->offer = cache_.offer(*sequence);
  }
}

}  // namespace quire
