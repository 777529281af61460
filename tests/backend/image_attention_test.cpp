// The attention that images need, on every backend, against a plain masked softmax in double precision.

#include "backend/rig.h"
#include "spec/tile_windows.h"

namespace quire::testing {
namespace {

constexpr int kMaskedDim = 32;
constexpr float kMaskedScale = 0.5F;

/// Attention of one head. A row of `stored` has a key and then a value. `query_for(row, key)` gives the query with
/// which a row meets a key, or nothing if the mask hides that key.
Table masked_attention(const Table& stored, const std::function<std::span<const float>(int, int)>& query_for) {
  Table out;
  for (int row = 0; row < std::ssize(stored); ++row) {
    std::vector<double> sums(kMaskedDim);
    double total = 0;
    for (int key = 0; key < std::ssize(stored); ++key) {
      const std::span<const float> query = query_for(row, key);
      if (query.empty()) continue;
      const double weight = std::exp(kMaskedScale * dot(query, stored[key]));
      total += weight;
      for (int dim = 0; dim < kMaskedDim; ++dim) sums[dim] += weight * stored[key][kMaskedDim + dim];
    }
    for (double& sum : sums) sum /= total;
    out.emplace_back(sums.begin(), sums.end());
  }
  return out;
}

/// A sequence whose tiles start it, touch one another, and straddle pages and both sizes of segment.
class TiledSequence {
 public:
  static constexpr int kTokens = 300;
  static constexpr int kHeads = 2;

  struct Setting {
    int bits = 16;
    int window = kUnlimited;
    KvBound bound;
  };

  /// The tokens [first, end) in a slot.
  struct Entry {
    int slot = 0;
    int first = 0;
    int end = 0;
  };

  /// Every byte of its pool reads as NaN.
  TiledSequence(const std::string& device, const Setting& setting) : setting_(setting), rig_(device, 256 << 10) {
    const BufferId both = rig_.input(stored_);
    const BufferId out = rig_.buffer(kHeads * kMaskedDim);
    rig_.add(op::StoreKv{0, {both, 0, kMaskedDim}, {both, kMaskedDim, kMaskedDim}});
    rig_.add(op::Attend{0, rig_.whole(rig_.input(queries_)), rig_.whole(rig_.input(pinned_)), kMaskedScale, {}, out});
    const LayerState layer{.kv_heads = 1, .head_dim = kMaskedDim, .window = setting.window, .bidirectional = true};
    constexpr int kBlocks = 2 * pages_before(TokenIndex(kTokens));
    rig_.prepare(out, KvLayout::plan({&layer, 1}, setting.bits, setting.bound),
                 {kBlocks, kTokens, kTokens, kTokens, 0, 2});
    const std::string rubbish(rig_.layout.block_bytes, '\xFF');
    for (BlockId block; block.value() < kBlocks; block = block + 1) {
      EXPECT_TRUE(rig_.backend->write_blocks(std::array{BlockBytes{block, rubbish.size()}}, rubbish.data()));
    }
  }

  Table run(const std::vector<Entry>& entries) {
    Batch batch;
    for (const auto [slot, first, end] : entries) rig_.editor->add_entry(batch, SequenceSlot(slot), first, end - first);
    for (const TokenId index : batch.tokens) batch.horizons.emplace_back(horizon(index));
    return rig_.run({batch});
  }

  Table expected(int head) const {
    const KvBound bound = setting_.bound;
    return masked_attention(stored_, [&](int row, int key) -> std::span<const float> {
      const bool is_dropped = key >= bound.keep && row - key >= bound.size - bound.keep;
      if (key >= horizon(row) || row - key >= setting_.window || is_dropped) return {};
      const Table& queries = key < bound.keep && row >= bound.size ? pinned_ : queries_;
      return std::span(queries[row]).subspan(std::size_t{kMaskedDim} * head, kMaskedDim);
    });
  }

 private:
  static int horizon(int index) {
    for (const auto& [first, end] : {std::pair{0, 20}, {31, 140}, {140, 150}, {200, 290}}) {
      if (first <= index && index < end) return end;
    }
    return index + 1;
  }

