// The part of Scheduler that serves pictures: who has the encoder, and where each row's features come from.

#include <algorithm>

#include "base/error.h"
#include "scheduler/scheduler.h"

namespace quire {
namespace {

const ViewSpan* view_at(const Sequence& sequence, TokenIndex index) {
  const std::span<const ViewSpan> views = sequence.views_in({index, index + 1});
  return views.empty() ? nullptr : &views.front();
}

}  // namespace

void Scheduler::place_views(Sequence& sequence) {
  check(sequence.views.empty() || !vision_.stages.empty(), "only a model with an encoder is given views");
  cache_.name_views(sequence);
  sequence.shifts_.assign(1, 0);
  for (const ViewSpan& view : sequence.views) {
    const int positions = vision_.grid_positions ? std::max(view.grid.width, view.grid.height) : view.tokens.size();
    sequence.shifts_.push_back(sequence.shifts_.back() + positions - view.tokens.size());
  }
}

Place Scheduler::place_of(const Sequence& sequence, TokenIndex index) const {
  const auto view = std::ranges::upper_bound(sequence.views, index, {}, [](auto& span) { return span.tokens.end; });
  const int shift = sequence.shifts_[view - sequence.views.begin()];
  if (!vision_.grid_positions || view == sequence.views.end() || index < view->tokens.begin) {
    const Position position(index.value() + shift);
    return {position, position, position};
  }
  const Position start(view->tokens.begin.value() + shift);
  const int cell = index - view->tokens.begin;
  return {start, start + cell / view->grid.width, start + cell % view->grid.width};
}

double Scheduler::work_from(const Sequence& sequence, TokenIndex start) const {
  double work = sequence.end() - start;
  for (const ViewSpan& view : sequence.views_in({start, sequence.end()})) {
    if (!cache_.has_features(sequence.key_of(view))) work += view.tokens.size() * vision_.merge * vision_.merge;
  }
  return work;
}

bool Scheduler::slot_holds(const Sequence& sequence, const ViewSpan& view) const {
  return slot_.holds(sequence.key_of(view), sequence.arrival_);
}

bool Scheduler::slot_is_in_flight(const Plan& besides) const {
  return std::ranges::any_of(ring_, [&](auto& plan) { return plan.in_flight && plan.uses_slot && &plan != &besides; });
}

Sequence* Scheduler::slot_holder() const {
  const EncoderSlot::Claim& claim = slot_.claim();
  const auto holder = std::ranges::find_if(running_, [&](const Sequence* sequence) {
    const ViewSpan* view = view_at(*sequence, sequence->computed());
    const bool is_away = sequence->stalled_ || sequence->fetch_ != Sequence::Fetch::none;
    if (view == nullptr || is_away || !slot_holds(*sequence, *view)) return false;
    // The one that claimed it keeps it even beside cached features, which its own growth may evict.
    return sequence->arrival_ == claim.sequence ||
           (sequence->arrival_ <= claim.last_arrival && !cache_.has_features(claim.key));
  });
  return holder == running_.end() ? nullptr : *holder;
}

Sequence* Scheduler::blocker_of(const Sequence& sequence) const {
  const ViewSpan* view = view_at(sequence, sequence.computed());
  if (view == nullptr || slot_holds(sequence, *view) || cache_.has_features(sequence.key_of(*view))) return nullptr;
  return slot_holder();
}

void Scheduler::use_slot(Plan& plan, const Sequence& sequence, const ViewSpan& view) {
  plan.uses_slot = true;
  if (slot_holder() != nullptr) return;
  slot_.take({sequence.key_of(view), sequence.arrival_, arrivals_, KvCache::is_listed(sequence)});
}

void Scheduler::add_piece(Plan& plan, Sequence& sequence, StepSizer::Budget& budget) {
  const ViewSpan* view = view_at(sequence, sequence.computed());
  if (view == nullptr || plan.uses_slot || slot_is_in_flight(plan)) return;
  if (cache_.has_features(sequence.key_of(*view))) return;
  if (slot_holds(sequence, *view) ? slot_.is_finished() : slot_holder() != nullptr) return;

  use_slot(plan, sequence, *view);
  EncoderPiece& piece = plan.batch.piece.emplace(slot_.rest(*view));
  piece.count = sizer_.fit(budget, piece);
  sizer_.spend(budget, piece);
  slot_.advance(piece);
  plan.encoding = &sequence;
  count_served(sequence, sizer_.share(piece) * view->tokens.size() * vision_.merge * vision_.merge);
  if (!slot_.is_finished() || !slot_.claim().is_shared) return;

  KvCache::SaveTerms terms{.cost = sizer_.relative_cost(*view)};
  for (const Sequence* other : running_) terms.promised_blocks += cache_.missing_blocks(*other);
  cache_.save_features(sequence, *view, terms, plan.batch, plan.leases);
}

void Scheduler::commit_piece(Plan& plan) {
  plan.encoding = nullptr;
  plan.batch.piece->view.picture.reset();
  if (!slot_.is_finished()) return;
  ++encoded_views_;
  cache_.commit_features(slot_.claim().key);
}

int Scheduler::secure_features(Plan& plan, const Sequence& sequence, int count) {
  const TokenIndex start = sequence.computed();
  for (const ViewSpan& view : sequence.views_in({start, start + count})) {
    if (cache_.lease_features(sequence.key_of(view), plan.leases)) continue;
    if (slot_holds(sequence, view) && slot_.is_finished() && !slot_is_in_flight(plan)) continue;
    return std::max(view.tokens.begin - start, 0);
  }
  return count;
}

void Scheduler::add_features(Plan& plan, const Sequence& sequence) {
  const BatchEntry& entry = plan.batch.entries.back();
  for (const ViewSpan& view : sequence.views_in(entry.tokens)) {
    const TokenRange tokens{std::max(view.tokens.begin, entry.tokens.begin),
                            std::min(view.tokens.end, entry.tokens.end)};
    const FeatureRun rows{entry.first_row + (tokens.begin - entry.tokens.begin), tokens.size(),
                          tokens.begin - view.tokens.begin};
    const bool is_own = slot_holds(sequence, view) && slot_.claim().sequence == sequence.arrival_;
    if (rows.first == 0 && !is_own) cache_.count_reuse(sequence, view, sizer_.relative_cost(view));
    if (cache_.has_features(sequence.key_of(view))) {
      cache_.describe_features(sequence.key_of(view), rows, plan.batch);
    } else {
      use_slot(plan, sequence, view);
      plan.batch.features.push_back(rows);
    }
  }
}

}  // namespace quire
