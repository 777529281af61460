// Finds and reads a layer's pages, in the formats of spec/kv_format.h.

#extension GL_EXT_shader_16bit_storage : require
#extension GL_EXT_shader_8bit_storage : require

#include "pool.glsl"

layout(constant_id = 0) const bool kLatent = false;
layout(constant_id = 1) const int kBits = 16;
layout(constant_id = 2) const int kDims = 32;       // Padded.
layout(constant_id = 3) const int kValueDims = 32;  // Of a latent row, its first part.
layout(constant_id = 4) const int kGroupDims = 32;
layout(constant_id = 5) const int kValuesOffset = 0;
layout(constant_id = 6) const int kScalesOffset = 0;
layout(constant_id = 7) const int kUnitBytes = 0;  // A head's tile, or a latent row.

const int kPageTokens = 32;
const int kSegmentKeys = 128;

ARRAY(Bytes, uint8_t, 1);
ARRAY(Halves, uint16_t, 2);

// A row of the step, in one group: its sequence's page table, and the keys that it sees.
struct Sight {
  int table;  // The word at which it starts.
  int index;
  ivec2 recent;
  ivec2 pinned;
};
CONSTANT_ARRAY(Sights, Sight, 4);

struct Layer {
  Pool pool;
  Sights sights;
  int pinned_pages;
  int ring_pages;
  int block;
  int offset;
  int kv_heads;  // 1 for latent rows.
};

// The tile that holds a token of a head, or the token's latent row.
Address unit_of(Layer layer, Sight sight, int index, int head) {
  int page = index / kPageTokens;
  int place = page < layer.pinned_pages ? page : layer.pinned_pages + (page & layer.ring_pages - 1);
  Address block = block_of(layer.pool, layer.pool.words.at[sight.table + place], layer.block);
  return block + uint64_t(layer.offset + (kLatent ? index % kPageTokens : head) * kUnitBytes);
}

uint byte_at(Address unit, int at) {
  return uint(Bytes(unit).at[at]);
}

float half_at(Address unit, int at) {
  return unpackHalf2x16(uint(Halves(unit).at[at])).x;
}

float signed_byte(uint bits) {
  return float(int(bits << 24) >> 24);
}

// An element is its code times its group's scale.

float latent_code(Address row, int dim) {
  if (kBits == 16) return half_at(row, dim);
  if (kBits == 8) return signed_byte(byte_at(row, dim));
  uint high = byte_at(row, dim / 32 * 16 + dim % 16) >> (dim % 32 / 16 * 4);
  uint low = byte_at(row, kDims / 2 + dim / 8) >> (dim % 8);
  return signed_byte(high << 4 | (low & 1u) << 3);
}

float key_code(Address unit, int slot, int dim) {
  if (kLatent) return latent_code(unit, dim);
  if (kBits == 16) return half_at(unit, dim * kPageTokens + slot);
  if (kBits == 8) return signed_byte(byte_at(unit, dim * kPageTokens + slot));
  uint low = byte_at(unit, dim % (kDims / 2) * kPageTokens + slot) >> (dim / (kDims / 2) * 4);
  uint high = byte_at(unit, (kDims / 2 + dim % (kDims / 4)) * kPageTokens + slot) >> (dim / (kDims / 4) * 2);
  return signed_byte(high << 6 | (low & 15u) << 2);
}

float value_code(Address unit, int slot, int dim) {
  if (kLatent) return latent_code(unit, dim);
  if (kBits == 16) return half_at(unit, kValuesOffset / 2 + slot * kDims + dim);
  if (kBits == 8) return signed_byte(byte_at(unit, kValuesOffset + slot * kDims + dim));
  return signed_byte(byte_at(unit, kValuesOffset + slot * kDims / 2 + dim % (kDims / 2)) >> (dim / (kDims / 2) * 4) << 4);
}

// In halves.
int scale_place(bool of_value, int slot, int dim) {
  int group = dim / kGroupDims;
  return kScalesOffset / 2 + (kLatent ? group : ((of_value ? kDims / kGroupDims : 0) + group) * kPageTokens + slot);
}

float scale_of(Address unit, bool of_value, int slot, int dim) {
  return kBits == 16 ? 1.0 : half_at(unit, scale_place(of_value, slot, dim));
}
