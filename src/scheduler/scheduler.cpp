#include "scheduler/scheduler.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace quire {
namespace {

/// Has `leader` leave a checkpoint where the tokens of `follower` part from its own. Gives that point.
TokenIndex expect_fork(const KvCache& cache, Sequence& leader, const Sequence& follower) {
  const TokenIndex limit = std::min(follower.logits_from, cache.shareable_end(leader.cached, follower.cached));
  const std::span<const TokenId> wanted = follower.cached.tokens_before(limit);
  const TokenIndex shared(static_cast<int>(std::ranges::mismatch(wanted, leader.cached.tokens).in1 - wanted.begin()));
  if (shared > follower.computed()) leader.cached.expect_fork(shared);
  return shared;
}

}  // namespace

Scheduler::Scheduler(KvCache& cache, const SchedulerLimits& limits, Vision vision)
    : cache_(cache), limits_(limits), vision_(std::move(vision)), ring_(limits.steps_in_flight) {
  check(ring_.size() == 1 || ring_.size() == 2, "one or two steps are in flight");
  for (int slot = limits.sequences; slot-- > 0;) free_slots_.emplace_back(slot);
}

std::optional<double> Scheduler::seconds_for(const Sequence& sequence, TokenRange tokens) const {
  const double seconds = sizer_.seconds(tokens);
  if (seconds <= 0) return std::nullopt;
  double encoding = 0;
  for (const TileSpan& tile : sequence.cached.tiles_in(tokens)) {
    encoding += tile.cells() * sizer_.relative_cost(tile);
  }
  return seconds * (1 + encoding / tokens.size());
}

void Scheduler::add(Sequence& sequence) {
  CachedSequence& cached = sequence.cached;
  check(cached.tiles.empty() || !vision_.stages.empty(), "only a model with an encoder is given images");
  cache_.tile_names().name(cached.tiles, cached.tokens);
  sequence.shifts_.assign(1, 0);
  for (const TileSpan& tile : cached.tiles) {
    const int positions = vision_.grid_positions ? std::max(tile.grid.width, tile.grid.height) : tile.tokens.size();
    sequence.shifts_.push_back(sequence.shifts_.back() + positions - tile.tokens.size());
  }
  sequence.arrival_ = ++arrivals_;
  encoder_.note_arrival(sequence);

  // A patch that has to be encoded counts as a prompt token.
  const TokenIndex start = cache_.match(cached, sequence.logits_from).end;
  sequence.deadline_ = fair_time_ + (sequence.end() - start + encoder_.patches_from(sequence, start));
  enqueue(sequence);
}

void Scheduler::remove(Sequence& sequence) {
  if (sequence.state_ == Sequence::State::waiting) waiting_.remove(sequence);
  if (sequence.state_ == Sequence::State::running) stop_running(sequence);
  if (sequence.state_ != Sequence::State::outside) cache_.tile_names().release(sequence.cached.tokens);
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
    if (sequence->tenant() == tenant) cache_.unlist(sequence->cached);
  }
  encoder_.forget(tenant);
  cache_.forget(tenant);
}

void Scheduler::retire(TenantId tenant) {
  encoder_.forget(tenant);
  waiting_.retire(tenant);
}

Plan* Scheduler::schedule() {
  if (steps_in_flight_ == ring_.size() || !prepare()) return nullptr;
  Plan& plan = ring_[(oldest_ + steps_in_flight_) % ring_.size()];
  plan.clear();
  cache_.pool().begin_step();
  plan.feeds_draft = oldest() == nullptr && drafts_.is_wanted();
  add_streams(plan);
  add_prompts(plan);
  if (plan.sequences.empty() && !plan.batch.piece) {
    cache_.pool().cancel_step();
    return nullptr;
  }
  ++steps_in_flight_;
  return &plan;
}

