#include "engine/simulation/world.h"

#include <algorithm>

namespace quire::testing {
namespace {

KvLayout roll_layout(Dice& dice) {
  std::vector<RecurrentState> recurrent(dice.one_of({0, 0, 0, 1, 2, 3}));
  for (RecurrentState& state : recurrent) {
    state = {1 + dice.below(4), static_cast<std::size_t>(dice.one_of({256, 2048, 6000}))};
  }
  std::vector<LayerState> layers(recurrent.empty() ? 1 + dice.below(4) : dice.below(4));
  const int window = dice.one_of({1, 2, 31, 32, 33, 40, 70});
  const bool sees_ahead = recurrent.empty() && dice.one_in(3);
  for (LayerState& layer : layers) {
    layer = {dice.below(3), 16, dice.one_in(2) ? window : kUnlimited};
    layer.bidirectional = sees_ahead && layer.kv_heads > 0 && !dice.one_in(4);
    if (layer.kv_heads == 0) layer.key_only_dim = dice.one_of({0, 8});
  }
  KvBound bound;
  if (dice.one_in(2)) {
    bound.size = dice.one_of({1, 5, 32, 33, 64, 90});
    bound.keep = std::min(dice.one_of({0, 4, 32, 35}), bound.size - 1);
    if (bound.size / 2 > bound.keep && dice.one_in(2)) bound.most_kept = bound.size / 2;
  }
  return KvLayout::plan(layers, 16, bound, recurrent);
}

/// The first device has the first layer of each kind.
LayerDevices roll_devices(Dice& dice, const KvLayout& layout) {
  LayerDevices owners{2 + dice.below(2), std::vector<int>(layout.layers.size()),
                      std::vector<int>(layout.recurrent.size())};
  for (std::vector<int>* devices : {&owners.layers, &owners.recurrent}) {
    for (std::size_t at = 1; at < devices->size(); ++at) {
      (*devices)[at] = std::min((*devices)[at - 1] + dice.below(2), owners.count - 1);
    }
  }
  return owners;
}

void roll_vision(Dice& dice, World& world) {
  Vision vision{.recipe = {NativeSizing{}}, .patch = 1, .token = world.end_token() + 1};
  vision.merge = dice.one_in(30) ? 8 : dice.one_of({1, 1, 2});  // With 8, a piece has at most 16 tokens.
  vision.positions = {PatchPositions::Kind::grid, 1};
  vision.grid_positions = dice.one_in(2);
  vision.window = dice.one_of({0, 0, 2, 4});
  if (!vision.grid_positions && dice.one_in(3)) vision.marks.row_break = "break";
  if (dice.one_in(3)) vision.stand_in = 0;
  const std::size_t block_floats = world.settings.layout.block_bytes / sizeof(float);
  vision.feature_floats = static_cast<int>(block_floats / kPageTokens) * dice.one_of({1, 3});
  vision.stages.resize(1 + dice.below(3));
  for (EncoderStage& stage : vision.stages)
    stage = {1.0 * dice.one_of({0, 100}), 1.0 * dice.below(3), vision.window > 0};

  world.images.resize(dice.one_of({2, 12}));
  for (ImageShape& shape : world.images) {
    shape.tile = {vision.merge * dice.one_of({1, 2, 8, 11}), vision.merge * dice.one_of({1, 3, 4, 7})};
    if (dice.one_in(4)) shape.rows = shape.columns = 1;  // One tile and the overview.
  }
  world.images[1] = world.images[0];
  world.settings.vision = world.info.vision = vision;

  KvLayout& layout = world.settings.layout;
  for (int image = 0; image < std::ssize(world.images) && layout.is_bidirectional(); ++image) {
    const int tile_tokens = static_cast<int>(world.spell(image, 0).size()) / world.images[image].tiles();
    layout.least_chunk = std::max(layout.least_chunk, std::min(tile_tokens, world.settings.max_context));
  }
}

void roll_experts(Dice& dice, World& world) {
  World::Experts experts{.layers = 1 + dice.below(3), .per_layer = dice.one_of({2, 8, 16})};
  experts.gpu_slots = dice.below(experts.count() / 2 + 1);
  experts.host_slots = dice.below(experts.count() + 1);
  experts.failure_odds = dice.one_of({10, 50, 200});
  world.experts = experts;
  world.settings.limits.steps_in_flight = 1;
  world.settings.limits.streams_weights = dice.one_in(2);
}

}  // namespace

World World::roll(Dice& dice) {
  World world{.words = dice.one_of({2, 3, 100}), .roomy = dice.one_in(8), .has_tier = dice.one_in(3)};
  world.arrival_odds = dice.one_of({2, 6, 20});
  world.speculates = dice.one_in(2);
  if (world.speculates && dice.one_in(3)) world.words = 1;  // Nearly every draft token is right.

  Settings& settings = world.settings;
  settings.layout = roll_layout(dice);
  if (dice.one_in(4)) settings.layout = settings.layout.spread_over(roll_devices(dice, settings.layout));
  settings.max_context = dice.one_of({33, 64, 100, 161, 200});
  if (dice.one_in(12)) settings.max_context = 300;  // Past the first checkpoint at an interval.
  settings.limits = {.sequences = dice.one_of({1, 2, 5, 16}), .prompt_tokens = dice.one_of({3, 31, 64, 500})};
  settings.limits.outputs = settings.limits.sequences + dice.below(20);
  settings.limits.steps_in_flight = dice.one_in(16) ? 1 : 2;
  if (dice.one_in(5)) roll_experts(dice, world);
  settings.prefix_cache = !dice.one_in(6);
  if (settings.layout.is_bidirectional() || dice.one_in(4)) roll_vision(dice, world);
  const std::size_t smallest = settings.layout.pool_blocks_for(settings.max_context);
  settings.pool_blocks = world.roomy ? 1 << 14 : smallest * dice.one_of({1, 1, 2, 4, 8}) + dice.one_of({0, 0, 1, 5});

  world.info.vocabulary_size = world.words + 2;
  world.info.max_context = settings.max_context;
  if (!settings.layout.groups.empty()) world.info.bound = settings.layout.groups.front().attention_span.bound;
  world.info.branch_page = settings.layout.branch_page();
  world.info.generation.end_tokens = {world.end_token()};
  return world;
}

std::vector<TokenId> World::spell(int image, TokenId gap) const {
  const Extent grid = info.vision->grid(images[image].tile);
  std::vector<TokenId> spelling;
  for (int row = 0; row < images[image].tiles() * grid.height; ++row) {
    if (row % grid.height > 0) spelling.insert(spelling.end(), info.vision->row_gap(), gap);
    spelling.insert(spelling.end(), grid.width, ~image);
  }
  return spelling;
}

bool World::has_state_at(TokenIndex point) const {
  return is_recurrent() || std::ranges::any_of(settings.layout.groups, [&](const KvGroup& group) {
           const PageSpan span = group.attention_span.pages_for(point);
           return span.pinned > 0 || span.first < pages_before(point);
         });
}

void World::fill(std::span<TokenId> spelling, EngineRequest& request) const {
  request.prompt.assign(spelling.begin(), spelling.end());
  for (int at = 0; at < std::ssize(spelling); ++at) {
    if (spelling[at] >= 0) continue;
    const int image = ~spelling[at];
    const std::vector<TokenId> whole = spell(image, 0);
    const int size = static_cast<int>(whole.size());
    const auto blank_text = [](TokenId token) { return std::min(token, 0); };
    if (at + size > std::ssize(spelling) || !std::ranges::equal(spelling.subspan(at, size), whole, {}, blank_text)) {
      request.prompt[at] = spelling[at] = 0;
      continue;
    }
    if (settings.layout.is_bidirectional()) {
      // No key names the gaps that lie ahead of a token, so they must not vary where it sees them.
      std::ranges::copy(whole, spelling.begin() + at);
      std::ranges::copy(whole, request.prompt.begin() + at);
    }
    std::ranges::replace(std::span(request.prompt).subspan(at, size), ~image, info.vision->token);
    const ImageShape& shape = images[image];
    request.images.push_back(
        std::make_shared<Image>(Image{.shape = shape,
                                      .tiles = std::vector(shape.tiles(), Bitmap::black(shape.tile)),
                                      .digest = {static_cast<std::uint8_t>(image + 1)}}));
    at += size - 1;
  }
}

}  // namespace quire::testing
