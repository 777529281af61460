#include "scheduler/fake_device.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace quire::testing {
namespace {

std::uint64_t embed(std::uint64_t owner, TokenId token, const Place& place) {
  std::uint64_t state = mix(owner, token + 1);
  for (const Position position : place) state = mix(state, position.value());
  return state;
}

/// One key's part in a sum, which depends on where the key stands.
std::uint64_t term(std::uint64_t cell, int index) {
  return cell * (2 * static_cast<std::uint64_t>(index) + 1);
}

std::uint64_t attend(std::uint64_t query, std::uint64_t pinned_sum, std::uint64_t recent_sum) {
  return mix(query, 3 * pinned_sum + recent_sum);
}

/// Feeds one row to a recurrent layer's pieces, and gives the layer's output.
std::uint64_t recur(std::span<std::uint64_t> pieces, std::uint64_t input) {
  for (std::uint64_t& piece : pieces) input = piece = mix(piece + 1, input);
  return input;
}

/// Puts features that lie window by window in the order of the grid's rows, apart from TileWindows.
std::vector<std::uint64_t> row_by_row(std::span<const std::uint64_t> features, Extent grid, int window) {
  std::vector<int> cells(features.size());
  std::iota(cells.begin(), cells.end(), 0);
  std::ranges::stable_sort(cells, {}, [&](int cell) {
    return window == 0 ? std::pair(0, 0) : std::pair(cell / grid.width / window, cell % grid.width / window);
  });
  std::vector<std::uint64_t> ordered(features.size());
  for (std::size_t place = 0; place < cells.size(); ++place) ordered[cells[place]] = features[place];
  return ordered;
}

}  // namespace

FakeDevice::FakeDevice(KvLayout layout, const PageTableLayout::Limits& limits, Vision vision)
    : layout_(std::move(layout)),
      table_layout_(PageTableLayout::plan(layout_, limits)),
      vision_(std::move(vision)),
      encoder_(static_cast<int>(vision_.stages.size())) {
  for (int device = 0; device < layout_.devices; ++device) {
    device_blocks_.push_back(layout_.blocks_on(device, limits.pool_blocks));
  }
}

FakeDevice::Block& FakeDevice::block_at(BlockId block) {
  const auto index = static_cast<std::size_t>(block.value());
  require(std::cmp_less(layout_.own_id(block).value(), device_blocks_[layout_.device_of(block)]),
          "a block lies outside the pool");
  if (index >= blocks_.size()) blocks_.resize(index + 1);
  return blocks_[index];
}

std::span<std::uint64_t> FakeDevice::cells_for_step(BlockId block) {
  Block& found = block_at(block);
  require(found.freed_at <= frees_before_step_, "a block was freed while a step in flight still used it");
  return found.cells;
}

void FakeDevice::poison(std::span<const BlockId> blocks) {
  ++frees_;
  for (const BlockId block : blocks) {
    block_at(block).cells.fill(kPoison);
    block_at(block).freed_at = frees_;
  }
}

std::vector<std::uint64_t> FakeDevice::read(std::span<const BlockId> blocks) {
  std::vector<std::uint64_t> cells;
  for (const BlockId block : blocks) {
    const Block& from = block_at(block);
    cells.insert(cells.end(), from.cells.begin(), from.cells.end());
  }
  return cells;
}

void FakeDevice::write(std::span<const BlockId> blocks, std::span<const std::uint64_t> cells) {
  for (const BlockId block : blocks) {
    Block& to = block_at(block);
    std::copy_n(cells.begin(), to.cells.size(), to.cells.begin());
    cells = cells.subspan(to.cells.size());
  }
}

std::uint64_t& FakeDevice::feature_cell(BlockList page, int slot) {
  require(slot < kPageTokens, "features run past the end of a page");
  return cells_for_step(
      tables_.block(page, slot * vision_.feature_page_blocks(layout_.block_bytes) / kPageTokens))[slot];
}

