#include "scheduler/scheduler.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace quire {

Scheduler::Scheduler(KvCache& cache, const SchedulerLimits& limits, Vision vision)
    : cache_(cache),
      limits_(limits),
      vision_(std::move(vision)),
      slot_(static_cast<int>(vision_.stages.size())),
      sizer_(cache.layout(), vision_),
      ring_(limits.steps_in_flight) {}

void Scheduler::add(Sequence& sequence) {
  sequence.arrival_ = ++arrivals_;
  place_views(sequence);
  sequence.deadline_ = fair_time_ + work_from(sequence, cache_.match(sequence, sequence.logits_from).end);
  enqueue(sequence);
}

void Scheduler::remove(Sequence& sequence) {
  if (sequence.state_ == Sequence::State::waiting) waiting_.remove(sequence);
  if (sequence.state_ == Sequence::State::running) stop_running(sequence);
  if (sequence.state_ != Sequence::State::outside) cache_.release_names(sequence);
  sequence.state_ = Sequence::State::outside;
}

void Scheduler::stall(Sequence& sequence) {
  sequence.stalled_ = true;
}

void Scheduler::resume(Sequence& sequence) {
  sequence.stalled_ = false;
  if (sequence.state_ == Sequence::State::parked) enqueue(sequence);
}

void Scheduler::forget(TenantId tenant) {
  for (Sequence* sequence : running_) {
    if (sequence->scope.tenant == tenant) cache_.unlist(*sequence);
  }
  slot_.forget(tenant);
  cache_.forget(tenant);
}

void Scheduler::retire(TenantId tenant) {
  slot_.forget(tenant);
  waiting_.retire(tenant);
}

Plan* Scheduler::plan() {
  const auto plan = std::ranges::find(ring_, false, &Plan::in_flight);
  if (plan == ring_.end()) return nullptr;
  plan->batch.clear();
  plan->sequences.clear();
  plan->drafted = 0;
  plan->uses_slot = false;
  plan->has_prompts = false;
  plan->in_flight = true;

  for (Sequence* sequence : running_) {
    const bool is_written = sequence->in_flight_ || sequence->fetch_ == Sequence::Fetch::restoring;
    if (!is_written) cache_.catch_up(*sequence, sequence->logits_from);
  }
  admit();
  start_restores();
  make_offers();
  make_room();
  streams_.clear();
  prompts_.clear();
  for (Sequence* sequence : running_) {
    if (!is_ready(*sequence)) continue;
    if (!sequence->decoding()) {
      prompts_.push_back(sequence);
    } else if (grow(*sequence, 1) == 1) {
      streams_.push_back(sequence);
    }
  }
  add_streams(*plan);
  add_prompts(*plan);

  plan->in_flight = !plan->sequences.empty() || plan->batch.piece;
  return plan->in_flight ? &*plan : nullptr;
}

void Scheduler::commit(Plan& plan, const StepTiming& timing) {
  for (std::size_t entry = 0; entry < plan.sequences.size(); ++entry) {
    Sequence* sequence = plan.sequences[entry];
    if (sequence == nullptr) continue;
    const TokenIndex known = plan.batch.entries[entry].tokens.end - sequence->drafted_;
    const int accepted = std::clamp(sequence->end() - 1 - known, 0, sequence->drafted_);
    drafted_tokens_ += sequence->drafted_;
    accepted_tokens_ += accepted;
    cache_.commit(*sequence, known + accepted);
    sequence->logits_from = std::max(sequence->logits_from, sequence->computed());
    sequence->in_flight_ = false;
  }
  if (plan.batch.piece) commit_piece(plan);
  plan.leases.clear();
  plan.in_flight = false;
  StepTiming undrafted = timing;
  if (!plan.has_prompts && !plan.batch.piece) {
    draft_sizer_.observe(plan.batch.rows(), to_seconds(timing.total));
    const std::chrono::duration<double> drafts(plan.drafted * draft_sizer_.seconds_per_row());
    undrafted.total = std::max(timing.total - std::chrono::duration_cast<Duration>(drafts),
                               timing.total * (plan.batch.rows() - plan.drafted) / plan.batch.rows());
  }
  sizer_.observe(plan.batch, plan.has_prompts, undrafted);
}

template <typename Eligible>
Sequence* Scheduler::weakest(const Eligible& eligible) const {
  // First choose the tenant, since priorities compare only within one.
  const auto last_by = [&](const auto& among, const auto& key) {
    Sequence* last = nullptr;
    for (Sequence* sequence : running_) {
      if (eligible(*sequence) && among(*sequence) && (last == nullptr || key(*last) < key(*sequence))) last = sequence;
    }
    return last;
  };
  const Sequence* of_tenant =
      last_by([](const Sequence&) { return true; },
              [&](const Sequence& sequence) {
                return std::tuple(sequence.stalled_, waiting_.running(sequence), sequence.arrival_);
              });
  return last_by(
      [&](const Sequence& sequence) { return sequence.scope.tenant == of_tenant->scope.tenant; },
      [](const Sequence& sequence) { return std::tuple(sequence.stalled_, sequence.priority, sequence.arrival_); });
}

