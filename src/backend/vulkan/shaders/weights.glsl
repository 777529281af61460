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
layout(constant_id = 15) const int kFactorKind = 0;
layout(constant_id = 16) const int kFactorShift = 0;
layout(constant_id = 17) const bool kZeroPoints = false;
layout(constant_id = 18) const bool kDivides = false;
layout(constant_id = 19) const int kEntryColumns = 0;  // Of a codebook, as are the next three. It is 0 for none.
layout(constant_id = 20) const int kHighBits = 0;
layout(constant_id = 21) const int kHighBitsAt = 0;
layout(constant_id = 22) const bool kSigns = false;
layout(constant_id = 23) const int kFactorsAt = 0;
layout(constant_id = 24) const int kBlockBytes = 0;

// The kinds. One more, above these, is for all integer codes.
const int kF32 = 0;
const int kF16 = 1;
const int kBf16 = 2;
const int kFp8 = 3;
const int kExponent = 3;  // Scales' types are the first three kinds, or this.

// Of Coding::Factors.
const int kOddFactors = 1;
const int kE4m3Factors = 2;

const int kScaleBits = kScaleType == kF32 ? 32 : kScaleType == kExponent ? 8 : 16;

CONSTANT_ARRAY(Words, uint, 4);

// Some panels of one matrix. There are none where `panels` is 0.
struct Piece {
  Address panels;
  Address bias;
  Address codebook;
};
CONSTANT_ARRAY(Pieces, Piece, 8);

// 32 columns of one row. Each half has a scale and an offset.
struct Block {
  Words words;
  vec2 scales;
  vec2 offsets;
  float zero;
  Words codebook;
  uint high_bits;  // Of its even indices from bit 0, and of its odd ones from bit 16.
};

float scale_at(Words header, int index) {
  uint bits = header.at[index * kScaleBits / 32] >> (index * kScaleBits % 32);
  if (kScaleType == kF16) return unpackHalf2x16(bits).x;
  if (kScaleType == kBf16) return uintBitsToFloat(bits << 16);
  if (kScaleType == kF32) return uintBitsToFloat(bits);
  bits &= 0xFFu;
  return uintBitsToFloat(bits < 2u ? 0x200000u << bits : (bits - 1u) << 23);
}

// e4m3. A subnormal one is made as a normal one less its leading 1, since a device may flush subnormal floats.
vec4 from_fp8(uvec4 codes) {
  bvec4 is_small = equal(codes & 0x78u, uvec4(0));
  vec4 normal = uintBitsToFloat(((codes & 0x7Fu) << 20) + mix(uvec4(120u << 23), uvec4(121u << 23), is_small));
  precise vec4 magnitude = mix(normal, normal - 0.015625, is_small);
  return uintBitsToFloat(floatBitsToUint(magnitude) | (codes & 0x80u) << 24);
}

int factor_at(Words header, int lane, int index) {
  int first = kFactorsAt / 4 + lane;
  int bit = index * kFactorBits;
  uint bits = header.at[first + bit / 32 * 32] >> (bit % 32);
  if (bit % 32 + kFactorBits > 32) bits |= header.at[first + bit / 32 * 32 + 32] << (32 - bit % 32);
  return int(bits & ((1u << kFactorBits) - 1u));
}

vec2 factor_values(ivec2 factors) {
  precise vec2 values = vec2(kFactorKind == kOddFactors ? 2 * factors + 1 : factors - kFactorZero);
  if (kFactorKind == kE4m3Factors) values = from_fp8(uvec4(factors, 0, 0)).xy;
  values *= uintBitsToFloat(uint(127 - kFactorShift) << 23);
  return values;
}

Block open_block(Piece piece, int panel_bytes, int row, int block) {
  int lane = row % 32;
  int span = block / kSpanBlocks;
  Address panel = piece.panels + uint64_t(row / 32) * uint64_t(panel_bytes);
  Words words = Words(panel + uint64_t((span + 1) * kHeaderBytes + block * kBlockBytes + lane * 4));
  if (kKind < kFp8) return Block(words, vec2(1.0), vec2(0.0), 0.0, Words(piece.codebook), 0u);

  Words header = Words(panel + uint64_t(span * (kHeaderBytes + kSpanBlocks * kBlockBytes)));
  precise vec2 scales = vec2(scale_at(header, lane));
  precise vec2 offsets = vec2(kOffsets && !kZeroPoints ? scale_at(header, 32 + lane) : 0.0);
  float zero = float(kZeroPoints ? int((header.at[kScaleBits + lane / 4] >> (lane % 4 * 8)) & 0xFFu) : kZero);
  if (kFactorBits != 0) {
    int first = block % kSpanBlocks * 32 / kGroupColumns;
    int second = first + 16 / kGroupColumns;
    int groups = 256 / kGroupColumns;
    precise vec2 factors = factor_values(ivec2(factor_at(header, lane, first), factor_at(header, lane, second)));
    scales = kDivides ? factors / scales : factors * scales;
    if (kOffsets) offsets *= vec2(factor_at(header, lane, groups + first), factor_at(header, lane, groups + second));
  }
  uint high_bits = 0u;
  if (kHighBits != 0) {
    int bit = block % kSpanBlocks * (kEntryColumns == 8 ? 2 : 4) * kHighBits;
    high_bits = header.at[kHighBitsAt / 4 + bit / 16 * 32 + lane] >> (bit % 16);
  }
  return Block(words, scales, offsets, zero, Words(piece.codebook), high_bits);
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

// Each of the next two gives the codes of a quad of columns, a byte each.
uint packed_codes(Words words, int quad) {
  int bit = quad * kBits;
  int room = 8 - bit % 8;
  uint four = (words.at[bit / 8 * 32] >> (bit % 8)) & low_bits(min(room, kBits));
  if (room < kBits) four |= (words.at[bit / 8 * 32 + 32] & low_bits(kBits - room)) << room;
  return four;
}

uint indexed_codes(Block block, int quad) {
  bool is_pair = kEntryColumns == 8;
  int entry = is_pair ? quad / 2 : quad;
  uint low = (block.words.at[entry / 4 * 32] >> (entry % 2 * 16 + entry % 4 / 2 * 8)) & 0xFFu;
  uint high = (block.high_bits >> (entry % 2 * 16 + entry / 2 * kHighBits)) & ((1u << kHighBits) - 1u);
  uint four = (block.codebook.at[low | high << 8] >> (is_pair ? quad % 2 * 4 : 0)) & low_bits(4);
  if (kSigns) four |= ((block.words.at[is_pair ? 32 : 64] >> (quad % 2 * 4 + quad / 2)) & low_bits(1)) << 3;
  return four;
}

// The levels of columns 4 * quad to 4 * quad + 3, a byte each.
uint load_levels(Block block, int quad) {
  uint four = kEntryColumns != 0 ? indexed_codes(block, quad) : packed_codes(block.words, quad);
  return kHasLevels ? word_of(levels_of(bytes_of(four))) : four;
}

// The weights of those columns.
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
  uvec4 codes = bytes_of(load_levels(block, quad));
  precise vec4 levels = kKind == kFp8 ? from_fp8(codes) : vec4(codes) - block.zero;
  vec4 scale = vec4(quad < 4 ? block.scales.x : block.scales.y);
  vec4 offset = vec4(quad < 4 ? block.offsets.x : block.offsets.y);
  precise vec4 weights = kOffsets && !kZeroPoints ? fma(levels, scale, offset) : levels * scale;
  return weights;
}
