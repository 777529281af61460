// Writes keys and values in the formats of KvFormat, and takes queries and outputs to and from the basis of the codes.

#include <algorithm>
#include <cstring>

#include "backend/cpu/kernels.h"
#include "backend/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/simd/store_kv.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd/codes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quire::cpu::HWY_NAMESPACE {
namespace {

void copy_padded(const KvFormat& format, const float* head, float* out) {
  std::fill(std::copy_n(head, format.head_dim, out), out + format.dims(), 0.0F);
}

/// `scales` points at this slot's first scale.
void quantize_head(const KvFormat& format, const float* head, int bits, std::uint16_t* scales, std::uint8_t* codes) {
  const int size = format.group_dims();
  for (int group = 0; group < format.groups(); ++group) {
    scales[group * kPageTokens] = quantize_group(head + group * size, size, bits, codes + group * size);
  }
}

void store_halves(const KvFormat& format, const float* key, const float* value, int slot, std::byte* tile) {
  const int dims = format.dims();
  auto* keys = reinterpret_cast<std::uint16_t*>(tile) + slot;
  auto* values = reinterpret_cast<std::uint16_t*>(tile + format.values_offset()) + slot * dims;
  std::array<std::uint16_t, kMaxHeadDim> halves;
  for (int dim = 0; dim < dims; dim += kLanes) {
    store_f16(load(key + dim), &halves[dim]);
    store_f16(load(value + dim), values + dim);
  }
  for (int dim = 0; dim < dims; ++dim) keys[dim * kPageTokens] = halves[dim];
}

void store_codes(const KvFormat& format, const float* key, const float* value, int slot, std::byte* tile) {
  const int dims = format.dims();
  std::array<std::uint8_t, kMaxHeadDim> key_codes;
  std::array<std::uint8_t, kMaxHeadDim> value_codes;
  auto* scales = reinterpret_cast<std::uint16_t*>(tile + format.scales_offset()) + slot;
  quantize_head(format, key, format.key_bits(), scales, key_codes.data());
  quantize_head(format, value, format.bits, scales + format.groups() * kPageTokens, value_codes.data());

  auto* keys = reinterpret_cast<std::uint8_t*>(tile) + slot;
  auto* values = reinterpret_cast<std::uint8_t*>(tile + format.values_offset()) + slot * dims * format.bits / 8;
  if (format.bits == 8) {
    for (int dim = 0; dim < dims; ++dim) keys[dim * kPageTokens] = key_codes[dim];
    std::memcpy(values, value_codes.data(), dims);
    return;
  }
  const int half = dims / 2;
  for (int dim = 0; dim < half; ++dim) {
    keys[dim * kPageTokens] = (key_codes[dim] & 0xF) | key_codes[half + dim] << 4;
    values[dim] = (value_codes[dim] & 0xF) | value_codes[half + dim] << 4;
  }
  const int quarter = dims / 4;
  for (int dim = 0; dim < quarter; ++dim) {
    int high_bits = 0;
    for (int part = 0; part < 4; ++part) high_bits |= (key_codes[part * quarter + dim] >> 4 & 3) << 2 * part;
    keys[(half + dim) * kPageTokens] = high_bits;
  }
}

}  // namespace

void store_kv(const KvFormat& format, const float* key, const float* value, Slot slot, std::byte* tile) {
  std::array<float, kMaxHeadDim> padded_key;
  std::array<float, kMaxHeadDim> padded_value;
  copy_padded(format, key, padded_key.data());
  copy_padded(format, value, padded_value.data());
  if (format.bits == 16) return store_halves(format, padded_key.data(), padded_value.data(), slot.value(), tile);
  spread_outliers(padded_key.data(), format.dims());
  spread_outliers(padded_value.data(), format.dims());
  store_codes(format, padded_key.data(), padded_value.data(), slot.value(), tile);
}

void prepare_query(const KvFormat& format, const float* query, float scale, float* out) {
  copy_padded(format, query, out);
  for (int dim = 0; dim < format.head_dim; ++dim) out[dim] *= scale;
  if (format.bits != 16) spread_outliers(out, format.dims());
}

void finish_query(const KvFormat& format, float* total, float* out) {
  if (format.bits != 16) spread_outliers(total, format.dims());
  const float inverse = 1 / total[format.dims() + 1];
  for (int dim = 0; dim < format.head_dim; ++dim) out[dim] = total[dim] * inverse;
}

}  // namespace quire::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
