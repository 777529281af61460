#include "spec/dequantize.h"

#include <cmath>
#include <fstream>
#include <set>
#include <string>

#include <gtest/gtest.h>

#include "spec/weight_codes.h"
#include "support/support.h"

namespace quire {
namespace {

/// GGUF's MXFP4 and NVFP4 share their names with those of safetensors, so the fixture gives them others.
WeightFormat format_named(const std::string& name) {
  for (int index = kWeightFormats - 1; index >= 0; --index) {
    if (name_of(static_cast<WeightFormat>(index)) == name) return static_cast<WeightFormat>(index);
  }
  return name == "gguf_nvfp4" ? WeightFormat::gguf_nvfp4 : WeightFormat::gguf_mxfp4;
}

template <typename Element>
std::vector<Element> read(std::istream& file, std::size_t count) {
  std::vector<Element> elements(count);
  file.read(reinterpret_cast<char*>(elements.data()), count * sizeof(Element));
  return elements;
}

TEST(Dequantize, EveryFormatGivesTheWeightsOfItsOwnTools) {
  std::ifstream file(testing::fixture("weight_formats.bin"), std::ios::binary);
  std::set<WeightFormat> seen;
  for (std::string name, scale_type; file >> name >> scale_type;) {
    StoredRows rows{.format = format_named(name), .grid = {.format = format_named(scale_type)}};
    std::array<std::size_t, 3> sizes{};
    file >> rows.count >> rows.row_stride >> rows.grid.tile_rows >> rows.grid.tile_columns;
    (file >> sizes[0] >> sizes[1] >> sizes[2]).ignore();
    const auto codes = read<std::byte>(file, sizes[0]);
    const auto scales = read<std::byte>(file, sizes[1]);
    const auto offsets = read<std::byte>(file, sizes[2]);
    rows.data = codes.data();
    rows.grid.scales = scales.data();
    rows.grid.offsets = offsets.data();
    seen.insert(rows.format);

    const int columns = static_cast<int>(rows.row_stride);
    for (int row = 0; row < rows.count; ++row) {
      const auto expected = read<float>(file, columns);
      std::vector<float> weights(columns);
      dequantize_row(rows.take(row % 2, rows.count / 2 + 1, 2), row / 2, columns, weights.data());
      for (int at = 0; at < columns; ++at) {
        ASSERT_TRUE(weights[at] == expected[at] || (std::isnan(weights[at]) && std::isnan(expected[at])))
            << name << ' ' << scale_type << " at " << row << ", " << at << ": " << weights[at] << " for "
            << expected[at];
      }
    }
  }
  // All but the three floats, and nvfp4 and the six integers, which models/quantization_test.cpp has.
  EXPECT_EQ(seen.size(), kWeightFormats - 10);
}

TEST(Dequantize, Nvfp4KeepsTheSignOfAFactorAndItsNan) {
  std::array<std::uint8_t, 16> codes{};
  codes.fill(0xA7);                                       // 6 and -1.
  const std::array<std::uint8_t, 2> factors{0xC0, 0x7F};  // -2 and NaN.
  const StoredRows rows{.format = WeightFormat::nvfp4,
                        .data = reinterpret_cast<const std::byte*>(codes.data()),
                        .grid = {.scales = reinterpret_cast<const std::byte*>(factors.data()), .tensor_scale = 3},
                        .row_stride = 16,
                        .count = 2};
  std::array<float, 16> row{};
  dequantize_row(rows, 0, 16, row.data());
  EXPECT_EQ(row[14], -36);
  EXPECT_EQ(row[15], 6);
  dequantize_row(rows, 1, 16, row.data());
  EXPECT_TRUE(std::isnan(row[0]));
}

TEST(Dequantize, FloatsMayBeTransposed) {
  const std::array<std::uint16_t, 4> stored{0x3C00, 0x4000, 0xC200, 0xC040};
  StoredRows rows{.format = WeightFormat::f16,
                  .data = reinterpret_cast<const std::byte*>(stored.data()),
                  .row_stride = 1,
                  .column_stride = 2,
                  .count = 2};
  std::array<float, 2> row{};
  dequantize_row(rows, 0, 2, row.data());
  EXPECT_EQ(row, (std::array{1.0F, -3.0F}));
  rows.format = WeightFormat::bf16;
  dequantize_row(rows, 1, 2, row.data());
  EXPECT_EQ(row, (std::array{2.0F, -3.0F}));
}

}  // namespace
}  // namespace quire