void FakeDevice::start(const Batch& batch, std::uint64_t owner, std::uint64_t frees_before) {
  frees_before_step_ = frees_before;
  require(batch.edits.size() <= table_layout_.most_edits, "a step has too many edits");
  edited_words_.clear();
  for (const TableEdit& edit : batch.edits) {
    require(static_cast<std::size_t>(edit.word) < table_layout_.words, "an edit lies outside the tables");
    edited_words_.push_back(edit.word);
  }
  std::ranges::sort(edited_words_);
  require(std::ranges::adjacent_find(edited_words_) == edited_words_.end(), "a step edits a word twice");
  tables_.apply(batch.edits);

  for (const auto& [from, to] : batch.copies) {
    block_at(std::max(from, to));
    std::ranges::copy(cells_for_step(from), cells_for_step(to).begin());
  }
  if (batch.piece) encoder_.run(*batch.piece, owner);
  for (const FeatureSave& save : batch.saves) {
    for (int slot = 0; slot < save.count; ++slot) feature_cell(save.page, slot) = encoder_.feature(save.first + slot);
  }
}

void FakeDevice::run(const Batch& batch, const BatchEntry& entry, std::uint64_t owner,
                     std::span<std::uint64_t> outputs) {
  const int end_row = entry.first_row + entry.tokens.size();
  for (int row = entry.first_row; row < end_row; ++row) {
    outputs[row] = embed(owner, batch.tokens[row], batch.positions[row]);
  }
  for (const FeatureRun& run : batch.features) {
    if (run.first_row < entry.first_row || run.first_row >= end_row) continue;
    require(run.first_row + run.rows <= end_row, "features run past the end of an entry");
    for (int row = 0; row < run.rows; ++row) {
      std::uint64_t& state = outputs[run.first_row + row];
      state = mix(state, run.page ? feature_cell(*run.page, run.first + row) : encoder_.feature(run.first + row));
    }
  }
  const std::span<std::uint64_t> states = outputs.subspan(entry.first_row, entry.tokens.size());
  for (const RecurrentPlace& layer : layout_.recurrent) run_recurrent(batch, entry, layer, states);
  for (const LayerPlace& layer : layout_.layers) run_attention(batch, entry, layer, states);
}

void FakeDevice::run_recurrent(const Batch& batch, const BatchEntry& entry, const RecurrentPlace& layer,
                               std::span<std::uint64_t> states) {
  const auto cell = [&](BlockList state, int piece) -> std::uint64_t& {
    return cells_for_step(
        tables_.block(state, layer.block(piece)))[(layer.first_piece + piece) % layer.pieces_per_block];
  };
  std::vector<std::uint64_t>& pieces = scratch_;
  pieces.resize(layer.pieces);
  int row = 0;
  for (const StateRun& run : std::span(batch.runs).subspan(entry.first_run, entry.runs)) {
    require(run.rows > 0 && run.first_row == entry.first_row + row, "a run is out of place");
    for (int piece = 0; piece < layer.pieces; ++piece) pieces[piece] = run.from ? cell(*run.from, piece) : 0;
    for (std::uint64_t& state : states.subspan(row, run.rows)) state = recur(pieces, state);
    for (int piece = 0; piece < layer.pieces; ++piece) cell(run.to, piece) = pieces[piece];
    row += run.rows;
  }
  require(row == entry.tokens.size(), "an entry's runs do not cover its rows");
}

void FakeDevice::run_attention(const Batch& batch, const BatchEntry& entry, const LayerPlace& layer,
                               std::span<std::uint64_t> states) {
  const KvGroup& group = layout_.groups[layer.group];
  const std::size_t first_cell = layer.offset / group.layer_bytes() * kPageTokens;
  const auto for_each_cell = [&](TokenRange keys, const auto& visit) {
    for (int key = keys.begin.value(); key < keys.end.value();) {
      const int page = key / kPageTokens;
      const BlockId block = tables_.block(tables_.page(entry.slot, layer.group, page), layer.block);
      std::uint64_t* cell = &cells_for_step(block)[first_cell + key % kPageTokens];
      for (const int end = end_of_part(page, keys.end).value(); key < end; ++key) visit(*cell++, key);
    }
  };
  const TokenRange rows = entry.tokens;
  for_each_cell(rows, [&](std::uint64_t& cell, int key) { cell = states[key - rows.begin.value()]; });

  // Running sums over the keys that any row sees, of which each row takes two differences.
  std::vector<std::uint64_t>& sums = scratch_;
  sums.resize(std::max<std::size_t>(sums.size(), rows.end.value() + 1));
  const auto add_up = [&](TokenRange keys) {
    if (keys.empty()) return;
    std::uint64_t sum = sums[keys.begin.value()];
    for_each_cell(keys, [&](std::uint64_t cell, int key) { sums[key + 1] = sum += term(cell, key); });
  };
  const auto sum_of = [&](TokenRange keys) {
    return keys.empty() ? 0 : sums[keys.end.value()] - sums[keys.begin.value()];
  };
  const AttentionSpan attention_span = group.attention_span.with_keep(entry.keep);
  const TokenIndex first_recent = attention_span.recent(rows.begin).begin;
  if (rows.end.value() > attention_span.bound.size) {
    const TokenRange pinned = attention_span.pinned(std::max(rows.begin, TokenIndex(attention_span.bound.size)));
    add_up({pinned.begin, std::min(pinned.end, first_recent)});
  }
  add_up({first_recent, rows.end});
  for (int row = 0; row < rows.size(); ++row) {
    TokenRange recent = attention_span.recent(rows.begin + row);
    if (group.bidirectional) recent.end = batch.horizons.at(entry.first_row + row);
    require(recent.end <= rows.end, "a row sees past the end of its entry");
    states[row] = attend(states[row], sum_of(attention_span.pinned(rows.begin + row)), sum_of(recent));
  }
}

