// Writes a token's key or value of one head, or its latent row, to its slot.

#version 460
#include "common.glsl"
#include "pages.glsl"
#include "head.glsl"

layout(local_size_x = kHeadInvocations) in;

layout(push_constant, scalar) uniform Arguments {
  Layer layer;
  Rows keys;    // Or a latent row's first part,
  Rows values;  // and its second.
};

shared uint codes[kDims];

// As base/half.h rounds: to the nearest, ties to even, and at most to the largest. packHalf2x16 would round as the
// driver likes.
uint to_half(float value) {
  uint bits = floatBitsToUint(value);
  uint magnitude = min(bits & 0x7FFFFFFFu, floatBitsToUint(65504.0));
  uint exponent = magnitude >> 23;
  bool is_normal = exponent > 112u;
  uint wide = is_normal ? magnitude - (112u << 23) : (magnitude & 0x7FFFFFu) | 0x800000u;
  uint dropped = is_normal ? 13u : min(126u - exponent, 25u);
  return (bits >> 16 & 0x8000u) | (wide + (1u << (dropped - 1u)) - 1u + (wide >> dropped & 1u)) >> dropped;
}

// The scale takes a sign, so that the largest element lands on the lowest code, which has no opposite.
void quantize(Address unit, bool is_value, int slot, int dim) {
  int bits = kBits == 8 ? 8 : kLatent ? 5 : is_value ? 4 : 6;
  float high = 0.0;
  float depth = 0.0;
  for (int at = 0; at < kGroupDims; ++at) {
    float other = head[dim / kGroupDims * kGroupDims + at];
    high = max(high, other);
    depth = max(depth, -other);
  }
  precise float exact_scale = (high > depth ? high : -depth) * (-1.0 / 128.0);
  uint scale = to_half(exact_scale);
  if (dim % kGroupDims == 0) Halves(unit).at[scale_place(is_value, slot, dim)] = uint16_t(scale);
  precise float step = unpackHalf2x16(scale).x * float(1 << (8 - bits));
  precise float code = step == 0.0 ? 0.0 : roundEven(head[dim] / step);
  int lowest = -(1 << (bits - 1));
  codes[dim] = uint(int(clamp(code, float(lowest), float(-lowest - 1))));
}

void put_byte(Address unit, int at, uint bits) {
  Bytes(unit).at[at] = uint8_t(bits & 0xFFu);
}

void put_narrow_row(Address row, int dim) {
  if (dim % 32 < 16) put_byte(row, dim / 32 * 16 + dim % 16, (codes[dim] >> 1 & 15u) | codes[dim + 16] >> 1 << 4);
  if (dim % 8 != 0) return;
  uint low = 0u;
  for (int at = 0; at < 8; ++at) low |= (codes[dim + at] & 1u) << at;
  put_byte(row, kDims / 2 + dim / 8, low);
}

void put_narrow_head(Address tile, bool is_value, int slot, int dim) {
  if (dim >= kDims / 2) return;
  int at = is_value ? kValuesOffset + slot * kDims / 2 + dim : dim * kPageTokens + slot;
  put_byte(tile, at, (codes[dim] & 15u) | codes[dim + kDims / 2] << 4);
  if (is_value || dim >= kDims / 4) return;
  uint high = 0u;
  for (int part = 0; part < 4; ++part) high |= (codes[part * kDims / 4 + dim] >> 4 & 3u) << 2 * part;
  put_byte(tile, (kDims / 2 + dim) * kPageTokens + slot, high);
}

void main() {
  int number = int(gl_WorkGroupID.x);
  int row = int(gl_WorkGroupID.y);
  bool is_value = gl_WorkGroupID.z == 1u;
  Rows first_part = keys;
  if (is_value) first_part = values;
  load_head(first_part, values, row, number, layer.kv_heads);

  Sight sight = layer.sights.at[row];
  Address unit = unit_of(layer, sight, sight.index, number);
  int slot = sight.index % kPageTokens;
  int first = int(gl_LocalInvocationIndex);
  if (kBits != 16) {
    for (int dim = first; dim < kDims; dim += kHeadInvocations) quantize(unit, is_value, slot, dim);
    barrier();
  }
  for (int dim = first; dim < kDims; dim += kHeadInvocations) {
    int at = kLatent ? dim : is_value ? kValuesOffset * 8 / kBits + slot * kDims + dim : dim * kPageTokens + slot;
    if (kBits == 16) Halves(unit).at[at] = uint16_t(to_half(head[dim]));
    if (kBits == 8) put_byte(unit, at, codes[dim]);
    if (kBits == 4 && kLatent) put_narrow_row(unit, dim);
    if (kBits == 4 && !kLatent) put_narrow_head(unit, is_value, slot, dim);
  }
}
