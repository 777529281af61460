#include "backend/expert_cache.h"

#include <algorithm>

#include "base/error.h"

namespace quire {
namespace {

/// The score of one use, in a fixed point.
constexpr std::int64_t kUseScore = 256;

/// A miss costs one read, however many tokens share it. So a chunk of a prompt counts for little more than a token.
constexpr int kMostUsesPerStep = 2;

/// The mean score, in uses. A larger one ranks the experts better, and follows a change of topic more slowly.
constexpr std::int64_t kRememberedUses = 8;

/// For two experts that are equally popular, the variance of the lead is half the sum of their uses. A move can cost as
/// much as several misses, so it takes a lead of two standard deviations.
bool is_clearly_more_used(std::int64_t score, std::int64_t other) {
  const std::int64_t lead = score - other;
  return lead > 0 && lead * lead > 2 * kUseScore * (score + other);
}

}  // namespace

void ExpertCache::Tournament::set(int expert, std::optional<std::int64_t> key) {
  std::size_t node = nodes_.size() / 2 + expert;
  for (Entry entry = key ? Entry(*key, expert) : kNobody; node > 0 && nodes_[node] != entry; node /= 2) {
    nodes_[node] = entry;
    entry = std::min(entry, nodes_[node ^ 1]);
  }
}

std::optional<int> ExpertCache::Tournament::winner() const {
  return nodes_.empty() || nodes_[1] == kNobody ? std::nullopt : std::optional(nodes_[1].second);
}

ExpertCache::ExpertCache(int experts, int slots)
    : slots_(slots), experts_(experts), victims_(experts), candidates_(experts) {
  for (int slot = slots; slot-- > 0;) free_slots_.push_back(slot);
  for (int expert = 0; expert < experts; ++expert) rank(expert);
}

std::optional<int> ExpertCache::slot_of(int expert) const {
  return is_moving(expert) ? std::nullopt : experts_[expert].slot;
}

bool ExpertCache::is_moving(int expert) const {
  return experts_[expert].is_moving;
}

void ExpertCache::use(int expert, int tokens) {
  experts_[expert].score += kUseScore * std::min(tokens, kMostUsesPerStep);
  if (!std::exchange(experts_[expert].is_held, true)) held_.push_back(expert);
  rank(expert);

  // Each use ages one expert, in turn. Rounding leaves any that has been used ahead of all that never were.
  experts_[next_to_age_].score -= experts_[next_to_age_].score / kRememberedUses;
  rank(next_to_age_);
  next_to_age_ = (next_to_age_ + 1) % experts();
}

void ExpertCache::release() {
  for (const int expert : held_) {
    experts_[expert].is_held = false;
    rank(expert);
  }
  held_.clear();
}

std::optional<ExpertCache::Move> ExpertCache::begin_move(int expert) {
  Expert& mover = experts_[expert];
  check(!mover.slot, "an expert has one slot");
  std::optional<int> evicted;
  if (free_slots_.empty()) {
    evicted = victims_.winner();
    if (!evicted || !is_clearly_more_used(mover.score, experts_[*evicted].score)) return std::nullopt;
    mover.slot = std::exchange(experts_[*evicted].slot, std::nullopt);
    rank(*evicted);
  } else {
    mover.slot = free_slots_.back();
    free_slots_.pop_back();
  }
  mover.is_moving = true;
  rank(expert);
  return Move{expert, *mover.slot, evicted};
}

std::optional<ExpertCache::Move> ExpertCache::begin_best_move() {
  const std::optional<int> best = candidates_.winner();
  return best ? begin_move(*best) : std::nullopt;
}

void ExpertCache::finish(const Move& move) {
  Expert& mover = experts_[move.expert];
  check(mover.is_moving && mover.slot == move.slot, "a move ends once");
  mover.is_moving = false;
  rank(move.expert);
}

void ExpertCache::cancel(const Move& move) {
  finish(move);
  experts_[move.expert].slot.reset();
  free_slots_.push_back(move.slot);
  rank(move.expert);
}

void ExpertCache::rank(int expert) {
  const Expert& ranked = experts_[expert];
  victims_.set(expert,
               ranked.slot && !ranked.is_moving && !ranked.is_held ? std::optional(ranked.score) : std::nullopt);
  candidates_.set(expert, ranked.slot ? std::nullopt : std::optional(-ranked.score));
}

}  // namespace quire
