#include "executor/host_inputs.h"

#include <algorithm>
#include <functional>

#include "spec/tile_windows.h"

namespace quire {
namespace {

/// The two of a table's `side` lines that one of a tile's `count` lies between, corners on corners.
struct Between {
  std::array<int, 2> lines{};
  std::array<float, 2> weights{};

  Between(int index, int count, int side) {
    const int gaps = std::max(count - 1, 1);
    const int first = index * (side - 1) / gaps;
    const float past = static_cast<float>(index * (side - 1) % gaps) / static_cast<float>(gaps);
    lines = {first, std::min(first + 1, side - 1)};
    weights = {1 - past, past};
  }
};

RowBlend position_blend(PatchPositions table, int row, int column, Extent patches) {
  if (table.kind == PatchPositions::Kind::axes) return {{column, table.side + row}, {1, 1}};
  const Between down(row, patches.height, table.side);
  const Between across(column, patches.width, table.side);
  RowBlend blend;
  for (int corner = 0; corner < 4; ++corner) {
    blend.rows[corner] = down.lines[corner / 2] * table.side + across.lines[corner % 2];
    blend.weights[corner] = down.weights[corner / 2] * across.weights[corner % 2];
  }
  return blend;
}

}  // namespace

HostInputs::HostInputs(const LoadedModel& model, KvBound bound)
    : tables_(model.rotary_tables),
      bound_(bound),
      vision_(model.vision.value_or(Vision())),
      learned_(model.positions),
      rotations_(tables_.size()) {}

Step HostInputs::fill(const Batch& batch, std::span<const int> long_rows) {
  places_.clear();
  windows_.clear();
  blends_.clear();
  if (batch.piece) fill_patches(*batch.piece);
  fill_rotations(batch, long_rows);
  if (learned_) fill_positions(batch, *learned_);
  return {batch, rotations_, pixels_.data(), blends_, windows_, std::span(&received_, learned_ ? 1 : 0)};
}

void HostInputs::fill_positions(const Batch& batch, const LearnedPositions& learned) {
  const std::size_t width = learned.width;
  const std::size_t stride = padded_width(learned.width);
  added_.resize(batch.rows() * stride);
  for (const BatchEntry& entry : batch.entries) {
    for (int at = 0; at < entry.tokens.size(); ++at) {
      const TokenIndex token = entry.tokens.begin + at;
      const bool is_second = token >= entry.second_text && learned.types.size() > width;
      std::ranges::transform(std::span(learned.positions).subspan(token.value() * width, width),
                             std::span(learned.types).subspan(is_second ? width : 0),
                             &added_[(entry.first_row + at) * stride], std::plus());
    }
  }
  received_ = {learned.buffer, added_};
}

void HostInputs::fill_patches(const EncoderPiece& piece) {
  const int merge = vision_.merge;
  const Extent grid = piece.tile.grid;
  const int patches = merge * merge;
  const TileWindows order(grid, vision_.window);
  for (int token = piece.first; token < piece.first + piece.count; ++token) {
    const GridCell cell = order.cell_at(token);
    for (int patch = 0; patch < patches; ++patch) {
      const Place place{Position(), Position(cell.row * merge + patch / merge),
                        Position(cell.column * merge + patch % merge)};
      places_.push_back(place);
    }
    if (vision_.window == 0) continue;
    const auto [first, count] = order.window_of(cell);
    windows_.insert(windows_.end(), patches, {TokenIndex(first * patches), TokenIndex((first + count) * patches)});
  }
  if (piece.stage != 0) return;

  const int values = 3 * vision_.patch * vision_.patch;
  const std::size_t stride = padded_width(values);
  pixels_.resize(places_.size() * stride);
  for (std::size_t patch = 0; patch < places_.size(); ++patch) {
    const int row = places_[patch][1].value();
    const int column = places_[patch][2].value();
    write_patch(*piece.tile.image, {piece.tile.index, row, column, vision_.patch},
                std::span(pixels_).subspan(patch * stride, values));
    if (vision_.positions.kind == PatchPositions::Kind::none) continue;
    blends_.push_back(position_blend(vision_.positions, row, column, {grid.width * merge, grid.height * merge}));
  }
}

void HostInputs::fill_rotations(const Batch& batch, std::span<const int> long_rows) {
  for (std::size_t table = 0; table < tables_.size(); ++table) {
    const auto& [rope, at] = tables_[table];
    const std::span<const Place> places = at == RotaryTable::At::patches ? places_ : batch.positions;
    const std::size_t width = rope.head_dim();
    rotations_[table].resize(places.size() * width);
    for (std::size_t row = 0; row < places.size(); ++row) {
      Place place = places[row];
      for (Position& position : place)
        position = at == RotaryTable::At::pinned ? bound_.pinned_position(position) : position;
      const bool is_long = std::ranges::binary_search(long_rows, static_cast<int>(row));
      rope.fill(place, std::span(rotations_[table]).subspan(row * width, width), is_long);
    }
  }
}

}  // namespace quire
