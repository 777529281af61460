// Attention over heads, against the CPU's.

#include <cmath>

#include "backend/cuda/attention/paged_rig.h"

namespace quire::testing {
namespace {

struct HeadCase {
  const char* name = "";
  int tokens = 0;
  int heads = 0;
  LayerState layer;
  int bits = 16;
  KvBound bound;
  bool has_sinks = false;
  float scale = 0.25F;
};

void build_heads(Rig& rig, const HeadCase& shape) {
  const int width = shape.heads * shape.layer.head_dim;
  const int kv_width = shape.layer.kv_heads * shape.layer.head_dim;
  // No slice starts on a vector's boundary.
  const BufferId in = rig.input(random_table(shape.tokens, 1 + 2 * width + 2 * kv_width, 1));
  op::Attend attend{1, {in, 1, width}, ColumnSlice{in, 1 + width, width}, shape.scale, {}, rig.buffer(width)};
  if (shape.has_sinks) attend.sinks = rig.backend->add_vector(random_floats(shape.heads, 2));
  rig.add(op::StoreKv{1, {in, 1 + 2 * width, kv_width}, {in, 1 + 2 * width + kv_width, kv_width}});
  rig.add(attend);
  prepare_poisoned(rig, attend.out, KvLayout::plan(std::array{shape.layer, shape.layer}, shape.bits, shape.bound),
                   shape.tokens);
}

class CudaHeads : public CudaAttention, public ::testing::WithParamInterface<HeadCase> {};

TEST_P(CudaHeads, AreStoredAndAttendedAsOnTheCpuInAnyBatch) {
  expect_as_on_cpu([](Rig& rig) { build_heads(rig, GetParam()); }, GetParam().tokens);
}

INSTANTIATE_TEST_SUITE_P(Shapes, CudaHeads,
                         ::testing::Values(HeadCase{"four_to_a_head_of_128", 270, 4, {1, 128}},
                                           HeadCase{"window_and_sinks", 290, 16, {2, 64, 45}, 16, {}, true},
                                           HeadCase{"unshared_and_padded", 530, 2, {2, 24}, 8, {}, true},
                                           HeadCase{"groups_of_16_dims", 140, 3, {1, 80}, 4},
                                           HeadCase{"pinned_across_segments", 400, 1, {1, 16}, 16, {300, 270}, true},
                                           HeadCase{"pinned_keys_leave_the_window", 300, 2, {1, 40, 150}, 4, {70, 35}},
                                           HeadCase{"seven_to_a_head_of_192", 60, 7, {1, 192}, 8},
                                           HeadCase{"head_of_256", 140, 1, {1, 256}, 4},
                                           HeadCase{"head_of_512", 140, 1, {1, 512}, 16, {}, false, 0.1F},
                                           HeadCase{"codes_of_512", 50, 2, {1, 512}, 8, {}, true, 0.1F},
                                           HeadCase{"more_heads_than_a_block_has_queries", 50, 67, {1, 16}, 8}),
                         [](const auto& test) { return test.param.name; });

/// Stores so many tokens without attending, by way of the CPU's pool, and gives the results for the steps after them.
Table attend_after(const std::string& device, const HeadCase& shape, int known, const Steps& steps) {
  Rig cpu("cpu");
  Rig rig(device);
  build_heads(cpu, shape);
  build_heads(rig, shape);
  cpu.run({cpu.batch_for(0, known)});
  Batch batch;
  rig.editor->map_pages(batch, SequenceSlot(0), {TokenIndex(0), TokenIndex(known)}, SequenceSlot(0));
  rig.run({batch});
  EXPECT_TRUE(rig.backend->write_blocks(all_blocks(rig), pool_bytes(cpu).data()));
  return run_steps(rig, steps);
}

TEST_F(CudaAttention, ALongContextGivesTheSameBitsHoweverItIsCutIntoPieces) {
  // Alone, a token has more partial results than are merged at once. The emulation has no room for those of 64 tokens.
  constexpr int kKnown = 9500;
  const HeadCase shape{"", kKnown + 64, 1, {1, 64}, 16, {}, true, 1};
  const Steps together{{{0, kKnown, 64}}};
  const Steps apart{{{0, kKnown, 1}}, {{0, kKnown + 1, 3}}, {{0, kKnown + 4, 17}}, {{0, kKnown + 21, 43}}};
  const Table expected = attend_after("cpu", shape, kKnown, together);
  expect_same_bits(attend_after("cuda", shape, kKnown, apart), expected);
  const Table native = attend_after("cuda_native", shape, kKnown, together);
  expect_near(native, 4e-3, [&](int row, int column) { return expected[row][column]; });
  expect_same_bits(attend_after("cuda_native", shape, kKnown, apart), native);
}

/// The first tokens of a bounded sequence, and then its last ones. Those between them have left zeros.
Table attend_far_on(const std::string& device) {
  constexpr int kContext = 1 << 30;
  constexpr KvBound kBound{300, 4};
  Rig rig(device);
  const BufferId in = rig.input(random_table(40, 64, 1));
  const BufferId out = rig.buffer(16);
  rig.add(op::StoreKv{0, {in, 0, 16}, {in, 16, 16}});
  rig.add(op::Attend{0, {in, 32, 16}, ColumnSlice{in, 48, 16}, 1, {}, out});
  rig.prepare(out, KvLayout::plan(std::array{LayerState{1, 16}}, 16, kBound), {16, 40, 40, kContext});
  EXPECT_TRUE(rig.backend->write_blocks(all_blocks(rig), std::string(16 * rig.layout.block_bytes, 0).data()));
  rig.run({rig.batch_for(0, kBound.keep)});
  Batch batch = rig.batch_for(kContext - 40, 40);
  for (TokenId& token : batch.tokens) token -= kContext - 40;
  rig.editor->map_pages(batch, SequenceSlot(0), {TokenIndex(kContext - 40 - kBound.size), TokenIndex(kContext)},
                        SequenceSlot(0));
  return rig.run({batch});
}

TEST_F(CudaAttention, ABoundedSequenceAttendsAtTheEndOfTheLongestContext) {
  const Table expected = attend_far_on("cpu");
  expect_same_bits(attend_far_on("cuda"), expected);
  expect_near(attend_far_on("cuda_native"), 4e-3, [&](int row, int column) { return expected[row][column]; });
}

/// A layer as the families record it, and a second that reads its keys. The result has what they changed in place.
void build_layers(Rig& rig, int bits, bool keys_as_values, bool shows_inputs) {
  constexpr int kDim = 48;
  const BufferId in = rig.input(random_table(60, 6 * kDim, 1));
  const BufferId out = rig.buffer(4 * kDim);
  const BufferId aliased = rig.buffer(4 * kDim);
  const ColumnSlice queries{in, 0, 4 * kDim};
  const ColumnSlice keys{in, 4 * kDim, kDim};
  const VectorId weights = rig.backend->add_vector(random_floats(kDim, 2));
  rig.add(op::Norm{queries, weights, 1e-3F, queries});
  rig.add(op::Norm{keys, rig.backend->add_vector(random_floats(kDim, 3)), 1e-5F, keys});
  rig.add(op::Rotate{{in, 0, 5 * kDim}, kDim, 20, 0, {in, 0, 5 * kDim}});
  rig.add(op::StoreKv{0, keys, keys_as_values ? keys : ColumnSlice{in, 5 * kDim, kDim}});
  rig.add(op::Attend{0, queries, {}, 0.1F, {}, out});
  rig.add(op::Norm{queries, weights, 1e-3F, queries});
  rig.add(op::Rotate{queries, kDim, 20, 0, queries});
  rig.add(op::Attend{0, queries, {}, 0.1F, {}, aliased});
  rig.add(op::Add{aliased, out});
  prepare_poisoned(rig, shows_inputs ? in : out, KvLayout::plan(std::array{LayerState{1, kDim}}, bits, {}), 60);
}

TEST_F(CudaAttention, NormsAndRotationsKeepTheirBitsInTheLaunchThatStoresHeads) {
  const Table angles = random_table(60, 20, 4);
  expect_as_on_cpu([](Rig& rig) { build_layers(rig, 16, false, false); }, 60, angles);
  expect_as_on_cpu([](Rig& rig) { build_layers(rig, 4, false, true); }, 60, angles);
  expect_as_on_cpu([](Rig& rig) { build_layers(rig, 8, true, false); }, 60, angles);
}

TEST_F(CudaAttention, ZerosAndValuesBeyondAHalfAreStoredAsOnTheCpu) {
  Table in;
  for (const float scale : {0.0F, -0.0F, 1e-9F, 1e-5F, 1e5F, 1e8F}) in.push_back(random_table(1, 64, 1, scale)[0]);
  for (const int bits : {16, 8, 4}) {
    const auto stored = [&](const std::string& device) {
      Rig rig(device);
      const BufferId both = rig.input(in);
      rig.add(op::StoreKv{0, {both, 0, 32}, {both, 32, 32}});
      rig.add(op::StoreRow{1, {both, 0, 40}, {both, 40, 24}});
      prepare_poisoned(rig, both,
                       KvLayout::plan(std::array{LayerState{1, 32}, LayerState{0, 40, kUnlimited, 24}}, bits, {}), 6);
      run_steps(rig, in_chunks({6}));
      return pool_bytes(rig);
    };
    EXPECT_TRUE(stored("cuda") == stored("cpu")) << bits << " bits";
  }
}

/// Which of four tokens' results have NaN, if one column of the third's key, value and query, of 32 each, is `bad`.
std::string spoilt_rows(const std::string& device, int bits, bool is_latent, int column, float bad) {
  Table in = random_table(4, 160, 1);
  in[2][column] = bad;
  Rig rig(device);
  const BufferId all = rig.input(in);
  const BufferId out = rig.buffer(32);
  if (is_latent) {
    rig.add(op::StoreRow{0, {all, 32, 32}, {all, 0, 32}});
    rig.add(op::AttendRows{.layer = 0, .queries = {{all, 64, 32}, {all, 96, 32}}, .scale = 1, .out = out});
  } else {
    rig.add(op::StoreKv{0, {all, 0, 32}, {all, 32, 32}});
    rig.add(op::Attend{0, {all, 64, 32}, {}, 1, {}, out});
  }
  const LayerState layer = is_latent ? LayerState{0, 32, kUnlimited, 32} : LayerState{1, 32};
  prepare_poisoned(rig, out, KvLayout::plan(std::array{layer}, bits, {}), 4);
  std::string marks;
  for (const Floats& row : run_steps(rig, in_chunks({4}))) {
    marks += std::ranges::any_of(row, [](float value) { return std::isnan(value); }) ? 'x' : '.';
  }
  return marks;
}

TEST_F(CudaAttention, NanReachesTheRowsThatSeeItAndNoOthers) {
  for (const std::string device : {"cuda", "cuda_native"}) {
    for (const int bits : {16, 8, 4}) {
      for (const bool is_latent : {false, true}) {
        SCOPED_TRACE(::testing::Message() << device << ", " << bits << " bits, latent: " << is_latent);
        EXPECT_EQ(spoilt_rows(device, bits, is_latent, 5, NAN), "..xx");
        EXPECT_EQ(spoilt_rows(device, bits, is_latent, 37, NAN), "..xx");
        EXPECT_EQ(spoilt_rows(device, bits, is_latent, 69, NAN), "..x.");
      }
    }
  }
  EXPECT_EQ(spoilt_rows("cuda_native", 16, false, 69, INFINITY), "..x.");
}

/// The features of a tile of 300 patches, whose encoder works in pieces of so many.
Table attend_patches(const std::string& device, int piece) {
  constexpr int kPatches = 300;
  constexpr int kWidth = 2 * 16;
  Floats pixels = random_floats(std::size_t{kPatches} * kWidth, 1);
  const std::vector<RowBlend> blends(piece);
  Rig rig(device);
  EncoderProgram encoder{1, piece, {4, 8}, rig.buffer(kWidth, Buffer::Rows::patches)};
  const ColumnSlice in = rig.whole(encoder.pixels);
  const ColumnSlice squares = rig.whole(rig.buffer(kWidth, Buffer::Rows::tile_patches));
  const BufferId attended = rig.buffer(kWidth, Buffer::Rows::patches);
  encoder.features = {rig.buffer(kWidth, Buffer::Rows::tile_merged)};
  encoder.stages = {{op::Multiply{in, {}, in, squares}, op::StorePatches{squares, in}},
                    {op::AttendPatches{squares, 0.5F, attended}, op::MergePatches{attended, encoder.features[0]}}};
  rig.program.encoder = encoder;
  const BufferId out = rig.buffer(kWidth);
  rig.add(op::TakeFeatures{0, out});
  rig.prepare(out, Rig::one_small_head(), {10, kPatches, kPatches, kPatches, kPatches});
  for (int stage = 0; stage < 2; ++stage) {
    for (int first = 0; first < kPatches; first += piece) {
      const int count = std::min(piece, kPatches - first);
      const Batch batch{.piece = {{{{TokenIndex(0), TokenIndex(kPatches)}}, stage, first, count}}};
      rig.run({.batch = batch,
               .pixels = stage == 0 ? &pixels[first * kWidth] : nullptr,
               .blends = std::span(blends).first(stage == 0 ? count : 0)});
    }
  }
  Batch batch = rig.batch_for(0, kPatches);
  batch.features = {{0, kPatches, 0}};
  return rig.run({batch});
}

TEST_F(CudaAttention, PatchesAttendAsOnTheCpuInAnyPieces) {
  const Table expected = attend_patches("cpu", 300);
  expect_same_bits(attend_patches("cuda", 149), expected);
  const Table native = attend_patches("cuda_native", 300);
  expect_near(native, 4e-3, [&](int row, int column) { return expected[row][column]; });
  expect_same_bits(attend_patches("cuda_native", 149), native);
}

}  // namespace
}  // namespace quire::testing
