#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "engine/simulation/dice.h"
#include "scheduler/scheduler.h"

namespace quire::testing {

/// The model, the pool and the limits of one simulation.
struct World {
  KvLayout layout;
  std::vector<RecurrentState> recurrent;
  SchedulerLimits limits;
  int context = 0;
  int vocabulary = 0;
  std::size_t blocks = 0;
  bool reuse = true;
  bool roomy = false;  ///< Nothing is ever evicted or forgotten.
  bool drafts = false;
  bool has_tier = false;
  Vision vision;
  std::vector<Extent> grids;  ///< Of every tile that there is. A conversation spells tile `v` as tokens of `~v`.

  PageTableLayout::Limits tables() const { return limits.tables(blocks, context); }

  void roll_vision(Dice& dice) {
    vision = {.merge = dice.one_of({1, 2, 8}), .token = 1, .grid_positions = dice.one_in(2)};
    vision.feature_floats = static_cast<int>(layout.block_bytes / sizeof(float) / kPageTokens) * dice.one_of({1, 3});
    vision.stages.resize(1 + dice.below(3));
    for (EncoderStage& stage : vision.stages) stage = {1.0 * dice.one_of({0, 100}), 1.0 * dice.below(3)};
    grids.resize(dice.one_of({2, 12}));
    for (Extent& grid : grids) grid = {dice.one_of({1, 2, 8, 11}), dice.one_of({1, 3, 4, 7})};
    grids[1] = grids[0];
  }

  /// What is left of a tile that has been cut short becomes text.
  std::vector<TileSpan> find_tiles(std::span<TokenId> tokens) const {
    std::vector<TileSpan> tiles;
    for (int at = 0; at < std::ssize(tokens); ++at) {
      if (tokens[at] >= 0) continue;
      const int tile = ~tokens[at];
      const int size = static_cast<int>(grids[tile].pixels());
      if (at + size > std::ssize(tokens) || std::ranges::count(tokens.subspan(at, size), ~tile) < size) {
        tokens[at] = vision.token;
        continue;
      }
      tiles.push_back({.tokens = {TokenIndex(at), TokenIndex(at + size)}, .grid = grids[tile], .index = tile % 2});
      tiles.back().digest.back() = tile;
      at += size - 1;
    }
    return tiles;
  }

  static World roll(Dice& dice) {
    World world{.context = dice.one_of({33, 64, 100, 161, 200}), .vocabulary = dice.one_of({2, 3, 100})};
    world.recurrent.resize(dice.one_of({0, 0, 0, 1, 2, 3}));
    for (RecurrentState& state : world.recurrent) {
      state = {1 + dice.below(4), static_cast<std::size_t>(dice.one_of({256, 2048, 6000}))};
    }
    if (dice.one_in(12)) world.context = 300;  // Past the first checkpoint at an interval.
    std::vector<LayerState> layers(world.recurrent.empty() ? 1 + dice.below(4) : dice.below(4));
    const int window = dice.one_of({1, 2, 31, 32, 33, 40, 70});
    for (LayerState& layer : layers) {
      layer = {dice.below(3), 16, dice.one_in(2) ? window : kUnlimited};
      if (layer.kv_heads == 0) layer.key_only_dim = dice.one_of({0, 8});
    }
    KvBound bound;
    if (dice.one_in(2)) {
      bound.size = dice.one_of({1, 5, 32, 33, 64, 90});
      bound.keep = std::min(dice.one_of({0, 4, 32, 35}), bound.size - 1);
    }
    world.layout = KvLayout::plan(layers, 16, bound, world.recurrent);
    world.limits = {.sequences = dice.one_of({1, 2, 5, 16}), .prompt_tokens = dice.one_of({3, 31, 64, 500})};
    world.limits.outputs = world.limits.sequences + dice.below(20);
    world.limits.steps_in_flight = dice.one_of({1, 2, 2, 2});
    world.drafts = dice.one_in(2);
    if (world.drafts && dice.one_in(3)) world.vocabulary = 1;  // Every draft token is right.
    world.reuse = !dice.one_in(6);
    world.roomy = dice.one_in(8);
    const std::size_t smallest = world.layout.pool_blocks_for(world.context);
    world.blocks = world.roomy ? 1 << 14 : smallest * dice.one_of({1, 1, 2, 4}) + dice.one_of({0, 0, 1, 5});
    if (dice.one_in(2)) world.roll_vision(dice);
    world.has_tier = dice.one_in(2);
    return world;
  }
};

}  // namespace quire::testing