bool Scheduler::prepare() {
  const bool is_ahead = oldest() != nullptr;
  if (is_ahead && (!can_be_overlapped(*oldest()) || drafts_.is_wanted())) return false;
  restart_outgrown();
  for (Sequence* sequence : running_) {
    const bool is_written = sequence->cached.is_in_flight() || sequence->fetch.is_restoring();
    if (!is_written) cache_.catch_up(sequence->cached, sequence->logits_from);
  }
  if (!admit() || (!transfers_.schedule() && is_ahead)) return false;
  if (!is_ahead) make_room();
  streams_.clear();
  prompts_.clear();
  for (Sequence* sequence : running_) {
    if (!sequence->is_ready()) continue;
    if (!sequence->decoding()) {
      prompts_.push_back(sequence);
    } else if (is_ahead || grow(*sequence, 1) == 1) {
      streams_.push_back(sequence);
    }
  }
  return !is_ahead || (!draft_sizer_.is_worth_waiting(streams_, rows_for_drafts()) && make_room_ahead());
}

void Scheduler::restart_outgrown() {
  while (true) {
    const auto outgrown = std::ranges::find_if(running_, &Sequence::has_outgrown_scope);
    if (outgrown == running_.end()) return;
    Sequence& sequence = **outgrown;
    put_back(sequence);  // First, so that what it has computed is left in the short scope.
    sequence.make_long();
    sequence.hands_over = false;  // Another worker would want the prompt's short state.
  }
}

bool Scheduler::can_be_overlapped(const Plan& plan) const {
  const auto must_wait = [](const Sequence* sequence) {
    if (sequence == nullptr) return false;
    const TokenIndex stop = TransferScheduler::next_stop(*sequence);
    return (stop == sequence->scheduled() && stop < sequence->end()) ||
           !sequence->cached.tiles_in({sequence->computed(), sequence->end()}).empty();
  };
  return plan.drafted == 0 && !plan.feeds_draft && !plan.uses_encoder &&
         std::ranges::none_of(plan.sequences, must_wait);
}

void Scheduler::commit(const std::optional<StepTiming>& timing, Duration host_time) {
  check(steps_in_flight_ > 0, "a step is committed once");
  Plan& plan = *oldest();
  for (std::size_t entry = 0; entry < plan.sequences.size(); ++entry) {
    Sequence* sequence = plan.sequences[entry];
    if (sequence == nullptr) continue;
    const BatchEntry& rows = plan.batch.entries[entry];
    const TokenIndex known = rows.tokens.end - rows.lookahead - sequence->drafted_;
    check(known <= sequence->end(), "a row is committed only if its token is the sequence's");
    const int accepted = std::clamp(sequence->end() - 1 - known, 0, sequence->drafted_);
    drafted_tokens_ += sequence->drafted_;
    accepted_tokens_ += accepted;
    cache_.commit(sequence->cached, known + accepted);
    sequence->logits_from = std::max(sequence->logits_from, sequence->computed());
  }
  encoder_.commit(plan);
  retire_oldest();
  if (timing) learn(plan, *timing, host_time);
}

void Scheduler::discard() {
  check(steps_in_flight_ == 1, "no step is planned ahead of one that can fail");
  encoder_.discard(*oldest());
  retire_oldest();
}

void Scheduler::retire_oldest() {
  oldest()->leases.clear();
  cache_.pool().retire_step();
  oldest_ = (oldest_ + 1) % ring_.size();
  --steps_in_flight_;
}

