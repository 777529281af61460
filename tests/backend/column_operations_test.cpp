// Operations that move, limit and average columns, on every backend, against their plain forms.

#include "backend/rig.h"

namespace quire::testing {
namespace {

TEST_P(Operations, ColumnsAreGatheredIntoASliceAndItsNeighboursStay) {
  constexpr int kFirst = 3;
  const Table in = random_table(9, 301, 1);
  const Table before = random_table(9, 290, 2);
  Floats order = random_order(301, 1);
  order.resize(277);
  Rig rig(GetParam());
  const BufferId out = rig.input(before);
  rig.add(op::Gather{rig.input(in), rig.backend->add_vector(order), {out, kFirst, 277}});
  rig.prepare(out);
  expect_near(rig.run_exactly(9), 0, [&](int row, int column) {
    if (column < kFirst || column >= kFirst + 277) return before[row][column];
    return in[row][static_cast<int>(order[column - kFirst])];
  });
}

TEST_P(Operations, ValuesAreClampedInPlaceAndAsCopiesToLimitsThatMayBeInfinite) {
  const Table in = random_table(9, 150, 1, 3);
  for (const std::array<float, 2> limits : {std::array{-1.0F, 0.5F}, {-INFINITY, -1}, {0.25F, INFINITY}}) {
    for (const bool in_place : {false, true}) {
      Rig rig(GetParam());
      const ColumnSlice values{rig.input(in), 5, 145};
      const ColumnSlice out = in_place ? values : ColumnSlice{rig.input(random_table(9, 150, 2)), 5, 145};
      rig.add(op::Clamp{values, limits[0], limits[1], out});
      rig.prepare(out.buffer);
      const Table before = in_place ? in : random_table(9, 150, 2);
      expect_near(rig.run_exactly(9), 0, [&](int row, int column) {
        return column < 5 ? before[row][column] : std::clamp(in[row][column], limits[0], limits[1]);
      });
    }
  }
}

TEST_P(Operations, ATokensPatchesArePooledAndStandardizedInPiecesOfATile) {
  constexpr int kTileTokens = 12;
  constexpr int kPatches = 9;
  constexpr int kWidth = 150;
  const Table pixels = random_table(kPatches * kTileTokens, kWidth, 1);
  const Floats means = random_floats(kWidth, 2);
  const Floats scales = random_floats(kWidth, 3);
  Rig rig(GetParam());
  EncoderProgram encoder{kPatches, 7, {1, 32}, rig.buffer(kWidth, Buffer::Rows::patches)};
  const BufferId hidden = rig.buffer(kWidth, Buffer::Rows::tile_patches);
  const BufferId features = rig.buffer(kWidth, Buffer::Rows::tile_merged);
  encoder.features = {features};
  encoder.stages = {{op::Clamp{rig.whole(encoder.pixels), -1, 1, rig.whole(hidden)}, op::PoolPatches{hidden, features},
                     op::Standardize{features, rig.backend->add_vector(means), rig.backend->add_vector(scales)}}};
  rig.program.encoder = encoder;
  const BufferId out = rig.input(random_table(kTileTokens, kWidth, 4));
  rig.add(op::TakeFeatures{0, out});
  rig.prepare(out);

  for (const auto& [first, count] : {std::pair{0, 7}, {7, 5}}) {
    Floats flat;
    for (int patch = kPatches * first; patch < kPatches * (first + count); ++patch) {
      std::ranges::copy(pixels[patch], std::back_inserter(flat));
      flat.resize(flat.size() + padded_width(kWidth) - kWidth);
    }
    const std::vector<RowBlend> blends(std::size_t{kPatches} * count);
    const Batch batch{.piece = {{{{TokenIndex(0), TokenIndex(kTileTokens)}}, 0, first, count}}};
    rig.run({.batch = batch, .pixels = flat.data(), .blends = blends});
  }
  Batch batch = rig.batch_for(0, kTileTokens);
  batch.features = {{0, kTileTokens, 0}};
  expect_near(rig.run({batch}), 1e-6, [&](int row, int column) {
    double sum = 0;
    for (int patch = 0; patch < kPatches; ++patch) sum += pixels[row * kPatches + patch][column];
    return (sum / kPatches - means[column]) * scales[column];
  });
}

}  // namespace
}  // namespace quire::testing
