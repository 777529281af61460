#include "spec/dequantize.h"

#include <cstring>

#include "base/half.h"
#include "spec/weight_codes.h"

namespace quire {
namespace {

template <typename Element, auto kWiden>
void widen(const StoredRows& rows, int index, int columns, float* out) {
  const std::byte* row = rows.data + rows.row(index) * rows.row_stride * sizeof(Element);
  const std::size_t stride = rows.column_stride * sizeof(Element);
  for (int column = 0; column < columns; ++column) {
    Element element;
    std::memcpy(&element, row + column * stride, sizeof element);
    out[column] = kWiden(element);
  }
}

float unchanged(float value) {
  return value;
}

}  // namespace

void dequantize_row(const StoredRows& rows, int index, int columns, float* out) {
  if (rows.format == WeightFormat::f32) return widen<float, unchanged>(rows, index, columns, out);
  if (rows.format == WeightFormat::f16) return widen<std::uint16_t, from_f16>(rows, index, columns, out);
  if (rows.format == WeightFormat::bf16) return widen<std::uint16_t, from_bf16>(rows, index, columns, out);
  RowCodes row(rows.format, Scaling::of(rows), columns);
  row.read(rows, index);
  row.evaluate(out);
}

}  // namespace quire
