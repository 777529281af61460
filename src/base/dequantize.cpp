#include "base/dequantize.h"

#include <cstring>

#include "base/error.h"
#include "base/half.h"

namespace quire {

void dequantize_row(const StoredRows& rows, int index, int columns, float* out) {
  check(is_float(rows.format), "only floats are widened");
  const std::size_t bytes = float_bytes(rows.format);
  for (int column = 0; column < columns; ++column) {
    const std::byte* element = rows.data + (rows.row(index) * rows.row_stride + column * rows.column_stride) * bytes;
    std::uint32_t bits = 0;
    std::memcpy(&bits, element, bytes);
    out[column] = rows.format == WeightFormat::f32   ? std::bit_cast<float>(bits)
                  : rows.format == WeightFormat::f16 ? from_f16(bits)
                                                     : from_bf16(bits);
  }
}

}  // namespace quire