std::vector<std::uint64_t> FakeDevice::expected_inputs(std::span<const TokenId> tokens, std::uint64_t owner,
                                                       std::span<const TileSpan> tiles) const {
  std::vector<std::uint64_t> states;
  states.reserve(tokens.size());
  Position next;
  const auto add_text = [&] {
    states.push_back(embed(owner, tokens[states.size()], {next, next, next}));
    next = next + 1;
  };
  while (states.size() < tokens.size()) {
    if (tiles.empty() || tiles.front().tokens.begin.value() > std::ssize(states)) {
      add_text();
      continue;
    }
    const Extent grid = tiles.front().grid;
    const std::vector<std::uint64_t> features =
        row_by_row(encoder_.expected(tiles.front(), owner), grid, vision_.window);
    const Position start = next;
    for (int row = 0; row < grid.height; ++row) {
      if (row > 0 && vision_.row_gap() > 0) add_text();
      for (int column = 0; column < grid.width; ++column) {
        const Place place =
            vision_.grid_positions ? Place{start, start + row, start + column} : Place{next, next, next};
        states.push_back(mix(embed(owner, vision_.embedded_token(), place), features[row * grid.width + column]));
        next = std::max(next, std::ranges::max(place) + 1);
      }
    }
    tiles = tiles.subspan(1);
  }
  return states;
}

std::vector<std::uint64_t> FakeDevice::expected(std::span<const TokenId> tokens, std::uint64_t owner,
                                                std::span<const TileSpan> tiles, int system_tokens) const {
  const int length = static_cast<int>(tokens.size());
  std::vector<std::uint64_t> states = expected_inputs(tokens, owner, tiles);
  for (const RecurrentPlace& layer : layout_.recurrent) {
    std::vector<std::uint64_t> pieces(layer.pieces);
    for (std::uint64_t& state : states) state = recur(pieces, state);
  }
  std::vector<std::uint64_t> sums(length + 1);
  const auto sum_of = [&](int begin, int end) { return begin < end ? sums[end] - sums[begin] : 0; };
  std::vector<int> tile_ends(length);
  for (const TileSpan& tile : tiles) {
    std::fill_n(tile_ends.begin() + tile.tokens.begin.value(), tile.tokens.size(), tile.tokens.end.value());
  }
  for (const LayerPlace& layer : layout_.layers) {
    auto [window, bound] = layout_.groups[layer.group].attention_span;
    bound.keep = std::max(bound.keep, std::min(system_tokens, bound.most_kept));
    for (int key = 0; key < length; ++key) sums[key + 1] = sums[key] + term(states[key], key);
    // The rule is spelled out again, so that a fault in AttentionSpan shows. A key must be within the window, and
    // either kept or within the rest of the bound. The kept ones count as pinned once the bound is passed.
    for (int query = 0; query < length; ++query) {
      const int first = std::max(query - window + 1, 0);
      const int end = std::max(query + 1, layout_.groups[layer.group].bidirectional ? tile_ends[query] : 0);
      const std::uint64_t kept = sum_of(first, std::min(bound.keep, end));
      const std::uint64_t rest = sum_of(std::max({first, bound.keep, query - (bound.size - bound.keep) + 1}), end);
      states[query] = query >= bound.size ? attend(states[query], kept, rest) : attend(states[query], 0, kept + rest);
    }
  }
  return states;
}

}  // namespace quire::testing
