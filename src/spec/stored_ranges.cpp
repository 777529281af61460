#include "spec/stored_ranges.h"

#include "base/index.h"
#include "spec/weight_codes.h"

namespace quire {
namespace {

bool keeps_scales_in_blocks(WeightFormat format) {
  return !is_float(format) && format < WeightFormat::mxfp4;
}

StoredRange range_of_codes(const StoredRows& rows, std::size_t columns) {
  const std::size_t first = rows.first;
  const std::size_t last = rows.row(rows.count - 1);
  if (keeps_scales_in_blocks(rows.format)) {
    const FormatFacts facts = facts_of(rows.format);
    const std::size_t blocks = rows.row_stride / facts.columns;
    return {first * blocks * facts.bytes,
            (last * blocks + divide_up<std::size_t>(columns, facts.columns)) * facts.bytes};
  }
  const std::size_t bits = coding_of(rows.format).bits;
  if (rows.layout == CodeLayout::awq) {
    return {first / 8 * 4, (last / 8 + (columns - 1) * divide_up<std::size_t>(rows.column_stride, 8) + 1) * 4};
  }
  if (rows.layout == CodeLayout::gptq) {
    return {first * 4, (last + (divide_up<std::size_t>(columns * bits, 32) - 1) * rows.column_stride + 1) * 4};
  }
  const std::size_t end = last * rows.row_stride + (columns - 1) * rows.column_stride + 1;
  return {first * rows.row_stride * bits / 8, divide_up<std::size_t>(end * bits, 8)};
}

/// The tiles of a grid that some rows lie in.
struct TouchedTiles {
  TouchedTiles(const StoredRows& rows, std::size_t columns, std::size_t tile_columns)
      : first_row(rows.first / rows.grid.tile_rows),
        last_row(rows.row(rows.count - 1) / rows.grid.tile_rows),
        spans(divide_up(columns, tile_columns)),
        stride(divide_up(rows.row_stride, tile_columns)) {}

  StoredRange row_by_row(std::size_t bytes) const {
    return {first_row * stride * bytes, (last_row * stride + spans) * bytes};
  }

  std::size_t first_row;
  std::size_t last_row;
  std::size_t spans;
  std::size_t stride;
};

StoredRange range_of_zero_points(const StoredRows& rows, const TouchedTiles& tiles) {
  const std::size_t bits = coding_of(rows.format).bits;
  switch (rows.grid.zeros) {
    case ZeroLayout::middle:
      return {};
    case ZeroLayout::bytes:
    case ZeroLayout::signed_bytes:
      return tiles.row_by_row(1);
    case ZeroLayout::packed_columns:
      return {tiles.first_row * bits / 32 * tiles.stride * 4,
              (((tiles.last_row + 1) * bits - 1) / 32 * tiles.stride + tiles.spans) * 4};
    default:
      return {0, divide_up<std::size_t>(rows.grid.transposed_rows * bits, 32) * tiles.spans * 4};
  }
}

}  // namespace

std::array<StoredRange, 3> ranges_of(const StoredRows& rows, int columns) {
  const StoredRange codes = range_of_codes(rows, columns);
  if (is_float(rows.format) || keeps_scales_in_blocks(rows.format)) return {codes};
  const Coding coding = coding_of(rows.format);
  if (rows.format == WeightFormat::nvfp4)
    return {codes, TouchedTiles(rows, columns, coding.group_columns).row_by_row(1)};

  const Scaling scaling = Scaling::of(rows);
  const TouchedTiles tiles(rows, columns, scaling.columns);
  const auto in_grid = [&](std::size_t bytes) -> StoredRange {
    if (rows.grid.transposed_rows == 0) return tiles.row_by_row(bytes);
    return {tiles.first_row * bytes, (tiles.last_row + (tiles.spans - 1) * rows.grid.transposed_rows + 1) * bytes};
  };
  const StoredRange scales = in_grid(rows.grid.exponents ? 1 : scaling.bytes());
  if (!coding.offsets) return {codes, scales};
  return {codes, scales, scaling.zero_points ? range_of_zero_points(rows, tiles) : in_grid(scaling.bytes())};
}

}  // namespace quire
