#include "backend/vulkan/tables.h"

#include <algorithm>
#include <utility>

#include "backend/vulkan/pipelines.h"
#include "base/error.h"

namespace quire::vulkan {
namespace {

/// As attend.comp has it.
struct Task {
  int first_row = 0;
  int rows = 0;
  int start = 0;
  int is_pinned = 0;
  int is_chosen = 0;
  int first_partial = 0;
};

/// Calls `visit(start, is pinned)` for each segment that any of some consecutive rows sees, from left to right.
/// Segments lie at fixed indices, or for a row whose keys are `chosen`, at fixed places of its list.
template <typename Visit>
void for_each_segment(std::span<const Tables::Sight> rows, int chosen, const Visit& visit) {
  for (const bool is_pinned : {true, false}) {
    TokenRange any{TokenIndex(kUnlimited), TokenIndex(0)};
    for (const Tables::Sight& row : rows) {
      const TokenRange seen = is_pinned ? row.pinned : row.recent;
      if (!seen.empty()) any = {std::min(any.begin, seen.begin), std::max(any.end, seen.end)};
    }
    if (any.empty()) continue;
    if (chosen > 0) any = {TokenIndex(0), TokenIndex(chosen)};
    for (int start = any.begin.value() / kSegmentKeys * kSegmentKeys; start < any.end.value(); start += kSegmentKeys) {
      visit(start, is_pinned);
    }
  }
}

int count_segments(std::span<const Tables::Sight> rows, int chosen) {
  int count = 0;
  for_each_segment(rows, chosen, [&](int /*start*/, bool /*is_pinned*/) { ++count; });
  return count;
}

}  // namespace

std::size_t Tables::begin() {
  bytes_.resize(round_up<std::size_t>(bytes_.size(), 16));
  return bytes_.size();
}

void Tables::fill(const Setup& setup, const Step& step) {
  const Batch& batch = step.batch;
  bytes_.clear();
  tokens = add(batch.tokens);
  output_rows = add(batch.output_rows);
  blocks = begin();
  for (const BlockId block : batch.blocks) push(setup.pool.block(block).address);
  rotations.clear();
  for (const std::vector<float>& table : step.rotations) rotations.push_back(add(table));
  blends = add(step.blends);
  pixels = add(std::span(step.pixels, step.blends.size() * setup.pixel_floats));
  add_sights(setup, batch);
  add_runs(batch);
  add_moves(batch);
  attentions.resize(setup.shapes.size());
  for (std::size_t shape = 0; shape < attentions.size(); ++shape) {
    cut_attention(setup, setup.shapes[shape], attentions[shape]);
  }
}

void Tables::add_sights(const Setup& setup, const Batch& batch) {
  group_sights_.resize(setup.layout.groups.size() + 1);
  for (std::vector<Sight>& rows : group_sights_) rows.clear();
  for (std::size_t group = 0; group < setup.layout.groups.size(); ++group) {
    const AttentionSpan& attention_span = setup.layout.groups[group].attention_span;
    for (const BatchEntry& entry : batch.entries) {
      const PageTable& table = batch.tables[entry.first_table + group];
      for (TokenIndex index = entry.tokens.begin; index < entry.tokens.end; index = index + 1) {
        const TokenRange pinned = attention_span.pinned(index);
        group_sights_[group].push_back({static_cast<int>(table.first_block), table.span, index,
                                        attention_span.recent(index), pinned.empty() ? TokenRange() : pinned});
      }
    }
  }
  if (const std::optional<EncoderPiece>& piece = batch.piece) {
    const TokenRange all{TokenIndex(0), TokenIndex(piece->tile.tokens.size() * setup.token_patches)};
    for (int patch = 0; patch < piece->count * setup.token_patches; ++patch) {
      group_sights_.back().push_back({.index = TokenIndex(piece->first * setup.token_patches + patch), .recent = all});
    }
  }
  sights.clear();
  for (const std::vector<Sight>& rows : group_sights_) sights.push_back(add(rows));
}

int Tables::most_keys(int group) const {
  int most = 0;
  for (const Sight& row : group_sights_[group]) most = std::max(most, row.keys());
  return most;
}

void Tables::add_runs(const Batch& batch) {
  runs = begin();
  for (const StateRun& run : batch.runs) {
    push(std::array{run.first_row, run.rows, run.from ? static_cast<int>(*run.from) : -1, static_cast<int>(run.to)});
  }
  entry_runs = begin();
  for (const BatchEntry& entry : batch.entries) push(std::array{entry.first_run, entry.first_run + entry.runs});
}

void Tables::add_moves(const Batch& batch) {
  features = {begin()};
  for (const FeatureRun& run : batch.features) {
    const int page = run.page ? static_cast<int>(*run.page) : -1;
    for (int row = 0; row < run.rows; ++row) push(Move{run.first_row + row, run.first + row, page});
    features.count += run.rows;
  }
  saves = {begin()};
  for (const FeatureSave& save : batch.saves) {
    for (int slot = 0; slot < save.count; ++slot) push(Move{save.first + slot, slot, static_cast<int>(save.page)});
    saves.count += save.count;
  }
}

void Tables::cut_attention(const Setup& setup, const AttentionShape& shape, Attention& attention) {
  const std::span<const Sight> all = group_sights_[shape.group];
  const int room = static_cast<int>(setup.partial_floats / shape.partial_floats);
  const auto chosen_of = [&](const Sight& row) { return row.keys() > shape.chosen ? shape.chosen : 0; };
  attention.waves.clear();
  trails_.clear();
  for (int first = 0, rows = 0, used = 0; first < std::ssize(all); first += rows) {
    // Rows of one sequence have the same pages. One with chosen keys shares them with no other.
    const int chosen = chosen_of(all[first]);
    for (rows = 1; rows < kTaskRows && first + rows < std::ssize(all); ++rows) {
      const Sight& next = all[first + rows];
      if (next.first_block != all[first].first_block || chosen > 0 || chosen_of(next) > 0) break;
    }
    while (rows > 1 && rows * count_segments(all.subspan(first, rows), chosen) > room) rows /= 2;
    const int segments = count_segments(all.subspan(first, rows), chosen);
    check(rows * segments <= room, "there is room for the segments of any one row");

    if (attention.waves.empty() || used + rows * segments > room ||
        attention.waves.back().task_count + segments > Grid::kLongestSide) {
      attention.waves.push_back({.tasks = begin(), .first_row = first});
      used = 0;
    }
    Wave& wave = attention.waves.back();
    wave.task_count += segments;
    wave.rows += rows;
    wave.most_task_rows = std::max(wave.most_task_rows, rows);
    for (int row = 0; row < rows; ++row) trails_.push_back({used + row, rows, segments});
    for_each_segment(all.subspan(first, rows), chosen, [&](int start, bool is_pinned) {
      push(Task{first, rows, start, static_cast<int>(is_pinned), chosen, std::exchange(used, used + rows)});
    });
  }
  attention.trails = add(trails_);
}

}  // namespace quire::vulkan
