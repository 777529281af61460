// Norms and the other row operations have the CPU's bits, alone and fused.

#include <limits>
#include <random>

#include "backend/rig.h"
#include "support/support.h"

namespace quire::testing {
namespace {

constexpr std::array kActivations{Activation::none, Activation::sigmoid, Activation::silu, Activation::gelu_tanh,
                                  Activation::gelu};

/// Usual values, those about where `exp` is cut off, floats of any bits, and the special ones.
Table awkward_table(int columns, unsigned seed) {
  using Limits = std::numeric_limits<float>;
  Table table = random_table(2, columns, seed, 6);
  table.push_back(random_table(1, columns, seed + 1, 100).front());
  std::mt19937 random(seed);
  for (float& value : table.emplace_back(columns)) value = std::bit_cast<float>(static_cast<std::uint32_t>(random()));
  const std::array special{0.0F, -0.0F, 87.0F, -87.0F, Limits::denorm_min(), -Limits::max(), INFINITY, -INFINITY, NAN};
  for (float& value : table.emplace_back(columns)) value = special[random() % special.size()];
  return table;
}

/// Rows whose squares are usual, subnormal, infinite and zero, and one with a NaN.
Table rows_to_normalize(int columns, unsigned seed) {
  Table table;
  for (const float scale : {1.0F, 30.0F, 1e-21F, 1e25F, 0.0F, 1.0F}) {
    table.push_back(random_table(1, columns, ++seed, scale).front());
  }
  table.back()[columns / 2] = NAN;
  return table;
}

Table run_rows(Rig& rig, BufferId result, int rows, std::span<const Floats> rotations = {}) {
  rig.prepare(result, Rig::one_small_head(), {4, rows, rows, rows});
  return rig.run({rig.batch_for(0, rows), rotations});
}

VectorId random_vector(Rig& rig, int width, unsigned seed) {
  return rig.backend->add_vector(random_floats(width, seed));
}

TEST(CudaRows, ActivationsAndGatesHaveTheCpusBitsAtAnyAlignment) {
  for (const Activation activation : kActivations) {
    SCOPED_TRACE(static_cast<int>(activation));
    expect_cpu_bits([&](Rig& rig) {
      const BufferId values = rig.input(awkward_table(20'001, 1));
      rig.add(op::Activate{values, activation});
      return run_rows(rig, values, 5);
    });
    expect_cpu_bits([&](Rig& rig) {
      const BufferId gates = rig.input(awkward_table(1200, 2));
      const BufferId values = rig.input(awkward_table(1200, 3));
      rig.add(op::Multiply{{gates, 3, 531}, activation, {values, 8, 531}, {values, 8, 531}});
      rig.add(op::Multiply{{gates, 7, 1}, activation, {gates, 600, 70}, {values, 601, 70}});
      return run_rows(rig, values, 5);
    });
  }
}

TEST(CudaRows, SumsAreScaledCappedAndSelected) {
  for (const int width : {1, 70, 1027}) {
    expect_cpu_bits([&](Rig& rig) {
      const BufferId values = rig.input(awkward_table(width, 1));
      const BufferId selected = rig.buffer(width, Buffer::Rows::outputs);
      rig.add(op::Add{rig.input(random_table(5, width, 2)), values});
      rig.add(op::Scale{values, 0.3F});
      rig.add(op::SoftCap{values, 30});
      rig.add(op::SelectOutputs{values, selected});
      rig.prepare(selected);
      Batch batch = rig.batch_for(0, 5);
      batch.output_rows = {0, 2, 3, 4};
      return rig.run({batch});
    });
  }
}

TEST(CudaRows, AnyFloatsAreClampedStandardizedAndGathered) {
  constexpr int kWidth = 1027;
  expect_cpu_bits([&](Rig& rig) {
    const BufferId values = rig.input(awkward_table(kWidth, 1));
    const BufferId out = rig.buffer(2 * kWidth);
    rig.add(op::Clamp{rig.whole(values), 0, 50, {out, kWidth, kWidth}});
    rig.add(op::Standardize{values, random_vector(rig, kWidth, 2), random_vector(rig, kWidth, 3)});
    rig.add(op::Gather{values, rig.backend->add_vector(random_order(kWidth, 4)), {out, 0, kWidth}});
    return run_rows(rig, out, 5);
  });
}

TEST(CudaRows, NormsKeepSixteenSumsAtAnyWidth) {
  for (const int width : {1, 7, 25, 128, 1153, 4096, 16'390}) {
    for (const bool is_layer_norm : {false, true}) {
      SCOPED_TRACE(::testing::Message() << width << (is_layer_norm ? " with a mean" : ""));
      expect_cpu_bits([&](Rig& rig) {
        const int columns = is_layer_norm || width > 128 ? width : 3 * width;
        const ColumnSlice in{rig.input(rows_to_normalize(columns + 5, 1)), width % 2, columns};
        const ColumnSlice out = is_layer_norm ? in : rig.whole(rig.buffer(columns));
        const VectorId weight = random_vector(rig, width, 2);
        rig.add(is_layer_norm ? Operation(op::LayerNorm{in, weight, random_vector(rig, width, 3), 1e-6F, out})
                              : op::Norm{in, weight, width == 128 ? 0 : 1e-6F, out});
        return run_rows(rig, out.buffer, 6);
      });
    }
  }
}

TEST(CudaRows, ANormThatSharedMemoryCannotHoldIsRefused) {
  Rig rig("cuda");
  const ColumnSlice values = rig.whole(rig.buffer(30'000));
  rig.add(op::Norm{values, random_vector(rig, values.width, 1), 0, values});
  EXPECT_EQ(error_of([&] { rig.prepare(values.buffer); }),
            "a norm is 30000 wide, but on CUDA the limit is 25340; use --device cpu");
}

TEST(CudaRows, HeadsAreRotatedInPlaceAndAsCopies) {
  for (const auto& [head_dim, rotary_dim] : {std::pair{21, 14}, {128, 128}, {256, 64}}) {
    const std::array angles{random_floats(std::size_t{5} * rotary_dim, 2)};
    for (const bool in_place : {false, true}) {
      expect_cpu_bits([&, dim = head_dim, turned = rotary_dim](Rig& rig) {
        const ColumnSlice in{rig.input(awkward_table(12 * dim, 1)), dim, 10 * dim};
        const ColumnSlice out = in_place ? in : rig.whole(rig.buffer(in.width));
        rig.add(op::Rotate{in, dim, turned, 0, out});
        return run_rows(rig, out.buffer, 5, angles);
      });
    }
  }
}

TEST(CudaRows, NormsOfHeadsAreTheSameTogetherAsApart) {
  // Values that are made from the keys' head must be made before that is overwritten.
  for (const auto& [head_dim, raw_values] : {std::pair{128, 3}, {22, 3}, {300, 3}, {64, 2}}) {
    expect_cpu_bits([dim = head_dim, raw = raw_values](Rig& rig) {
      const BufferId all = rig.input(rows_to_normalize(5 * dim, 2));
      const auto heads = [&](int first, int count) { return ColumnSlice{all, first * dim, count * dim}; };
      rig.add(op::Norm{heads(raw, 1), random_vector(rig, dim, 3), 1e-5F, heads(4, 1)});
      rig.add(op::Norm{heads(0, 2), random_vector(rig, dim, 4), 1e-6F, heads(0, 2)});
      rig.add(op::Norm{heads(2, 1), random_vector(rig, dim, 5), 1e-2F, heads(2, 1)});
      rig.add(op::Norm{heads(3, 1), random_vector(rig, dim, 6), 1e-3F, heads(3, 1)});
      return run_rows(rig, all, 6);
    });
  }
}

TEST(CudaRows, EachOfManyGroupsIsNormalizedWithItsOwnWeights) {
  constexpr int kGroups = 11;
  constexpr int kWidth = 70;
  expect_cpu_bits([](Rig& rig) {
    const BufferId all = rig.input(rows_to_normalize(kGroups * kWidth, 1));
    for (int group = 0; group < kGroups; ++group) {
      const ColumnSlice own{all, group * kWidth, kWidth};
      rig.add(op::Norm{own, random_vector(rig, kWidth, group), 1e-5F, own});
    }
    return run_rows(rig, all, 6);
  });
}

TEST(CudaRows, ANormIsGatedAndAddedAndStillLeavesItsOwnResult) {
  for (const auto& [width, gate_width] : {std::pair{50, 150}, {150, 0}, {150, 1}}) {
    for (const bool wants_sum : {false, true}) {
      expect_cpu_bits([&, run = width, gates = gate_width](Rig& rig) {
        const ColumnSlice gate{rig.input(random_table(6, 160, 1, 5)), 3, gates};
        const BufferId sum = rig.input(random_table(6, 150, 2));
        const ColumnSlice out = rig.whole(rig.buffer(150));
        rig.add(op::Norm{rig.whole(rig.input(rows_to_normalize(150, 3))), random_vector(rig, run, 4), 1e-6F, out});
        if (gates > 0) rig.add(op::Multiply{gate, Activation::silu, out, out});
        rig.add(op::Add{out.buffer, sum});
        return run_rows(rig, wants_sum ? sum : out.buffer, 6);
      });
    }
  }
}

TEST(CudaRows, MergedAndPooledPatchesReachRowsFromTheTileAndThroughPagesOfSeveralBlocks) {
  static constexpr int kTokens = 40;
  constexpr int kPatchWidth = 37;
  expect_cpu_bits([](Rig& rig) {
    EncoderProgram encoder{2, 25, {1, 32}, rig.buffer(kPatchWidth, Buffer::Rows::patches)};
    encoder.features = {rig.buffer(2 * kPatchWidth, Buffer::Rows::tile_merged),
                        rig.buffer(2 * kPatchWidth, Buffer::Rows::tile_merged)};
    const BufferId pooled = rig.buffer(kPatchWidth, Buffer::Rows::merged);
    const ColumnSlice second{encoder.features[1], kPatchWidth, kPatchWidth};
    encoder.stages = {{op::MergePatches{encoder.pixels, encoder.features[0]}, op::Scale{encoder.pixels, 3},
                       op::MergePatches{encoder.pixels, encoder.features[1]}, op::PoolPatches{encoder.pixels, pooled},
                       op::Multiply{rig.whole(pooled), Activation::none, second, second}}};
    rig.program.encoder = encoder;
    const BufferId out = rig.input(random_table(kTokens, 2 * kPatchWidth, 1));
    rig.add(op::TakeFeatures{1, out, false});
    rig.add(op::TakeFeatures{0, out, true});
    rig.prepare(out);

    for (const auto& [first, count] : {std::pair{0, 25}, {25, 15}}) {
      Floats pixels = random_floats(std::size_t{2} * count * padded_width(kPatchWidth), first);
      const std::vector<RowBlend> blends(std::size_t{2} * count);
      const Batch batch{.piece = {{{{TokenIndex(0), TokenIndex(kTokens)}}, 0, first, count}}};
      rig.run({.batch = batch, .pixels = pixels.data(), .blends = blends});
    }
    Batch batch = rig.batch_for(0, kTokens);
    const BlockList page = rig.editor->add_list(batch, 10);
    batch.saves = {{3, kPageTokens, page}};
    batch.features = {{1, kPageTokens - 2, 2, page}, {kPageTokens + 1, 5, 35}};
    return rig.run({batch});
  });
}

}  // namespace
}  // namespace quire::testing
