#include "scheduler/fake_device.h"

#include <algorithm>

namespace quire::testing {
namespace {

std::uint64_t mix(std::uint64_t state, std::uint64_t value) {
  state = (state ^ value) * 0x9E3779B97F4A7C15U;
  return state ^ state >> 29;
}

/// One key's part in a sum. It depends on where the key stands, and on whether it is seen as pinned.
std::uint64_t term(std::uint64_t cell, int index, bool pinned) {
  return cell * (4 * static_cast<std::uint64_t>(index) + (pinned ? 3 : 1));
}

}  // namespace

FakeDevice::FakeDevice(KvLayout layout, std::size_t blocks)
    : layout_(std::move(layout)), cells_(blocks * kCellsPerBlock) {}

void FakeDevice::poison(BlockId block) {
  std::fill_n(&cells_.at(block.value() * kCellsPerBlock), kCellsPerBlock, 0xDEADDEADDEADDEADU);
}

void FakeDevice::copy_blocks(const Batch& batch) {
  for (const auto& [from, to] : batch.copies) {
    std::copy_n(&cells_.at(from.value() * kCellsPerBlock), kCellsPerBlock, &cells_.at(to.value() * kCellsPerBlock));
  }
}

std::vector<std::uint64_t> FakeDevice::run(const Batch& batch, const BatchEntry& entry, std::uint64_t owner) {
  std::vector<std::uint64_t> states;
  for (int row = entry.first_row; row < entry.first_row + entry.tokens.size(); ++row) {
    states.push_back(mix(mix(owner, batch.tokens[row] + 1), batch.positions[row].value()));
  }
  for (const LayerPlace& layer : layout_.layers) {
    const auto cell = [&](TokenIndex index) -> std::uint64_t& {
      const BlockId block = batch.block(entry, layout_, layer, page_of(index));
      return cells_.at(block.value() * kCellsPerBlock + (layer.offset > 0 ? kPageTokens : 0) + slot_of(index).value());
    };
    const auto read = [&](TokenRange keys, bool pinned) {
      std::uint64_t sum = 0;
      for (TokenIndex key = keys.begin; key < keys.end; key = key + 1) sum += term(cell(key), key.value(), pinned);
      return sum;
    };
    const Reach& reach = layout_.groups[layer.group].reach;
    for (int row = 0; row < entry.tokens.size(); ++row) cell(entry.tokens.begin + row) = states[row];
    for (int row = 0; row < entry.tokens.size(); ++row) {
      const TokenIndex query = entry.tokens.begin + row;
      states[row] = mix(states[row], read(reach.pinned(query), true) + read(reach.recent(query), false));
    }
  }
  return states;
}

std::vector<std::uint64_t> FakeDevice::expected(std::span<const TokenId> tokens, std::uint64_t owner) const {
  const int length = static_cast<int>(tokens.size());
  std::vector<std::uint64_t> states(length);
  for (int index = 0; index < length; ++index) states[index] = mix(mix(owner, tokens[index] + 1), index);
  for (const LayerPlace& layer : layout_.layers) {
    const auto [window, bound] = layout_.groups[layer.group].reach;
    const std::vector<std::uint64_t> keys = states;
    for (int query = 0; query < length; ++query) {
      std::uint64_t sum = 0;
      for (int key = 0; key <= query; ++key) {
        const bool allowed = query - key < window && (key < bound.keep || query - key < bound.size - bound.keep);
        if (allowed) sum += term(keys[key], key, key < bound.keep && query >= bound.size);
      }
      states[query] = mix(states[query], sum);
    }
  }
  return states;
}

}  // namespace quire::testing
