#include "spec/grid_rows.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/index.h"

namespace quire {
namespace {

/// Field `index` of a stream of bits, whose words lie `stride` words apart.
std::uint32_t field_in_words(const std::byte* from, std::size_t stride, std::size_t index, int bits) {
  const auto word = [&](std::size_t bit) -> std::uint64_t { return element_at(from, bit / 32 * stride, 4); };
  const std::size_t first = index * bits;
  return (word(first) | word(first + bits - 1) << 32) >> first % 32 & ((1U << bits) - 1);
}

/// Where in its word AWQ keeps a row: the even ones come first.
constexpr int awq_shift(std::size_t row) {
  return static_cast<int>(row % 2 * 16 + row % 8 / 2 * 4);
}

/// Codes that follow one another, from the lowest bit up. It reads no byte beyond the last code's.
template <int kBits>
void unpack_stream(const std::byte* __restrict from, int count, std::uint8_t* __restrict codes) {
  constexpr int kCodes = 8 % kBits == 0 ? 8 / kBits : 8;
  constexpr int kBytes = kCodes * kBits / 8;
  using Run = std::conditional_t<kBytes == 1, std::uint8_t, std::uint64_t>;
  const auto unpack = [&](int run, int bytes, int wanted) {
    Run bits = 0;
    std::memcpy(&bits, from + run * kBytes, bytes);
    for (int at = 0; at < wanted; ++at) codes[run * kCodes + at] = bits >> at * kBits & ((1 << kBits) - 1);
  };
  for (int run = 0; run < count / kCodes; ++run) unpack(run, kBytes, kCodes);
  if (const int rest = count % kCodes; rest != 0) unpack(count / kCodes, divide_up(rest * kBits, 8), rest);
}

void unpack_stream(const std::byte* from, int bits, int count, std::uint8_t* codes) {
  switch (bits) {
    case 2:
      return unpack_stream<2>(from, count, codes);
    case 3:
      return unpack_stream<3>(from, count, codes);
    case 4:
      return unpack_stream<4>(from, count, codes);
    case 5:
      return unpack_stream<5>(from, count, codes);
    case 6:
      return unpack_stream<6>(from, count, codes);
    default:
      return unpack_stream<8>(from, count, codes);
  }
}

/// Copies words that lie `stride` words apart, unless they are those of the last call. Each is a cache miss.
void gather_words(const std::byte* from, std::size_t stride, int count, RowCodes::Scratch& scratch) {
  if (scratch.words_from == from) return;
  scratch.words_from = from;
  scratch.words.resize(count);
  for (int at = 0; at < count; ++at) scratch.words[at] = element_at(from, at * stride, 4);
}

/// In the order in which they are stored.
void read_stored_codes(const StoredRows& rows, std::size_t number, RowCodes& row, std::uint8_t* __restrict codes) {
  const int bits = coding_of(rows.format).bits;
  const int columns = row.columns;
  if (rows.layout == CodeLayout::awq) {
    gather_words(rows.data + number / 8 * 4, divide_up<std::size_t>(rows.column_stride, 8), columns, row.scratch);
    const std::uint32_t* words = row.scratch.words.data();
    for (int column = 0; column < columns; ++column) codes[column] = words[column] >> awq_shift(number) & 15;
  } else if (rows.layout == CodeLayout::gptq) {
    gather_words(rows.data + number * 4, rows.column_stride, divide_up(columns * bits, 32), row.scratch);
    unpack_stream(reinterpret_cast<const std::byte*>(row.scratch.words.data()), bits, columns, codes);
  } else if (rows.column_stride != 1) {
    const std::byte* from = rows.data + number * rows.row_stride;
    for (int column = 0; column < columns; ++column) codes[column] = element_at(from, column * rows.column_stride, 1);
  } else {
    unpack_stream(rows.data + number * rows.row_stride * bits / 8, bits, columns, codes);
    if (rows.layout != CodeLayout::signed_bytes) return;
    for (int column = 0; column < columns; ++column) codes[column] ^= 0x80;
  }
}

/// The kernels take NVFP4's factors to be numbers without a sign, so a sign passes to the codes and NaN to the scale.
void read_nvfp4_scales(const StoredRows& rows, std::size_t number, RowCodes& row) {
  constexpr int kGroup = coding_of(WeightFormat::nvfp4).group_columns;
  std::ranges::fill(row.scales, std::bit_cast<std::uint32_t>(rows.grid.tensor_scale));
  const std::byte* factors = rows.grid.scales + number * divide_up<std::size_t>(rows.row_stride, kGroup);
  for (int first = 0; first < row.columns; first += kGroup) {
    const auto factor = std::to_integer<std::uint8_t>(factors[first / kGroup]);
    const bool is_number = (factor & 0x7F) != 0x7F;
    row.factors[first / kGroup] = is_number ? factor & 0x7F : 0;
    if (!is_number) row.scales[first / row.scaling.columns] = GridRow::kNotANumber;
    for (int at = 0; factor >= 0x80 && at < kGroup; ++at) row.codes[first + at] ^= 8;
  }
}

std::size_t tiles_in_row(const StoredRows& rows) {
  return divide_up<std::size_t>(rows.row_stride, Scaling::of(rows).columns);
}

}  // namespace

int zero_point_of(const StoredRows& rows, std::size_t tile_row, int tile_column) {
  const ScaleGrid& grid = rows.grid;
  const int bits = coding_of(rows.format).bits;
  const std::uint32_t mask = (1U << bits) - 1;
  const std::uint32_t middle = 1U << (bits - 1);
  const auto own_byte = [&] { return element_at(grid.offsets, tile_row * tiles_in_row(rows) + tile_column, 1); };
  const auto own_stream = [&] {
    return grid.offsets + divide_up<std::size_t>(grid.transposed_rows * bits, 32) * tile_column * 4;
  };
  switch (grid.zeros) {
    case ZeroLayout::bytes:
      return own_byte() & mask;
    case ZeroLayout::signed_bytes:
      return (own_byte() + middle) & mask;
    case ZeroLayout::packed_columns:
      return field_in_words(grid.offsets + tile_column * 4, tiles_in_row(rows), tile_row, bits);
    case ZeroLayout::awq:
      return element_at(own_stream(), tile_row / 8, 4) >> awq_shift(tile_row) & mask;
    case ZeroLayout::gptq:
      return field_in_words(own_stream(), 1, tile_row, bits);
    case ZeroLayout::gptq_less_ones:
      if (bits != 3) {
        const std::uint32_t word = element_at(own_stream(), tile_row * bits / 32, 4) + 0xFFFFFFFFU / mask;
        return word >> tile_row * bits % 32 & mask;
      }
      [[fallthrough]];
    case ZeroLayout::gptq_less_one:
      return (field_in_words(own_stream(), 1, tile_row, bits) + 1) & mask;
    default:
      return middle;
  }
}

GridRow::GridRow(const StoredRows& rows, int index)
    : rows_(&rows),
      grid_(rows.grid),
      scaling_(Scaling::of(rows)),
      tile_row_(rows.row(index) / grid_.tile_rows),
      first_(grid_.transposed_rows == 0 ? tile_row_ * tiles_in_row(rows) : tile_row_),
      step_(std::max<std::size_t>(grid_.transposed_rows, 1)) {}

void read_grid_row(const StoredRows& rows, int index, RowCodes& row) {
  const std::size_t number = rows.row(index);
  if (rows.order.empty()) {
    read_stored_codes(rows, number, row, row.codes.data());
  } else {
    row.scratch.codes.resize(row.columns);
    read_stored_codes(rows, number, row, row.scratch.codes.data());
    std::ranges::transform(rows.order, row.codes.begin(), [&](int column) { return row.scratch.codes[column]; });
  }
  if (rows.format == WeightFormat::nvfp4) return read_nvfp4_scales(rows, number, row);

  const GridRow grid(rows, index);
  const bool has_offsets = coding_of(rows.format).offsets;
  for (int span = 0; span < row.spans(); ++span) {
    row.scales[span] = grid.scale(span);
    if (has_offsets) row.offsets[span] = grid.offset(span);
  }
}

}  // namespace quire
