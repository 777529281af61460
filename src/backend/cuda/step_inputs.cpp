#include "backend/cuda/step_inputs.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace quire::cuda {
namespace {

// Floats are aligned as any buffer's rows are.
constexpr std::size_t kArrayAlignment = 16;
constexpr std::size_t kRowAlignment = 128;

/// For the padding between arrays.
constexpr std::size_t kPaddingBytes = 1024;

int list_or_none(std::optional<BlockList> list) {
  return list ? list->value() : kNoList;
}

std::size_t patch_floats(const Program& program) {
  return padded_width(program.buffers[program.encoder->pixels.value()].width);
}

}  // namespace

std::size_t StepInputs::device_bytes(const Program& program, const Capacity& capacity, const PageTableLayout& tables) {
  const std::size_t rows = capacity.rows;
  std::size_t bytes =
      kPaddingBytes + sizeof(int) * capacity.outputs + sizeof(IndexPair) * (tables.most_edits + capacity.pool_blocks) +
      rows * (sizeof(RowInfo) + sizeof(EntryInfo) + sizeof(RunInfo) + sizeof(int) + sizeof(FeatureRunInfo));
  for (const std::size_t floats : capacity.most_rotation_floats(program))
    bytes += sizeof(float) * floats + kRowAlignment;
  if (!program.encoder) return bytes;
  const std::size_t patches = static_cast<std::size_t>(program.encoder->piece_tokens) * program.encoder->token_patches;
  return bytes + sizeof(FeatureSaveInfo) * capacity.tile_tokens +
         patches * (sizeof(RowInfo) + sizeof(IndexPair) + sizeof(BlendInfo) + sizeof(float) * patch_floats(program));
}

StepInputs::StepInputs(Device& device, const Program& program, const Capacity& capacity, const PageTableLayout& tables)
    : device_(device), most_bytes_(device_bytes(program, capacity, tables)) {
  arrays_.rotations.reserve(capacity.most_rotation_floats(program).size());
  if (!program.encoder) return;
  token_patches_ = program.encoder->token_patches;
  pixel_floats_ = patch_floats(program);
}

void StepInputs::allocate(const int* last_tokens) {
  last_tokens_ = last_tokens;
  on_device_ = device_.allocate(most_bytes_);
  for (Memory& memory : pinned_) memory = device_.allocate_pinned(most_bytes_);
}

std::size_t StepInputs::take(std::size_t bytes, std::size_t alignment) {
  const std::size_t offset = round_up(used_, alignment);
  used_ = offset + bytes;
  check(used_ <= most_bytes_, "a step is within the capacity that its backend was prepared for");
  return offset;
}

template <typename Element, typename Make>
DeviceArray<Element> StepInputs::add(std::size_t count, const Make& make) {
  if (count == 0) return {};
  const std::size_t offset = take(sizeof(Element) * count, kArrayAlignment);
  auto* elements = reinterpret_cast<Element*>(host_ + offset);
  for (int index = 0; std::cmp_less(index, count); ++index) elements[index] = make(index);
  return {reinterpret_cast<const Element*>(on_device_.data() + offset), static_cast<int>(count)};
}

float* StepInputs::add_floats(std::span<const float> floats) {
  if (floats.empty()) return nullptr;
  const std::size_t offset = take(floats.size_bytes(), kRowAlignment);
  std::ranges::copy(floats, reinterpret_cast<float*>(host_ + offset));
  return reinterpret_cast<float*>(on_device_.data() + offset);
}

