// The repacking kernels against `pack_row_by_row`, on bytes that are all random.

#include "backend/cpu/repack.h"

#include <gtest/gtest.h>

#include "random_matrix.h"

namespace quire::cpu {
namespace {

using enum WeightFormat;

/// Random rows at an odd address, with no memory after their last byte.
class RawRows {
 public:
  RawRows(WeightFormat format, int count, int columns, ScaleGrid grid = {})
      : rows{.format = format, .grid = grid, .row_stride = static_cast<std::size_t>(columns), .count = count},
        data_(random_bytes(1 + count * columns / facts_of(format).columns * facts_of(format).bytes)),
        scales_(random_bytes(1 + count * divide_up(columns, 32) * 4)),
        offsets_(random_bytes(scales_.size())) {
    rows.data = &data_[1];
    rows.grid.scales = &scales_[1];
    rows.grid.offsets = &offsets_[1];
    if (format != fp8) return;
    for (std::byte& code : data_) code = (code & std::byte{0x7F}) == std::byte{0x7F} ? std::byte{} : code;
  }

  RawRows(const RawRows&) = delete;

  std::byte& last_byte() { return data_.back(); }

  StoredRows rows;

 private:
  std::vector<std::byte> random_bytes(std::size_t count) {
    std::vector<std::byte> bytes(count);
    for (std::byte& byte : bytes) byte = static_cast<std::byte>(random_());
    return bytes;
  }

  std::mt19937 random_{1};
  std::vector<std::byte> data_;
  std::vector<std::byte> scales_;
  std::vector<std::byte> offsets_;
};

class Repack : public ::testing::TestWithParam<const Kernels*> {
 protected:
  /// Packs into memory that is not zeroed, expecting the bytes of `pack_row_by_row`. Gives how many panels the kernel
  /// took.
  static int repacked_panels(const MatrixSource& source) {
    const PackedMatrix shape = PackedMatrix::shaped_for(source);
    int repacked = 0;
    for (int index = 0; index < shape.panels(); ++index) {
      std::vector<std::byte> expected(shape.band_of(index).panel_bytes, std::byte{0x5A});
      pack_row_by_row(source, shape.panel_at(index, expected.data()));
      std::vector<std::byte> got(expected.size(), std::byte{0xA5});
      const Panel panel = shape.panel_at(index, got.data());
      if (try_repack(*GetParam(), source, panel)) {
        ++repacked;
      } else {
        pack_panel(source, panel);
      }
      EXPECT_EQ(got, expected) << "panel " << index;
    }
    return repacked;
  }
};

TEST_P(Repack, GivesTheSameBytesForEveryFormatWhateverTheStepBetweenRows) {
  constexpr std::array kWithoutPlans{gguf_nvfp4, nvfp4, affine2, affine3, uint2, uint3};
  for (const WeightFormat format : testing::every_format()) {
    SCOPED_TRACE(name_of(format));
    const int columns = 3 * std::max(32, facts_of(format).columns);
    const RawRows stored(format, 64, columns, {.format = bf16, .tile_columns = 64});
    const StoredRows& rows = stored.rows;
    EXPECT_EQ(repacked_panels({{rows.take(0, 32), rows.take(1, 32, 2), rows.take(63, 32, -1)}, columns}),
              std::ranges::count(kWithoutPlans, format) == 0 ? 3 : 0);
  }
}

TEST_P(Repack, TakesScalesFromEveryKindOfGrid) {
  for (const ScaleGrid& grid : std::initializer_list<ScaleGrid>{
           {.format = f16, .tile_columns = 32, .zeros = ZeroLayout::signed_bytes},
           {.format = f32, .tile_rows = 12, .tile_columns = 128, .zeros = ZeroLayout::middle},
           {.format = bf16, .tile_columns = 1024, .zeros = ZeroLayout::packed_columns},
           {.format = f16, .tile_columns = 64, .transposed_rows = 40, .zeros = ZeroLayout::gptq},
           {.format = f32, .tile_columns = 32, .exponents = true}}) {
    for (const WeightFormat format : {affine4, uint4, uint8, int8, fp8}) {
      SCOPED_TRACE(::testing::Message() << name_of(format) << ", tiles of " << grid.tile_columns);
      RawRows stored(format, 40, 160, grid);
      if (format == int8) stored.rows.layout = CodeLayout::signed_bytes;
      EXPECT_EQ(repacked_panels({{stored.rows.take(8, 32)}, 160}), 1);
    }
  }
}

TEST_P(Repack, TakesSomeColumnsOfWiderRows) {
  EXPECT_EQ(repacked_panels({{RawRows(bf16, 32, 77).rows}, 64}), 1);
  EXPECT_EQ(repacked_panels({{RawRows(q6_k, 32, 512).rows}, 256}), 1);
  EXPECT_EQ(repacked_panels({{RawRows(mxfp4, 32, 96).rows}, 64}), 1);
}

TEST_P(Repack, LeavesPanelsThatArePaddedMixedOrQuantised) {
  const RawRows stored(q8_0, 70, 64);
  EXPECT_EQ(repacked_panels({{stored.rows}, 64}), 2);
  EXPECT_EQ(repacked_panels({{stored.rows.take(50, 10), stored.rows.take(0, 54)}, 64}), 1);
  EXPECT_EQ(repacked_panels({{stored.rows}, 64, q4_0}), 0);
  EXPECT_EQ(repacked_panels({{RawRows(f16, 32, 77).rows}, 77}), 0);
}

TEST_P(Repack, LeavesRowsThatAreTransposedOrReordered) {
  RawRows transposed(f32, 32, 32);
  std::swap(transposed.rows.row_stride, transposed.rows.column_stride);
  EXPECT_EQ(repacked_panels({{transposed.rows}, 32}), 0);

  std::vector<int> order(32);
  std::iota(order.rbegin(), order.rend(), 0);
  RawRows reordered(int4, 32, 32);
  reordered.rows.order = order;
  EXPECT_EQ(repacked_panels({{reordered.rows}, 32}), 0);
}

TEST_P(Repack, LeavesAPanelOfFp8ThatHasANan) {
  RawRows stored(fp8, 64, 64);
  stored.last_byte() = std::byte{0xFF};
  EXPECT_EQ(repacked_panels({{stored.rows}, 64}), 1);
}

INSTANTIATE_TEST_SUITE_P(Sets, Repack, ::testing::ValuesIn(supported_kernels()),
                         [](const auto& test) { return std::string(test.param->name); });

}  // namespace
}  // namespace quire::cpu
