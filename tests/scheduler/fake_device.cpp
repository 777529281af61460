#include "scheduler/fake_device.h"

#include <algorithm>
#include <stdexcept>

namespace quire::testing {
namespace {

std::uint64_t embed(std::uint64_t owner, TokenId token, const Place& place) {
  std::uint64_t state = mix(owner, token + 1);
  for (const Position position : place) state = mix(state, position.value());
  return state;
}

/// One key's part in a sum. It depends on where the key stands, and on whether it is seen as pinned.
std::uint64_t term(std::uint64_t cell, int index, bool pinned) {
  return cell * (4 * static_cast<std::uint64_t>(index) + (pinned ? 3 : 1));
}

/// Feeds one row to a recurrent layer's pieces, and gives the layer's output.
std::uint64_t recur(std::span<std::uint64_t> pieces, std::uint64_t input) {
  for (std::uint64_t& piece : pieces) input = piece = mix(piece + 1, input);
  return input;
}

}  // namespace

FakeDevice::FakeDevice(KvLayout layout, std::size_t blocks, std::vector<RecurrentState> recurrent, Vision vision)
    : layout_(std::move(layout)),
      recurrent_(std::move(recurrent)),
      vision_(std::move(vision)),
      encoder_(static_cast<int>(vision_.stages.size())),
      cells_(blocks * kCellsPerBlock) {}

void FakeDevice::poison(BlockId block) {
  std::fill_n(&cells_.at(block.value() * kCellsPerBlock), kCellsPerBlock, kPoison);
}

std::vector<std::uint64_t> FakeDevice::read(std::span<const BlockId> blocks) const {
  std::vector<std::uint64_t> cells;
  for (const BlockId block : blocks) {
    std::copy_n(&cells_.at(block.value() * kCellsPerBlock), kCellsPerBlock, std::back_inserter(cells));
  }
  return cells;
}

void FakeDevice::write(std::span<const BlockId> blocks, std::span<const std::uint64_t> cells) {
  for (const BlockId block : blocks) {
    std::copy_n(cells.begin(), kCellsPerBlock, &cells_.at(block.value() * kCellsPerBlock));
    cells = cells.subspan(kCellsPerBlock);
  }
}

std::uint64_t& FakeDevice::feature_cell(const Batch& batch, std::size_t page, int slot) {
  if (slot >= kPageTokens) throw std::logic_error("features run past the end of a page");
  const BlockId block = batch.blocks.at(page + slot * vision_.feature_page_blocks(layout_.block_bytes) / kPageTokens);
  return cells_.at(block.value() * kCellsPerBlock + slot);
}

void FakeDevice::start(const Batch& batch, std::uint64_t owner) {
  for (const auto& [from, to] : batch.copies) {
    std::copy_n(&cells_.at(from.value() * kCellsPerBlock), kCellsPerBlock, &cells_.at(to.value() * kCellsPerBlock));
  }
  if (batch.piece) encoder_.run(*batch.piece, owner);
  for (const FeatureSave& save : batch.saves) {
    for (int slot = 0; slot < save.count; ++slot)
      feature_cell(batch, save.page, slot) = encoder_.feature(save.first + slot);
  }
}

std::vector<std::uint64_t> FakeDevice::run(const Batch& batch, const BatchEntry& entry, std::uint64_t owner) {
  std::vector<std::uint64_t> states;
  for (int row = entry.first_row; row < entry.first_row + entry.tokens.size(); ++row) {
    states.push_back(embed(owner, batch.tokens[row], batch.positions[row]));
  }
  for (const FeatureRun& run : batch.features) {
    if (run.first_row < entry.first_row || run.first_row >= entry.first_row + entry.tokens.size()) continue;
    for (int row = 0; row < run.rows; ++row) {
      std::uint64_t& state = states.at(run.first_row - entry.first_row + row);
      state =
          mix(state, run.page ? feature_cell(batch, *run.page, run.first + row) : encoder_.feature(run.first + row));
    }
  }
  for (int layer = 0; layer < std::ssize(recurrent_); ++layer) run_recurrent(batch, entry, layer, states);
  for (const LayerPlace& layer : layout_.layers) run_attention(batch, entry, layer, states);
  return states;
}

void FakeDevice::run_recurrent(const Batch& batch, const BatchEntry& entry, int layer,
                               std::span<std::uint64_t> states) {
  const RecurrentPlace& place = layout_.recurrent[layer];
  const auto cell = [&](std::size_t state, int piece) -> std::uint64_t& {
    const BlockId block = batch.blocks.at(state + place.block(piece));
    return cells_.at(block.value() * kCellsPerBlock + place.offset(piece) / place.piece_bytes);
  };
  std::vector<std::uint64_t> pieces(recurrent_[layer].pieces);
  int row = 0;
  for (const StateRun& run : std::span(batch.runs).subspan(entry.first_run, entry.runs)) {
    if (run.rows <= 0 || run.first_row != entry.first_row + row) throw std::logic_error("a run is out of place");
    for (int piece = 0; piece < std::ssize(pieces); ++piece) pieces[piece] = run.from ? cell(*run.from, piece) : 0;
    for (std::uint64_t& state : states.subspan(row, run.rows)) state = recur(pieces, state);
    for (int piece = 0; piece < std::ssize(pieces); ++piece) cell(run.to, piece) = pieces[piece];
    row += run.rows;
  }
  if (row != entry.tokens.size()) throw std::logic_error("an entry's runs do not cover its rows");
}

void FakeDevice::run_attention(const Batch& batch, const BatchEntry& entry, const LayerPlace& layer,
                               std::span<std::uint64_t> states) {
  const KvGroup& group = layout_.groups[layer.group];
  const std::size_t first_cell = layer.offset / group.layer_bytes() * kPageTokens;
  const auto cell = [&](TokenIndex index) -> std::uint64_t& {
    const BlockId block = batch.block(entry, layout_, layer, page_of(index));
    return cells_.at(block.value() * kCellsPerBlock + first_cell + slot_of(index).value());
  };
  const auto read = [&](TokenRange keys, bool pinned) {
    std::uint64_t sum = 0;
    for (TokenIndex key = keys.begin; key < keys.end; key = key + 1) sum += term(cell(key), key.value(), pinned);
    return sum;
  };
  for (int row = 0; row < entry.tokens.size(); ++row) cell(entry.tokens.begin + row) = states[row];
  for (int row = 0; row < entry.tokens.size(); ++row) {
    const TokenIndex query = entry.tokens.begin + row;
    states[row] = mix(states[row],
                      read(group.attention_span.pinned(query), true) + read(group.attention_span.recent(query), false));
  }
}

std::vector<std::uint64_t> FakeDevice::expected_inputs(std::span<const TokenId> tokens, std::uint64_t owner,
                                                       std::span<const TileSpan> tiles) const {
  std::vector<std::uint64_t> states;
  Position next;
  while (states.size() < tokens.size()) {
    if (tiles.empty() || tiles.front().tokens.begin.value() > std::ssize(states)) {
      states.push_back(embed(owner, tokens[states.size()], {next, next, next}));
      next = next + 1;
      continue;
    }
    const Extent grid = tiles.front().grid;
    const std::vector<std::uint64_t> features = encoder_.expected(tiles.front(), owner);
    const Position start = next;
    for (int row = 0; row < grid.height; ++row) {
      for (int column = 0; column < grid.width; ++column) {
        const Place place =
            vision_.grid_positions ? Place{start, start + row, start + column} : Place{next, next, next};
        states.push_back(mix(embed(owner, vision_.token, place), features[row * grid.width + column]));
        next = std::max(next, std::ranges::max(place) + 1);
      }
    }
    tiles = tiles.subspan(1);
  }
  return states;
}

std::vector<std::uint64_t> FakeDevice::expected(std::span<const TokenId> tokens, std::uint64_t owner,
                                                std::span<const TileSpan> tiles) const {
  const int length = static_cast<int>(tokens.size());
  std::vector<std::uint64_t> states = expected_inputs(tokens, owner, tiles);
  for (const RecurrentState& layer : recurrent_) {
    std::vector<std::uint64_t> pieces(layer.pieces);
    for (std::uint64_t& state : states) state = recur(pieces, state);
  }
  for (const LayerPlace& layer : layout_.layers) {
    const auto [window, bound] = layout_.groups[layer.group].attention_span;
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
