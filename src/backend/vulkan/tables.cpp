#include "backend/vulkan/tables.h"

#include <algorithm>
#include <span>
#include <utility>

#include "backend/vulkan/pipelines.h"
#include "base/error.h"

namespace quire::vulkan {
namespace {

/// As states.glsl has them.
constexpr int kRunWords = 4;
constexpr int kEntryWords = 2;

/// The segments that any of some consecutive rows sees, pinned and then recent. Segments lie at fixed indices, or for a
/// row whose keys are `chosen`, at fixed places of its list. `find_task` in attend.comp numbers them.
int count_segments(std::span<const Tables::Sight> rows, int chosen) {
  int count = 0;
  for (const auto kind : {&Tables::Sight::pinned, &Tables::Sight::recent}) {
    TokenRange any{TokenIndex(kUnlimited), TokenIndex(0)};
    for (const Tables::Sight& row : rows) {
      const TokenRange seen = row.*kind;
      if (!seen.empty()) any = {std::min(any.begin, seen.begin), std::max(any.end, seen.end)};
    }
    if (any.empty()) continue;
    if (chosen > 0) any = {TokenIndex(0), TokenIndex(chosen)};
    count += divide_up(any.end.value(), kSegmentKeys) - any.begin.value() / kSegmentKeys;
  }
  return count;
}

}  // namespace

Tables::Tables(const Workload& workload, const WorkspacePlan& plan)
    : sights(patch_group(workload.layout, true) + 1),
      attentions(plan.shapes.size()),
      workload_(workload),
      shapes_(plan.shapes),
      partial_floats_(plan.scratch_bytes[static_cast<int>(Scratch::partials)] / sizeof(float)),
      page_tables_(workload_.capacity.page_tables(workload_.layout)),
      rotation_floats_(workload_.capacity.most_rotation_floats(workload_.program)),
      group_sights_(sights.size()) {
  const int rows = workload_.capacity.rows;
  if (const std::optional<EncoderProgram>& encoder = workload_.program.encoder) {
    most_patches_ = encoder->piece_tokens * encoder->token_patches;
  }
  rotations.reserve(rotation_floats_.size());
  words_.reserve(static_cast<std::size_t>(rows) * kRunWords);
  trails_.reserve(std::max(rows, most_patches_));
  for (std::size_t group = 0; group < sights.size(); ++group) group_sights_[group].reserve(most_rows(group));
  for (std::size_t shape = 0; shape < attentions.size(); ++shape) {
    attentions[shape].waves.reserve(most_rows(shapes_[shape].group));
  }
}

int Tables::most_rows(std::size_t group) const {
  return group < workload_.layout.groups.size() ? workload_.capacity.rows : most_patches_;
}

int Tables::pixel_floats() const {
  const Program& program = workload_.program;
  return program.encoder ? padded_width(program.buffers[program.encoder->pixels.value()].width) : 0;
}

std::size_t Tables::most_bytes() const {
  const std::size_t rows = workload_.capacity.rows;
  const std::size_t patches = most_patches_;
  std::size_t bytes = Submission::room_for<TableEdit>(page_tables_.most_edits) + Submission::room_for<TokenId>(rows) +
                      Submission::room_for<int>(rows) + Submission::room_for<int>(workload_.capacity.outputs) +
                      Submission::room_for<int>(rows * kRunWords) + Submission::room_for<int>(rows * kEntryWords) +
                      Submission::room_for<RowBlend>(patches) + Submission::room_for<float>(patches * pixel_floats());
  for (const std::size_t floats : rotation_floats_) bytes += Submission::room_for<float>(floats);
  for (std::size_t group = 0; group < sights.size(); ++group) bytes += Submission::room_for<Sight>(most_rows(group));
  for (const AttentionShape& shape : shapes_) bytes += Submission::room_for<Trail>(most_rows(shape.group));
  return bytes;
}

void Tables::fill(const Step& step, Submission& submission) {
  const Batch& batch = step.batch;
  rotations.clear();
  for (const std::vector<float>& table : step.rotations) rotations.push_back(submission.add(table));
  submission.upload(Traffic::rotary_upload);

  output_rows = submission.add(batch.output_rows);
  blends = submission.add(step.blends);
  const bool has_pixels = batch.piece && batch.piece->stage == 0;
  const int patches = has_pixels ? batch.piece->count * workload_.program.encoder->token_patches : 0;
  pixels = submission.add(std::span(step.pixels, static_cast<std::size_t>(patches) * pixel_floats()));
  add_tokens(batch, submission);
  add_adapters(batch, submission);
  add_sights(step, submission);
  if (!batch.runs.empty()) add_runs(batch, submission);
  for (std::size_t shape = 0; shape < attentions.size(); ++shape) {
    cut_attention(shapes_[shape], attentions[shape].waves);
    attentions[shape].trails = submission.add(trails_);
  }
}

void Tables::add_tokens(const Batch& batch, Submission& submission) {
  words_.assign(batch.tokens.begin(), batch.tokens.end());
  for (const BatchEntry& entry : batch.entries) {
    if (!entry.tokens.empty() && words_[entry.first_row] == kLastSampled) words_[entry.first_row] = ~entry.slot.value();
  }
  tokens = submission.add(words_);
}

void Tables::add_adapters(const Batch& batch, Submission& submission) {
  adapters = 0;
  if (std::ranges::count(batch.entries, kNoAdapter, &BatchEntry::adapter) == std::ssize(batch.entries)) return;
  words_.clear();
  for (const BatchEntry& entry : batch.entries) words_.insert(words_.end(), entry.tokens.size(), entry.adapter);
  adapters = submission.add(words_);
}

void Tables::add_sights(const Step& step, Submission& submission) {
  const Batch& batch = step.batch;
  for (std::vector<Sight>& rows : group_sights_) rows.clear();
  for (int group = 0; group < std::ssize(workload_.layout.groups); ++group) {
    const KvGroup& kind = workload_.layout.groups[group];
    std::vector<Sight>& rows = group_sights_[group];
    for (const BatchEntry& entry : batch.entries) {
      const int table = page_tables_.word_of(entry.slot, group, 0);
      const AttentionSpan span = kind.attention_span.with_keep(entry.keep);
      for (TokenIndex index = entry.tokens.begin; index < entry.tokens.end; index = index + 1) {
        const TokenRange pinned = span.pinned(index);
        TokenRange recent = span.recent(index);
        if (kind.bidirectional) recent.end = batch.horizons[rows.size()];
        rows.push_back({table, index, recent, pinned.empty() ? TokenRange() : pinned});
      }
    }
  }
  if (batch.piece) list_patch_sights(*batch.piece, step.windows);
  for (std::size_t group = 0; group < sights.size(); ++group) sights[group] = submission.add(group_sights_[group]);
}

void Tables::list_patch_sights(const EncoderPiece& piece, std::span<const TokenRange> windows) {
  const int each = workload_.program.encoder->token_patches;
  const TokenRange all{TokenIndex(0), TokenIndex(piece.tile.cells() * each)};
  for (int patch = 0; patch < piece.count * each; ++patch) {
    const TokenIndex index(piece.first * each + patch);
    group_sights_[patch_group(workload_.layout, false)].push_back({.index = index, .recent = all});
    if (windows.empty()) continue;
    group_sights_[patch_group(workload_.layout, true)].push_back({.index = index, .recent = windows[patch]});
  }
}

int Tables::most_keys(int group) const {
  int most = 0;
  for (const Sight& row : group_sights_[group]) most = std::max(most, row.keys());
  return most;
}

void Tables::add_runs(const Batch& batch, Submission& submission) {
  words_.clear();
  for (const StateRun& run : batch.runs) {
    words_.insert(words_.end(), {run.first_row, run.rows, run.from ? run.from->value() : -1, run.to.value()});
  }
  runs = submission.add(words_);
  words_.clear();
  for (const BatchEntry& entry : batch.entries)
    words_.insert(words_.end(), {entry.first_run, entry.first_run + entry.runs});
  entry_runs = submission.add(words_);
}

void Tables::cut_attention(const AttentionShape& shape, std::vector<Wave>& waves) {
  const std::span<const Sight> all = group_sights_[shape.group];
  const int room = static_cast<int>(partial_floats_ / shape.partial_floats);
  const auto chosen_of = [&](const Sight& row) { return row.keys() > shape.chosen ? shape.chosen : 0; };
  waves.clear();
  trails_.clear();
  for (int first = 0, rows = 0, used = 0; first < std::ssize(all); first += rows) {
    // Rows of one sequence have the same pages. One with chosen keys shares them with no other.
    const int chosen = chosen_of(all[first]);
    for (rows = 1; rows < kTaskRows && first + rows < std::ssize(all); ++rows) {
      const Sight& next = all[first + rows];
      if (next.table != all[first].table || chosen > 0 || chosen_of(next) > 0) break;
    }
    while (rows > 1 && rows * count_segments(all.subspan(first, rows), chosen) > room) rows /= 2;
    const int segments = count_segments(all.subspan(first, rows), chosen);
    check(rows * segments <= room, "there is room for the segments of any one row");

    if (waves.empty() || used + rows * segments > room || waves.back().tasks + segments > Grid::kLongestSide) {
      waves.push_back({.first_row = first});
      used = 0;
    }
    Wave& wave = waves.back();
    for (int row = 0; row < rows; ++row) trails_.push_back({wave.tasks, used + row, rows, segments});
    used += rows * segments;
    wave.tasks += segments;
    wave.rows += rows;
    wave.most_task_rows = std::max(wave.most_task_rows, rows);
    wave.most_segments = std::max(wave.most_segments, segments);
  }
}

}  // namespace quire::vulkan