void Scheduler::learn(const Plan& plan, const StepTiming& timing, Duration host_time) {
  StepTiming undrafted = timing;
  if (!plan.has_prompts && !plan.batch.piece) {
    draft_sizer_.observe(plan.batch.rows(), to_seconds(timing.total));
    if (ring_.size() > 1) draft_sizer_.observe_host(to_seconds(host_time));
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
  return last_by([&](const Sequence& sequence) { return sequence.tenant() == of_tenant->tenant(); },
                 [](const Sequence& sequence) {
                   return std::tuple(sequence.stalled_, sequence.cached.priority, sequence.arrival_);
                 });
}

/// Nobody passes the first in line, or a large request might never find room.
bool Scheduler::admit() {
  while (Sequence* candidate = waiting_.next()) {
    if (!free_slots_.empty() && fits(*candidate)) {
      start_running(*candidate);
      continue;
    }
    Sequence* displaced = weakest([&](const Sequence& other) {
      if (other.stalled_) return true;
      if (other.tenant() == candidate->tenant()) return other.cached.priority > candidate->cached.priority;
      return waiting_.running(other) > waiting_.running(*candidate) + 1;
    });
    // Leased blocks are about to come free, and so are second states once no step is in flight.
    std::size_t coming = cache_.pool().usage().leased;
    if (oldest() != nullptr) {
      for (const Sequence* other : running_) coming += cache_.states().second_blocks(other->cached);
    }
    const bool will_fit = !free_slots_.empty() && coming > 0 && fits(*candidate, coming);
    if (oldest() != nullptr) return displaced == nullptr && !will_fit;
    if (displaced == nullptr || will_fit) break;
    preempt(*displaced);
  }
  return true;
}

void Scheduler::start_running(Sequence& sequence) {
  waiting_.remove(sequence);
  waiting_.count_running(sequence, 1);
  sequence.state_ = Sequence::State::running;
  sequence.cached.slot = free_slots_.back();
  free_slots_.pop_back();
  cache_.attach(sequence.cached, sequence.logits_from);

  // Recurrent state can be shared only where it was saved, so sequences with one prefix must agree on that beforehand.
  if (cache_.reuses() && cache_.layout().state_blocks > 0) {
    for (Sequence* other : running_) {
      expect_fork(cache_, sequence, *other);
      const TokenIndex shared = expect_fork(cache_, *other, sequence);
      const bool is_ahead = other->computed() - sequence.computed() >= PointSpacing::kLeast;
      if (is_ahead && other->computed() <= shared) cache_.states().checkpoint(other->cached);
    }
    if (const Sequence* next = waiting_.next()) expect_fork(cache_, sequence, *next);
    cache_.catch_up(sequence.cached, sequence.logits_from);
  }
  running_.push_back(&sequence);
  transfers_.start(sequence);
}

/// Room is promised for the tokens that sequences have, never for those that they might generate.
bool Scheduler::fits(const Sequence& candidate, std::size_t more_blocks) {
  if (running_.empty()) return true;
  std::size_t needed = cache_.missing_blocks(candidate.cached);
  for (const Sequence* sequence : running_) needed += cache_.missing_blocks(sequence->cached);
  const std::size_t available =
      cache_.allocator().available_blocks(candidate.cached, waiting_.eviction_right(candidate)) + more_blocks;
  return needed <= available || needed <= available + cache_.match(candidate.cached, candidate.logits_from).held_blocks;
}

/// Preempts sequences until each of the rest has room for its least chunk.
void Scheduler::make_room() {
  while (true) {
    const auto stuck = std::ranges::find_if(
        running_, [&](Sequence* sequence) { return sequence->is_ready() && !grow_by_least_chunk(*sequence); });
    if (stuck == running_.end()) return;
    const CachedSequence& cached = (*stuck)->cached;
    if (cache_.pool().usage().leased > 0 || cache_.states().waits_for_lease(cached)) return;
    if (running() == 1) {
      const std::optional<SequenceId> pin = cache_.pins().give_way_to((*stuck)->tenant());
      check(pin.has_value(), "the pool holds any one sequence");
      (*stuck)->displaced_pins.push_back(*pin);
      continue;
    }
    // If it is only sparing others' pages, its own tenant gives way.
    const bool pool_is_spent =
        cache_.allocator().available_blocks(cached, Evict::anything) < cache_.blocks_for_least_chunk(cached);
    const TenantId tenant = (*stuck)->tenant();
    preempt(*weakest([&](const Sequence& other) { return pool_is_spent || other.tenant() == tenant; }));
  }
}

bool Scheduler::make_room_ahead() {
  // Asking first keeps a sequence from taking over a checkpoint for want of blocks that are about to come free.
  const auto has_room = [&](Sequence* sequence) {
    if (!sequence->is_ready()) return true;
    const std::size_t needed = cache_.blocks_for_least_chunk(sequence->cached);
    const Evict evict = waiting_.eviction_right(*sequence);
    return needed == 0 ||
           (needed <= cache_.allocator().available_blocks(sequence->cached, evict) && grow_by_least_chunk(*sequence));
  };
  const auto has_state = [&](Sequence* sequence) {
    return !sequence->is_ready() || !sequence->cached.is_in_flight() ||
           cache_.states().reserve_second(sequence->cached);
  };
  return std::ranges::all_of(running_, has_room) && std::ranges::all_of(running_, has_state);
}

/// A prompt's rows are never wasted, so drafts do not compete with them.
int Scheduler::rows_for_drafts() const {
  return prompts_.empty() ? std::min(limits_.outputs, limits_.rows()) - static_cast<int>(streams_.size()) : 0;
}

void Scheduler::add_streams(Plan& plan) {
  const std::span<const int> counts = draft_sizer_.choose(streams_, oldest() == nullptr ? rows_for_drafts() : 0);
  for (std::size_t stream = 0; stream < streams_.size(); ++stream) {
    Sequence& sequence = *streams_[stream];
    const int drafts = std::min(counts[stream], sequence.short_end - sequence.scheduled() - 1);
    add_entry(plan, sequence, 1 + cache_.grow_for_draft(sequence.cached, drafts));
  }
}

void Scheduler::add_prompts(Plan& plan) {
  if (prompts_.empty()) return;
  std::ranges::sort(prompts_, {}, [&](const Sequence* sequence) {
    return std::tuple(waiting_.served(*sequence), sequence->tenant(), sequence->turn());
  });
  const bool beside_streams =
      std::ranges::any_of(running_, [](const Sequence* s) { return s->decoding() && !s->stalled_; });
  StepSizer::Budget budget = sizer_.budget(beside_streams, limits_.prompt_tokens, static_cast<int>(prompts_.size()));
  for (Sequence* sequence : prompts_) {
    if (budget.spent()) break;
    if (computed_elsewhere(*sequence)) continue;
    // One that waits for the encoder gives its turn to the holder, which may be too far down the line to get its own.
    Sequence* blocker = encoder_.blocker_of(*sequence);
    if (blocker == nullptr || !computed_elsewhere(*blocker)) {
      add_prompt(plan, blocker == nullptr ? *sequence : *blocker, budget);
    }
  }
}

void Scheduler::add_prompt(Plan& plan, Sequence& sequence, StepSizer::Budget& budget) {
  if (std::ranges::count(plan.sequences, &sequence) > 0) return;
  if (const std::optional<double> patches = encoder_.add_piece(plan, sequence, budget))
    count_served(sequence, *patches);
  const int outputs_left = limits_.outputs - static_cast<int>(plan.batch.output_rows.size());
  const TokenIndex first_output = std::max(sequence.logits_from, sequence.scheduled());
  const TokenRange wanted{sequence.scheduled(),
                          std::min(TransferScheduler::next_stop(sequence), first_output + outputs_left)};
  if (wanted.empty() || budget.spent()) return;

  // Only the step's first prompt may exceed the budget, to finish a tile whose tokens see one another.
  const int least = plan.has_prompts ? 0 : cache_.least_chunk(sequence.cached);
  const int fitting = std::max(cut_at_tile(sequence, sizer_.fit(budget, wanted)), least);
  if (fitting == 0) return;

  const std::ptrdiff_t leases = std::ssize(plan.leases);
  const int ready = encoder_.secure_features(plan, sequence, fitting);
  const int count = ready == 0 ? 0 : cut_at_tile(sequence, grow(sequence, ready));
  if (count == 0) {
    plan.leases.erase(plan.leases.begin() + leases, plan.leases.end());
    return;
  }
  add_entry(plan, sequence, count, std::max(count - wanted.size(), 0));
  encoder_.add_features(plan, sequence);
  plan.has_prompts = true;
  sizer_.spend(budget, plan.batch.entries.back().tokens);
  count_served(sequence, count);
}

int Scheduler::cut_at_tile(const Sequence& sequence, int count) const {
  const TokenIndex end = sequence.scheduled() + count;
  if (count == 0 || cache_.horizon(sequence.cached, end - 1) == end) return count;
  if (cache_.layout().has_whole_texts) return 0;
  return std::max(sequence.cached.tiles_in({end - 1, end}).front().tokens.begin - sequence.scheduled(), 0);
}

void Scheduler::count_served(const Sequence& sequence, double tokens) {
  waiting_.count_served(sequence, static_cast<int>(std::ceil(tokens)));
  fair_time_ += tokens / static_cast<double>(prompts_.size() + waiting_.size());
}

bool Scheduler::computed_elsewhere(const Sequence& sequence) const {
  const TokenIndex next = sequence.scheduled();
  if (!cache_.reuses() || next >= sequence.logits_from) return false;
  const auto serves = [&](const Sequence* other, TokenRange tokens) {
    if (other == nullptr || other == &sequence || tokens.end <= next) return false;
    const bool is_recurrent = cache_.layout().state_blocks > 0;
    if (!is_recurrent && tokens.begin > next) return false;
    const TokenIndex gain = is_recurrent ? other->cached.next_checkpoint(std::max(tokens.begin, next)) : next + 1;
    return gain <=
               std::min({sequence.logits_from, other->end(), cache_.shareable_end(sequence.cached, other->cached)}) &&
           std::ranges::equal(sequence.cached.tokens_before(gain), other->cached.tokens_before(gain));
  };
  for (std::size_t step = 0; step <= steps_in_flight_; ++step) {
    const Plan& plan = ring_[(oldest_ + step) % ring_.size()];
    for (std::size_t entry = 0; entry < plan.sequences.size(); ++entry) {
      if (serves(plan.sequences[entry], plan.batch.entries[entry].tokens)) return true;
    }
    const Sequence* encoding = plan.encoding;
    if (encoding != nullptr && serves(encoding, {encoding->computed(), encoding->computed() + 1})) return true;
  }
  return false;
}

void Scheduler::add_entry(Plan& plan, Sequence& sequence, int count, int lookahead) {
  Batch& batch = plan.batch;
  const bool awaits_token = sequence.awaits_token();
  const auto token_at = [&](TokenIndex index) {
    if (awaits_token) return kLastSampled;
    if (index >= sequence.end()) return sequence.draft.tokens[index - sequence.end()];
    const TokenId token = sequence.cached.tokens[index.value()];
    return is_tile_name(token) ? vision_.embedded_token() : token;
  };
  cache_.describe(sequence.cached, count, waiting_.eviction_right(sequence), batch);
  BatchEntry& entry = batch.entries.back();
  entry.lookahead = lookahead;
  entry.adapter = sequence.adapter;
  entry.second_text = sequence.second_text;
  const TokenRange tokens = entry.tokens;
  const TokenIndex outputs_end = std::min(tokens.end - lookahead, sequence.logits_end);
  check(tokens.end <= sequence.short_end, "no row of a short scope lies beyond its end");
  for (TokenIndex index = tokens.begin; index < tokens.end; index = index + 1) {
    if (sequence.cached.scope.is_long) plan.long_rows.push_back(batch.rows());
    if (index >= sequence.logits_from && index < outputs_end) batch.output_rows.push_back(batch.rows());
    batch.tokens.push_back(token_at(index));
    batch.positions.push_back(sequence.place_of(index, vision_));
  }
  plan.sequences.push_back(&sequence);
  sequence.drafted_ = awaits_token ? 0 : TokenRange{sequence.end(), tokens.end}.size();
  plan.drafted += sequence.drafted_;
}

void Scheduler::preempt(Sequence& sequence) {
  ++preemptions_;
  put_back(sequence);
}

void Scheduler::put_back(Sequence& sequence) {
  stop_running(sequence);
  sequence.state_ = Sequence::State::parked;
  if (!sequence.stalled_) enqueue(sequence);
}

void Scheduler::stop_running(Sequence& sequence) {
  for (Plan& plan : ring_) {
    std::ranges::replace(plan.sequences, &sequence, nullptr);
    if (plan.encoding == &sequence) plan.encoding = nullptr;
  }
  std::erase(running_, &sequence);
  free_slots_.push_back(sequence.slot());
  waiting_.count_running(sequence, -1);
  transfers_.stop(sequence);
  cache_.release(sequence.cached);
}

void Scheduler::enqueue(Sequence& sequence) {
  sequence.state_ = Sequence::State::waiting;
  waiting_.add(sequence);
}

}  // namespace quire
