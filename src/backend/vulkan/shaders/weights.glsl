// Reads the panels of backend/packing.h, in which the 32 rows' words lie side by side, so that neighbouring invocations
// read neighbouring words. Here floats and fp8 come in such words too, with a row's columns in order.

layout(constant_id = 0) const int kKind = 0;
layout(constant_id = 1) const int kBits = 32;
layout(constant_id = 2) const int kZero = 0;
layout(constant_id = 3) const bool kOffsets = false;
layout(constant_id = 4) const int kFactorBits = 0;
layout(constant_id = 5) const int kFactorZero = 0;
layout(constant_id = 6) const int kGroupColumns = 32;
layout(constant_id = 7) const int kScaleType = 0;
layout(constant_id = 8) const int kSpanBlocks = 1;
layout(constant_id = 9) const int kHeaderBytes = 0;
layout(constant_id = 10) const bool kHasLevels = false;
layout(constant_id = 11) const uint kLevels0 = 0;  // The level of each code, a byte each.
layout(constant_id = 12) const uint kLevels1 = 0;
layout(constant_id = 13) const uint kLevels2 = 0;
layout(constant_id = 14) const uint kLevels3 = 0;

// The kinds. One more, above these, is for all integer codes.
const int kF32 = 0;
const int kF16 = 1;
const int kBf16 = 2;
const int kFp8 = 3;
const int kExponent = 3;  // Scales' types are the first three kinds, or this.

const int kScaleBits = kScaleType == kF32 ? 32 : kScaleType == kExponent ? 8 : 16;

CONSTANT_ARRAY(Words, uint, 4);

// Some panels of one matrix. There are none where `panels` is 0.
struct Piece {
  Address panels;
  Address bias;
};
CONSTANT_ARRAY(Pieces, Piece, 8);

// 32 columns of one row. Each half has a scale and an offset.
struct Block {
  Words words;
  vec2 scales;
  vec2 offsets;
};

float scale_at(Words header, int index) {
  uint bits = header.at[index * kScaleBits / 32] >> (index * kScaleBits % 32);
  if (kScaleType == kF16) return unpackHalf2x16(bits).x;
  if (kScaleType == kBf16) return uintBitsToFloat(bits << 16);
  if (kScaleType == kF32) return uintBitsToFloat(bits);
  bits &= 0xFFu;
  return uintBitsToFloat(bits < 2u ? 0x200000u << bits : (bits - 1u) << 23);
}

int factor_at(Words header, int lane, int index) {
  int first = kScaleBits * (kOffsets ? 2 : 1) + lane;
  int bit = index * kFactorBits;
  uint bits = header.at[first + bit / 32 * 32] >> (bit % 32);
  if (bit % 32 + kFactorBits > 32) bits |= header.at[first + bit / 32 * 32 + 32] << (32 - bit % 32);
  return int(bits & ((1u << kFactorBits) - 1u));
}

Block open_block(Address panels, int panel_bytes, int row, int block) {
  int lane = row % 32;
  int span = block / kSpanBlocks;
  Address panel = panels + uint64_t(row / 32) * uint64_t(panel_bytes);
  Words words = Words(panel + uint64_t((span + 1) * kHeaderBytes + block * kBits * 128 + lane * 4));
  if (kKind < kFp8) return Block(words, vec2(1.0), vec2(0.0));

  Words header = Words(panel + uint64_t(span * (kHeaderBytes + kSpanBlocks * kBits * 128)));
  precise vec2 scales = vec2(scale_at(header, lane));
  precise vec2 offsets = vec2(kOffsets ? scale_at(header, 32 + lane) : 0.0);
  if (kFactorBits != 0) {
    int first = block % kSpanBlocks * 32 / kGroupColumns;
    int second = first + 16 / kGroupColumns;
    int groups = 256 / kGroupColumns;
    scales *= vec2(factor_at(header, lane, first) - kFactorZero, factor_at(header, lane, second) - kFactorZero);
    if (kOffsets) offsets *= vec2(factor_at(header, lane, groups + first), factor_at(header, lane, groups + second));
  }
  return Block(words, scales, offsets);
}

uvec4 bytes_of(uint word) {
  return (uvec4(word) >> uvec4(0, 8, 16, 24)) & 0xFFu;
}

uint low_bits(int count) {
  return ((1u << count) - 1u) * 0x01010101u;
}

uvec4 levels_of(uvec4 codes) {
  bvec4 odd = notEqual(codes & 4u, uvec4(0));
  uvec4 words = mix(mix(uvec4(kLevels0), uvec4(kLevels1), odd), mix(uvec4(kLevels2), uvec4(kLevels3), odd),
                    greaterThanEqual(codes, uvec4(8)));
  return (words >> ((codes & 3u) * 8u)) & 0xFFu;
}

// e4m3. A subnormal one is made as a normal one less its leading 1, since a device may flush subnormal floats.
vec4 from_fp8(uvec4 codes) {
  bvec4 is_small = equal(codes & 0x78u, uvec4(0));
  vec4 normal = uintBitsToFloat(((codes & 0x7Fu) << 20) + mix(uvec4(120u << 23), uvec4(121u << 23), is_small));
  vec4 magnitude = mix(normal, normal - 0.015625, is_small);
  return uintBitsToFloat(floatBitsToUint(magnitude) | (codes & 0x80u) << 24);
}

// The weights of columns 4 * quad to 4 * quad + 3.
vec4 load_quad(Block block, int quad) {
  Words words = block.words;
  if (kKind == kF32) {
    int first = quad * 128;
    return uintBitsToFloat(uvec4(words.at[first], words.at[first + 32], words.at[first + 64], words.at[first + 96]));
  }
  if (kKind < kFp8) {
    uvec2 pairs = uvec2(words.at[quad * 64], words.at[quad * 64 + 32]);
    if (kKind == kF16) return vec4(unpackHalf2x16(pairs.x), unpackHalf2x16(pairs.y));
    return uintBitsToFloat(uvec4(pairs.x << 16, pairs.x & 0xFFFF0000u, pairs.y << 16, pairs.y & 0xFFFF0000u));
  }
  int bit = quad * kBits;
  int room = 8 - bit % 8;
  uint four = (words.at[bit / 8 * 32] >> (bit % 8)) & low_bits(min(room, kBits));
  if (room < kBits) four |= (words.at[bit / 8 * 32 + 32] & low_bits(kBits - room)) << room;
  uvec4 codes = kHasLevels ? levels_of(bytes_of(four)) : bytes_of(four);

  // Beside 2^23 an integer is the float's last bits, which spares a conversion.
  precise vec4 levels = uintBitsToFloat(codes | 0x4B000000u) - (8388608.0 + float(kZero));
  if (kKind == kFp8) levels = from_fp8(codes);
  vec4 scale = vec4(quad < 4 ? block.scales.x : block.scales.y);
  precise vec4 weights = kOffsets ? fma(levels, scale, vec4(quad < 4 ? block.offsets.x : block.offsets.y)) : levels * scale;
  return weights;
}
