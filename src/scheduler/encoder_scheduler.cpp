#include "scheduler/encoder_scheduler.h"

#include <algorithm>

#include "spec/tile_windows.h"

namespace quire {
namespace {

/// The tile of a sequence's first token that is not computed, or null.
const TileSpan* next_tile(const Sequence& sequence) {
  const std::span<const TileSpan> tiles = sequence.cached.tiles_in({sequence.computed(), sequence.computed() + 1});
  return tiles.empty() ? nullptr : &tiles.front();
}

/// Calls `visit` for each run of an entry's rows whose features in `tile` follow one another. Gaps and the edges of
/// windows end a run.
template <typename Visit>
void for_each_feature_run(const BatchEntry& entry, const TileSpan& tile, int window, const Visit& visit) {
  const TileWindows order(tile.grid, window);
  const TokenIndex end = std::min(tile.tokens.end, entry.tokens.end);
  FeatureRun run;
  for (TokenIndex token = std::max(tile.tokens.begin, entry.tokens.begin); token < end; token = token + 1) {
    if (tile.is_gap(token)) continue;
    const int row = entry.first_row + (token - entry.tokens.begin);
    const int place = order.place_of(tile.cell_of(token));
    if (row != run.first_row + run.rows || place != run.first + run.rows) {
      if (run.rows > 0) visit(run);
      run = {row, 0, place};
    }
    ++run.rows;
  }
  if (run.rows > 0) visit(run);
}

}  // namespace

bool EncoderScheduler::is_cached(const Sequence& sequence, const TileSpan& tile) const {
  return cache_.features().has(key_of(sequence.cached, tile));
}

bool EncoderScheduler::is_in_workspace(const Sequence& sequence, const TileSpan& tile) const {
  return workspace_.key == key_of(sequence.cached, tile) &&
         (workspace_.is_shared || workspace_.claimant == sequence.arrival());
}

double EncoderScheduler::patches_from(const Sequence& sequence, TokenIndex start) const {
  double all = 0;
  for (const TileSpan& tile : sequence.cached.tiles_in({start, sequence.end()})) {
    if (!is_cached(sequence, tile)) all += patches(tile);
  }
  return all;
}

Sequence* EncoderScheduler::holder() const {
  const auto found = std::ranges::find_if(running_, [&](const Sequence* sequence) {
    const TileSpan* tile = next_tile(*sequence);
    if (tile == nullptr || sequence->is_blocked() || !is_in_workspace(*sequence, *tile)) return false;
    // The one that claimed it keeps it even beside cached features, which its own growth may evict.
    return sequence->arrival() == workspace_.claimant ||
           (sequence->arrival() <= workspace_.last_arrival && !is_cached(*sequence, *tile));
  });
  return found == running_.end() ? nullptr : *found;
}

Sequence* EncoderScheduler::blocker_of(const Sequence& sequence) const {
  const TileSpan* tile = next_tile(sequence);
  return tile == nullptr || is_in_workspace(sequence, *tile) || is_cached(sequence, *tile) ? nullptr : holder();
}

void EncoderScheduler::use_workspace(Plan& plan, const Sequence& sequence, const TileSpan& tile) {
  plan.uses_encoder = true;
  if (holder() != nullptr) return;
  if (!is_in_workspace(sequence, tile)) workspace_ = {.key = key_of(sequence.cached, tile)};
  workspace_.claimant = sequence.arrival();
  workspace_.last_arrival = last_arrival_;
  workspace_.is_shared = sequence.cached.is_listed();
}

std::optional<double> EncoderScheduler::add_piece(Plan& plan, Sequence& sequence, StepSizer::Budget& budget) {
  const TileSpan* tile = next_tile(sequence);
  if (tile == nullptr || plan.uses_encoder || is_cached(sequence, *tile)) return std::nullopt;
  if (is_in_workspace(sequence, *tile) ? is_finished() : holder() != nullptr) return std::nullopt;

  use_workspace(plan, sequence, *tile);
  EncoderPiece& piece = plan.batch.piece.emplace(
      EncoderPiece{*tile, workspace_.stage, workspace_.next_token, tile->cells() - workspace_.next_token});
  piece.count = sizer_.fit(budget, piece);
  sizer_.spend(budget, piece);
  workspace_.next_token = (piece.first + piece.count) % tile->cells();
  if (workspace_.next_token == 0) ++workspace_.stage;
  plan.encoding = &sequence;
  if (is_finished() && workspace_.is_shared) {
    FeatureCache::SaveTerms terms{.cost = sizer_.relative_cost(*tile)};
    for (const Sequence* other : running_) terms.promised_blocks += cache_.missing_blocks(other->cached);
    cache_.features().save(sequence.cached, *tile, terms, plan.batch);
  }
  return sizer_.share(piece) * patches(*tile);
}

int EncoderScheduler::secure_features(Plan& plan, const Sequence& sequence, int count) {
  const TokenIndex start = sequence.computed();
  for (const TileSpan& tile : sequence.cached.tiles_in({start, start + count})) {
    if (cache_.features().lease(key_of(sequence.cached, tile), plan.leases)) continue;
    if (is_in_workspace(sequence, tile) && is_finished()) continue;
    return std::max(tile.tokens.begin - start, 0);
  }
  return count;
}

void EncoderScheduler::add_features(Plan& plan, const Sequence& sequence) {
  const BatchEntry& entry = plan.batch.entries.back();
  for (const TileSpan& tile : sequence.cached.tiles_in(entry.tokens)) {
    const bool is_own = is_in_workspace(sequence, tile) && workspace_.claimant == sequence.arrival();
    if (entry.tokens.contains(tile.tokens.begin) && !is_own) {
      cache_.features().count_reuse(sequence.cached, tile, sizer_.relative_cost(tile));
    }
    const bool is_in_pool = is_cached(sequence, tile);
    if (!is_in_pool) use_workspace(plan, sequence, tile);
    for_each_feature_run(entry, tile, vision_.window, [&](const FeatureRun& run) {
      if (is_in_pool) {
        cache_.features().describe(key_of(sequence.cached, tile), run, plan.batch);
      } else {
        plan.batch.features.push_back(run);
      }
    });
  }
}

void EncoderScheduler::commit(Plan& plan) {
  if (!plan.batch.piece) return;
  plan.encoding = nullptr;
  plan.batch.piece->tile.image.reset();
  if (!is_finished()) return;
  ++encoded_tiles_;
  cache_.features().commit(workspace_.key);
}

void EncoderScheduler::discard(Plan& plan) {
  if (!plan.batch.piece) return;
  plan.batch.piece->tile.image.reset();
  cache_.features().discard(workspace_.key);
  workspace_ = {};
}

}  // namespace quire