  Setting setting_;
  Rig rig_;
  Table queries_ = random_table(kTokens, kHeads* kMaskedDim, 1);
  Table pinned_ = random_table(kTokens, kHeads* kMaskedDim, 2);
  Table stored_ = random_table(kTokens, 2 * kMaskedDim, 3);
};

TEST_P(Operations, ATilesTokensSeeAllOfItAheadAndTheirWindowBehindInAnyBatch) {
  using Entries = std::vector<TiledSequence::Entry>;
  const Entries whole{{0, 0, TiledSequence::kTokens}};
  // The third step and the last two start inside tiles that an earlier step has computed.
  const std::vector<Entries> steps{{{1, 0, 20}, {0, 0, 140}}, {{0, 140, 199}, {1, 20, 21}},  {{0, 77, 150}},
                                   {{0, 199, 291}},           {{1, 21, 140}, {0, 257, 300}}, {{0, 289, 290}}};
  for (const auto& [setting, tolerance] : {std::pair{TiledSequence::Setting{}, 2e-3},
                                           {{8, 45}, 0.02},
                                           {{4, 100, {70, 4}}, 0.25},
                                           {{16, kUnlimited, {50, 35}}, 2e-3}}) {
    SCOPED_TRACE(fmt::format("{} bits, window {}, bound {}", setting.bits, setting.window, setting.bound.size));
    TiledSequence alone(GetParam(), setting);
    const Table found = alone.run(whole);
    const std::array expected{alone.expected(0), alone.expected(1)};
    expect_near(found, tolerance, [&](int row, int at) { return expected[at / kMaskedDim][row][at % kMaskedDim]; });
    if (GetParam() == "cuda") expect_same_bits(found, TiledSequence("cpu", setting).run(whole));

    TiledSequence batched(GetParam(), setting);
    for (const Entries& step : steps) {
      Table rows;
      for (const auto [slot, first, end] : step) rows.insert(rows.end(), found.begin() + first, found.begin() + end);
      expect_same_bits(batched.run(step), rows);
    }
  }
}

/// Its windows at the right and at the bottom are cut short.
constexpr Extent kWindowedGrid{9, 10};
constexpr int kWindowSide = 4;
constexpr int kPatchesOfToken = 4;

/// The features of a tile, each of whose patches has a key and a value for pixels. A query is its key, squared.
Table encode_in_windows(const std::string& device, const Table& pixels, int piece) {
  const int tokens = static_cast<int>(kWindowedGrid.pixels());
  Rig rig(device, 256 << 10);
  EncoderProgram encoder{kPatchesOfToken, piece, {1, kMaskedDim}, rig.buffer(2 * kMaskedDim, Buffer::Rows::patches)};
  const ColumnSlice keys{encoder.pixels, 0, kMaskedDim};
  const BufferId queries = rig.buffer(kMaskedDim, Buffer::Rows::tile_patches);
  const BufferId attended = rig.buffer(kMaskedDim, Buffer::Rows::patches);
  encoder.features = {rig.buffer(kPatchesOfToken * kMaskedDim, Buffer::Rows::tile_merged)};
  encoder.stages = {{op::Multiply{keys, {}, keys, rig.whole(queries)},
                     op::StorePatches{keys, {encoder.pixels, kMaskedDim, kMaskedDim}}},
                    {op::AttendPatches{rig.whole(queries), kMaskedScale, attended, true},
                     op::MergePatches{attended, encoder.features[0]}}};
  rig.program.encoder = encoder;
  const BufferId out = rig.buffer(kPatchesOfToken * kMaskedDim);
  rig.add(op::TakeFeatures{0, out});
  rig.prepare(out, Rig::one_small_head(), {10, tokens, tokens, tokens, tokens});

  const TileWindows order(kWindowedGrid, kWindowSide);
  for (int stage = 0; stage < 2; ++stage) {
    for (int first = 0; first < tokens; first += piece) {
      const int count = std::min(piece, tokens - first);
      Floats flat;
      std::vector<TokenRange> windows;
      for (int patch = first * kPatchesOfToken; patch < (first + count) * kPatchesOfToken; ++patch) {
        std::ranges::copy(pixels[patch], std::back_inserter(flat));
        const TileWindows::Run own = order.window_of(order.cell_at(patch / kPatchesOfToken));
        windows.push_back(
            {TokenIndex(own.first * kPatchesOfToken), TokenIndex((own.first + own.count) * kPatchesOfToken)});
      }
      const Batch batch{.piece = {{{{TokenIndex(0), TokenIndex(tokens)}}, stage, first, count}}};
      rig.run({.batch = batch, .pixels = flat.data(), .windows = windows});
    }
  }
  Batch batch = rig.batch_for(0, tokens);
  batch.features = {{0, tokens, 0}};
  return rig.run({batch});
}

TEST_P(Operations, PatchesAttendWithinTheirWindowsInAnyPieces) {
  const int tokens = static_cast<int>(kWindowedGrid.pixels());
  const Table pixels = random_table(tokens * kPatchesOfToken, 2 * kMaskedDim, 1);
  Table queries;
  for (const Floats& patch : pixels) {
    for (float& value : queries.emplace_back(patch.begin(), patch.begin() + kMaskedDim)) value *= value;
  }
  const auto window_at = [](int patch) {
    const GridCell cell = TileWindows(kWindowedGrid, kWindowSide).cell_at(patch / kPatchesOfToken);
    return std::pair(cell.row / kWindowSide, cell.column / kWindowSide);
  };
  const Table expected = masked_attention(pixels, [&](int row, int key) {
    return std::span<const float>(queries[row]).first(window_at(row) == window_at(key) ? kMaskedDim : 0);
  });

  const Table found = encode_in_windows(GetParam(), pixels, tokens);
  expect_near(found, 2e-3,
              [&](int row, int at) { return expected[row * kPatchesOfToken + at / kMaskedDim][at % kMaskedDim]; });
  expect_same_bits(encode_in_windows(GetParam(), pixels, 7), found);
  if (GetParam() == "cuda") expect_same_bits(found, encode_in_windows("cpu", pixels, tokens));
}

TEST_P(Operations, AnEncoderNeedsNeitherAttentionNorLearnedPositions) {
  constexpr int kTokens = 5;
  constexpr int kWidth = 32;
  Floats pixels = random_floats(std::size_t{kTokens} * kWidth, 1);
  Rig rig(GetParam());
  EncoderProgram encoder{1, kTokens, {}, rig.buffer(kWidth, Buffer::Rows::patches)};
  encoder.features = {rig.buffer(kWidth, Buffer::Rows::tile_merged)};
  encoder.stages = {{op::MergePatches{encoder.pixels, encoder.features[0]}}};
  rig.program.encoder = encoder;
  const BufferId out = rig.buffer(kWidth);
  rig.add(op::TakeFeatures{0, out});
  rig.prepare(out);

  Batch batch = rig.batch_for(0, kTokens);
  batch.piece = {{{TokenIndex(0), TokenIndex(kTokens)}}, 0, 0, kTokens};
  batch.features = {{0, kTokens, 0}};
  expect_near(rig.run({.batch = batch, .pixels = pixels.data()}), 0,
              [&](int row, int column) { return pixels[row * kWidth + column]; });
}

}  // namespace
}  // namespace quire::testing
