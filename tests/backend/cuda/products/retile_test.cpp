// The GPU makes the same strips of the CPU's panels as the host makes of the stored rows.

#include "backend/cuda/products/matrices.h"
#include "backend/cuda/staging.h"
#include "backend/cuda/tile_packing.h"

namespace quire::cuda {
namespace {

class CudaRetiling : public ::testing::Test {
 protected:
  void expect_packers_strips(WeightFormat format, int rows, int columns, const ScaleGrid& grid) {
    SCOPED_TRACE(fmt::format("{}, {} by {}, in spans of {}", name_of(format), rows, columns, grid.tile_columns));
    const testing::RandomMatrix stored(format, rows, columns, grid);
    const MatrixSource source{{stored.rows}, columns};
    const testing::Packed packed(source);
    const StripPacker packer(source, packed.matrix.bands.front());
    std::vector<std::byte> made(packer.strips() * packer.strip_bytes());

    const Memory panels = device_.allocate(packed.memory.size());
    const Memory strips = device_.allocate(made.size());
    staging_.upload(panels.data(), packed.memory.data(), packed.memory.size());
    staging_.finish();
    launch_retile(device_.steps(), retiling_of(packed.matrix.bands.front(), columns, panels.data(), strips.data()));
    device_.drain();
    staging_.download(std::array{std::span(strips.data(), made.size())}, made.data());

    std::vector<std::byte> expected(packer.strip_bytes());
    for (int strip = 0; strip < packer.strips(); ++strip) {
      packer.pack(strip, expected.data());
      for (std::size_t at = strip_header_bytes(packer.form()); at < expected.size(); ++at) {
        ASSERT_EQ(made[strip * expected.size() + at], expected[at]) << "strip " << strip << ", byte " << at;
      }
    }
  }

  Device device_{CudaOptions()};
  Staging staging_{device_};
};

/// The last panel, strip and tile are partly empty, where the format allows that.
TEST_F(CudaRetiling, GivesThePackersBytesForEveryFormat) {
  for (const WeightFormat format : testing::every_format()) {
    for (const int rows : {37, 59}) {
      expect_packers_strips(format, rows, round_up(301, facts_of(format).columns), {.tile_columns = 64});
    }
  }
}

TEST_F(CudaRetiling, ScalesMayHaveAnyTypeAndSpan) {
  using enum WeightFormat;
  for (const WeightFormat format : {affine3, affine6, uint2, uint4, int4, int8, fp8}) {
    for (const auto& [type, span] : {std::pair{f16, 32}, {f32, 96}, {bf16, 128}, {f16, 256}, {f32, 416}}) {
      expect_packers_strips(format, 21, 416, {.format = type, .tile_rows = 8, .tile_columns = span});
    }
  }
  expect_packers_strips(nvfp4, 37, 400, {.divides = true});
}

}  // namespace
}  // namespace quire::cuda
