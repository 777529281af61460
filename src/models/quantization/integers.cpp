// What AWQ, GPTQ and compressed-tensors share: weight = (code - zero point) * scale.

#include <algorithm>
#include <cstring>
#include <numeric>

#include <fmt/format.h>

#include "models/quantization/methods.h"
#include "spec/grid_rows.h"
#include "spec/weight_codes.h"

namespace quire::quant {
namespace {

constexpr std::string_view kIntegerWidths = "integers of 2, 3, 4 or 8 bits";

/// For 4 and 8 bits. If all the bytes are equal, the first three rows stand for all: in AWQ's words, it takes that many
/// to see both halves of a byte.
bool holds_only_middles(const StoredRows& rows, const NamedTensor& zeros) {
  for (int tile_row = 0; tile_row < std::min(divide_up(rows.count, rows.grid.tile_rows), 3); ++tile_row) {
    if (zero_point_of(rows, tile_row, 0) != 1 << (coding_of(rows.format).bits - 1)) return false;
  }
  return std::equal(zeros.bytes.begin() + 1, zeros.bytes.end(), zeros.bytes.begin());
}

}  // namespace

std::optional<WeightFormat> integer_format(std::int64_t bits, bool symmetric) {
  using enum WeightFormat;
  if (bits == 2) return uint2;
  if (bits == 3) return uint3;
  if (bits == 4) return symmetric ? int4 : uint4;
  if (bits == 8) return symmetric ? int8 : uint8;
  return std::nullopt;
}

Form read_integer_form(const Config& section, std::string_view key, int fallback, bool symmetric, int group) {
  const int bits = section.get(key, fallback);
  const std::optional<WeightFormat> format = integer_format(bits, symmetric);
  if (!format) refuse(section, key, fmt::to_string(bits), kIntegerWidths);
  return {*format, 1, group};
}

int read_integer_bits(const StoredMatrix& matrix, const NamedTensor& codes, std::int64_t words) {
  const int said = coding_of(matrix.form.format).bits;
  const std::int64_t bits = words_for(matrix.columns, said) == words ? said : words * 32 / matrix.columns;
  if (!integer_format(bits, false)) {
    codes.reject_as_foreign(fmt::format("has {} bits for each of its {} columns, but Quire reads {}", bits,
                                        matrix.columns, kIntegerWidths));
  }
  return static_cast<int>(bits);
}

void choose_integer_format(const StoredMatrix& matrix, int bits, const NamedTensor* zeros, StoredRows& rows) {
  rows.format = integer_format(bits, false).value_or(rows.format);
  if (zeros == nullptr) rows.grid.zeros = ZeroLayout::middle;
  // Only a config's promise is checked, so that a plan that has no bytes to go by comes to the same format.
  const bool promised = !coding_of(matrix.form.format).offsets;
  if (zeros == nullptr || (promised && (zeros->bytes.empty() || holds_only_middles(rows, *zeros)))) {
    rows.format = integer_format(bits, true).value_or(rows.format);
  }
}

void read_column_order(const StoredMatrix& matrix, const std::string& name, StoredRows& rows) {
  if (!matrix.tensors.has(name)) return;
  const NamedTensor tensor = matrix.get(name, "I32", {matrix.columns});
  tensor.check_type("I32");
  const std::byte* stored = matrix.share(tensor, {matrix.columns});
  if (stored == nullptr) return;
  std::vector<int> groups(matrix.columns);
  std::memcpy(groups.data(), stored, groups.size() * sizeof(int));
  // compressed-tensors fills the tensor with -1 until it is used.
  if (std::ranges::count(groups, -1) == matrix.columns) return;

  const int size = rows.grid.tile_columns;
  std::vector<int> filled(divide_up(matrix.columns, size));
  std::vector<int> order(matrix.columns);
  for (int column = 0; column < matrix.columns; ++column) {
    const int group = groups[column];
    if (group < 0 || group >= std::ssize(filled) || filled[group] == std::min(size, matrix.columns - group * size)) {
      tensor.reject(fmt::format("does not put the columns in {} groups of {}, which is not supported; {}",
                                filled.size(), size, kOtherModels));
    }
    order[group * size + filled[group]++] = column;
  }
  if (!std::ranges::is_sorted(order)) rows.order = *matrix.orders.insert(std::move(order)).first;
}

}  // namespace quire::quant