const StepArrays& StepInputs::send(const Step& step, int place) {
  const Batch& batch = step.batch;
  host_ = pinned_[place].data();
  used_ = 0;

  // What a graph reads comes first, so that nothing else moves it.
  arrays_.batch = add_batch(batch);
  arrays_.rotations.clear();
  std::size_t rotary_bytes = 0;
  for (const std::vector<float>& table : step.rotations) {
    arrays_.rotations.push_back(add_floats(table));
    rotary_bytes += sizeof(float) * table.size();
  }
  arrays_.edits = add<IndexPair>(batch.edits.size(), [&](int at) { return std::bit_cast<IndexPair>(batch.edits[at]); });
  arrays_.copies =
      add<IndexPair>(batch.copies.size(), [&](int at) { return std::bit_cast<IndexPair>(batch.copies[at]); });
  add_images(step);

  device_.upload(on_device_.data(), host_, used_, device_.steps(), Traffic::other);
  device_.count(Traffic::rotary_upload, rotary_bytes);
  device_.count(Traffic::step_upload, used_ - rotary_bytes);
  return arrays_;
}

BatchArrays StepInputs::add_batch(const Batch& batch) {
  BatchArrays arrays{.last_tokens = last_tokens_};
  int number = 0;
  arrays.rows = add<RowInfo>(batch.tokens.size(), [&](int row) {
    while (row >= batch.entries[number].first_row + batch.entries[number].tokens.size()) ++number;
    const BatchEntry& entry = batch.entries[number];
    return RowInfo{batch.tokens[row], entry.slot.value(), entry.tokens.begin.value() + row - entry.first_row, number};
  });
  arrays.entries = add<EntryInfo>(batch.entries.size(), [&](int at) {
    const BatchEntry& entry = batch.entries[at];
    return EntryInfo{entry.slot.value(), entry.first_row, entry.tokens.size(), entry.tokens.begin.value(),
                     entry.first_run,    entry.runs,      entry.adapter,       entry.keep};
  });
  arrays.output_rows = add<int>(batch.output_rows.size(), [&](int at) { return batch.output_rows[at]; });
  arrays.runs = add<RunInfo>(batch.runs.size(), [&](int at) {
    const StateRun& run = batch.runs[at];
    return RunInfo{run.first_row, run.rows, list_or_none(run.from), run.to.value()};
  });
  arrays.horizons = add<int>(batch.horizons.size(), [&](int row) { return batch.horizons[row].value(); });
  for (const BatchEntry& entry : batch.entries) {
    arrays.most_entry_rows = std::max(arrays.most_entry_rows, entry.tokens.size());
  }
  return arrays;
}

void StepInputs::add_images(const Step& step) {
  const Batch& batch = step.batch;
  arrays_.features = add<FeatureRunInfo>(batch.features.size(), [&](int at) {
    const FeatureRun& run = batch.features[at];
    return FeatureRunInfo{run.first_row, run.rows, run.first, list_or_none(run.page)};
  });
  arrays_.saves = add<FeatureSaveInfo>(batch.saves.size(), [&](int at) {
    const FeatureSave& save = batch.saves[at];
    return FeatureSaveInfo{save.first, save.count, save.page.value()};
  });
  arrays_.blends =
      add<BlendInfo>(step.blends.size(), [&](int at) { return std::bit_cast<BlendInfo>(step.blends[at]); });
  arrays_.windows =
      add<IndexPair>(step.windows.size(), [&](int at) { return std::bit_cast<IndexPair>(step.windows[at]); });
  arrays_.pixels = nullptr;
  arrays_.patches = {};
  arrays_.tile_patches = 0;
  if (!batch.piece) return;
  const int first = batch.piece->first * token_patches_;
  const int count = batch.piece->count * token_patches_;
  if (batch.piece->stage == 0) arrays_.pixels = add_floats({step.pixels, count * pixel_floats_});
  arrays_.tile_patches = batch.piece->tile.cells() * token_patches_;
  arrays_.patches = {.rows = add<RowInfo>(count, [&](int patch) { return RowInfo{.index = first + patch}; }),
                     .entries = add<EntryInfo>(1, [&](int) { return EntryInfo{.rows = count, .first_index = first}; }),
                     .most_entry_rows = count};
}

}  // namespace quire::cuda