/// Nobody passes the first in line, or a large request might never find room.
void Scheduler::admit() {
  while (Sequence* candidate = waiting_.next()) {
    if (running() < limits_.sequences && fits(*candidate)) {
      start_running(*candidate);
      continue;
    }
    Sequence* displaced = weakest([&](const Sequence& other) {
      if (other.stalled_) return true;
      if (other.scope.tenant == candidate->scope.tenant) return other.priority > candidate->priority;
      return waiting_.running(other) > waiting_.running(*candidate) + 1;
    });
    // Leased blocks are about to come free anyway.
    if (displaced == nullptr || cache_.pool().usage().leased > 0) return;
    pause(*displaced);
  }
}

void Scheduler::start_running(Sequence& sequence) {
  waiting_.remove(sequence);
  waiting_.count_running(sequence, 1);
  sequence.state_ = Sequence::State::running;
  cache_.attach(sequence, sequence.logits_from);

  // Recurrent state can be shared only where it was saved, so sequences with one prefix must agree on that beforehand.
  if (cache_.reuses() && cache_.layout().state_blocks > 0) {
    for (Sequence* other : running_) {
      expect_fork(sequence, *other);
      const TokenIndex shared = expect_fork(*other, sequence);
      const bool is_ahead = other->computed() - sequence.computed() >= PointSpacing::kLeast;
      if (is_ahead && other->computed() <= shared) cache_.checkpoint(*other);
    }
    if (const Sequence* next = waiting_.next()) expect_fork(sequence, *next);
    cache_.catch_up(sequence, sequence.logits_from);
  }
  running_.push_back(&sequence);
  if (fetcher_ != nullptr && sequence.computed() < sequence.logits_from && fetcher_->search(sequence)) {
    sequence.fetch_ = Sequence::Fetch::searching;
  }
}

TokenIndex Scheduler::expect_fork(Sequence& leader, const Sequence& follower) {
  if (leader.scope != follower.scope) return {};
  const std::span<const TokenId> wanted = std::span(follower.tokens).first(follower.logits_from.value());
  const TokenIndex shared(static_cast<int>(std::ranges::mismatch(wanted, leader.tokens).in1 - wanted.begin()));
  if (shared > follower.computed()) cache_.expect_fork(leader, shared);
  return shared;
}

/// Room is promised for the tokens that sequences have, never for those that they might generate.
bool Scheduler::fits(const Sequence& candidate) {
  if (running_.empty()) return true;
  std::size_t needed = cache_.missing_blocks(candidate);
  for (const Sequence* sequence : running_) needed += cache_.missing_blocks(*sequence);
  const std::size_t available = cache_.available_blocks(candidate, eviction_right(candidate));
  return needed <= available || needed <= available + cache_.match(candidate, candidate.logits_from).held_blocks;
}

/// A tenant's only sequence must be able to end. But running more at once is no reason to evict others' conversations.
KvCache::Evict Scheduler::eviction_right(const Sequence& sequence) const {
  const int itself = sequence.state_ == Sequence::State::running ? 1 : 0;
  return waiting_.running(sequence) == itself ? KvCache::Evict::anything : KvCache::Evict::sparingly;
}

bool Scheduler::is_ready(const Sequence& sequence) {
  return !sequence.in_flight_ && !sequence.stalled_ && sequence.fetch_ == Sequence::Fetch::none;
}

/// Pauses sequences until each of the rest has room for at least one more token.
void Scheduler::make_room() {
  while (true) {
    const auto stuck = std::ranges::find_if(
        running_, [&](Sequence* sequence) { return is_ready(*sequence) && grow(*sequence, 1) == 0; });
    if (stuck == running_.end() || cache_.pool().usage().leased > 0 || cache_.waits_for_lease(**stuck)) return;
    check(running() > 1, "the pool holds any one sequence");
    // If it is only sparing others' pages, its own tenant gives way.
    const bool pool_is_spent =
        cache_.available_blocks(**stuck, KvCache::Evict::anything) < cache_.blocks_for_next_token(**stuck);
    const TenantId tenant = (*stuck)->scope.tenant;
    pause(*weakest([&](const Sequence& other) { return pool_is_spent || other.scope.tenant == tenant; }));
  }
}

void Scheduler::add_streams(Plan& plan) {
  // A prompt's rows are never wasted, so drafts do not compete with them.
  const int spare_rows = std::min(limits_.outputs, limits_.rows()) - static_cast<int>(streams_.size());
  const std::span<const int> counts = draft_sizer_.choose(streams_, prompts_.empty() ? spare_rows : 0);
  for (std::size_t stream = 0; stream < streams_.size(); ++stream) {
    Sequence& sequence = *streams_[stream];
    add_entry(plan, sequence, 1 + cache_.grow_for_draft(sequence, counts[stream]));
  }
}

void Scheduler::add_prompts(Plan& plan) {
  if (prompts_.empty()) return;
  std::ranges::sort(prompts_, {}, [&](const Sequence* sequence) {
    return std::tuple(waiting_.served(*sequence), sequence->scope.tenant, sequence->turn());
  });
  const bool beside_streams =
      std::ranges::any_of(running_, [](const Sequence* s) { return s->decoding() && !s->stalled_; });
  StepSizer::Budget budget = sizer_.budget(beside_streams, limits_.prompt_tokens);
  for (Sequence* sequence : prompts_) {
    if (budget.spent()) break;
    if (computed_elsewhere(*sequence)) continue;
    // One that waits for the slot gives its turn to the holder, which may be too far down the line to get its own.
    Sequence* blocker = blocker_of(*sequence);
    if (blocker == nullptr || !computed_elsewhere(*blocker)) {
      add_prompt(plan, blocker == nullptr ? *sequence : *blocker, budget);
    }
  }
}

void Scheduler::add_prompt(Plan& plan, Sequence& sequence, StepSizer::Budget& budget) {
  if (sequence.in_flight_) return;
  add_piece(plan, sequence, budget);
  const int outputs_left = limits_.outputs - static_cast<int>(plan.batch.output_rows.size());
  const TokenRange wanted{sequence.computed(), std::min(next_stop(sequence), sequence.logits_from + outputs_left)};
  if (wanted.empty() || budget.spent()) return;

  const std::ptrdiff_t leases = std::ssize(plan.leases);
  const int ready = secure_features(plan, sequence, sizer_.fit(budget, wanted));
  const int count = ready == 0 ? 0 : grow(sequence, ready);
  if (count == 0) {
    plan.leases.erase(plan.leases.begin() + leases, plan.leases.end());
    return;
  }
  add_entry(plan, sequence, count);
  add_features(plan, sequence);
  plan.has_prompts = true;
  sizer_.spend(budget, plan.batch.entries.back().tokens);
  count_served(sequence, count);
}

void Scheduler::count_served(const Sequence& sequence, double tokens) {
  waiting_.count_served(sequence, static_cast<int>(std::ceil(tokens)));
  fair_time_ += tokens / static_cast<double>(prompts_.size() + waiting_.size());
}

bool Scheduler::computed_elsewhere(const Sequence& sequence) const {
  const TokenIndex next = sequence.computed();
  if (!cache_.reuses() || next >= sequence.logits_from) return false;
  const auto serves = [&](const Sequence* other, TokenRange tokens) {
    if (other == nullptr || other == &sequence || other->scope != sequence.scope || tokens.end <= next) return false;
    const bool is_recurrent = cache_.layout().state_blocks > 0;
    if (!is_recurrent && tokens.begin > next) return false;
    const TokenIndex gain = is_recurrent ? KvCache::next_checkpoint(*other, std::max(tokens.begin, next)) : next + 1;
    return gain <= std::min(sequence.logits_from, other->end()) &&
           std::equal(sequence.tokens.begin(), sequence.tokens.begin() + gain.value(), other->tokens.begin());
  };
  for (const Plan& plan : ring_) {
    if (!plan.in_flight) continue;
    for (std::size_t entry = 0; entry < plan.sequences.size(); ++entry) {
      if (serves(plan.sequences[entry], plan.batch.entries[entry].tokens)) return true;
    }
    const Sequence* encoding = plan.encoding;
    if (encoding != nullptr && serves(encoding, {encoding->computed(), encoding->computed() + 1})) return true;
  }
  return false;
}

void Scheduler::add_entry(Plan& plan, Sequence& sequence, int count) {
  Batch& batch = plan.batch;
  cache_.describe(sequence, count, eviction_right(sequence), batch, plan.leases);
  const TokenRange tokens = batch.entries.back().tokens;
  for (TokenIndex index = tokens.begin; index < tokens.end; index = index + 1) {
    if (index >= sequence.logits_from) batch.output_rows.push_back(batch.rows());
    const TokenId token =
        index < sequence.end() ? sequence.tokens[index.value()] : sequence.draft.tokens[index - sequence.end()];
    batch.tokens.push_back(ViewNames::is_name(token) ? vision_.token : token);
    batch.positions.push_back(place_of(sequence, index));
  }
  plan.sequences.push_back(&sequence);
  sequence.in_flight_ = true;
  sequence.drafted_ = TokenRange{sequence.end(), tokens.end}.size();
  plan.drafted += sequence.drafted_;
}

void Scheduler::pause(Sequence& sequence) {
  ++pauses_;
  stop_running(sequence);
  sequence.state_ = Sequence::State::parked;
  if (!sequence.stalled_) enqueue(sequence);
}

void Scheduler::stop_running(Sequence& sequence) {
  if (std::exchange(sequence.in_flight_, false)) {
    for (Plan& plan : ring_) std::ranges::replace(plan.sequences, &sequence, nullptr);
  }
  for (Plan& plan : ring_) {
    if (plan.encoding == &sequence) plan.encoding = nullptr;
  }
  std::erase(running_, &sequence);
  waiting_.count_running(sequence, -1);
  if (sequence.fetch_ == Sequence::Fetch::none) cache_.keep(sequence);
  abandon_fetch(sequence);
  cache_.release(sequence);
}

void Scheduler::enqueue(Sequence& sequence) {
  sequence.state_ = Sequence::State::waiting;
  waiting_.add(sequence);
}

}  // namespace quire
