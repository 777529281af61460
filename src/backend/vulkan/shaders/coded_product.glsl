// What the two kernels for integer weights share, and their one order of sums, which is the CPU's. For each block
//
//     dot   = sum of (level - zero) * activation code           exact, for each group of columns
//     part  = scale * dot + offset * sum of activation codes    one FMA after another, over the groups
//     total = fma(part, activation scale, total)                in column order

#extension GL_EXT_spirv_intrinsics : require

#include "product.glsl"
#include "coded.glsl"

CONSTANT_ARRAY(CodedBlocks, CodedBlock, 16);

// OpSDot on four signed bytes, which Debian 12's glslang has no function for. Every Vulkan 1.3 device has it: as one
// instruction, or else as the driver's own multiplications.
spirv_instruction(extensions = ["SPV_KHR_integer_dot_product"], capabilities = [6018, 6019], id = 4450)
int dot_bytes(uint left, uint right, spirv_literal int packing);

// Levels that would not fit a signed byte are lowered by this.
const int kLowered = kBits == 8 || kZero == 128 ? 128 : 0;

// All blocks of one token's inputs.
CodedBlocks coded_input_at(int place) {
  int run = visit_at(place) / visits_per_input * heads + int(gl_WorkGroupID.z);
  return CodedBlocks(coded_inputs + 48ul * uint64_t(run * blocks_in(inputs.width)));
}

CodedBlock load_coded(Piece piece, int row, int number) {
  Block block = open_block(piece, panel_bytes, row, number);
  uvec4 words[2];
  [[unroll]] for (int quad = 0; quad < 8; ++quad) {
    words[quad / 4][quad % 4] = load_levels(block, quad) ^ uint(kLowered) * 0x01010101u;
  }
  precise vec2 offsets = kZeroPoints ? -block.zero * block.scales : block.offsets;
  return CodedBlock(words[0], words[1], vec4(block.scales, offsets));
}

int dot_half(uvec4 left, uvec4 right) {
  return dot_bytes(left.x, right.x, 0) + dot_bytes(left.y, right.y, 0) + dot_bytes(left.z, right.z, 0) +
         dot_bytes(left.w, right.w, 0);
}

// From a dot product of lowered levels. All of these are integers below 2^24, and so exact.
float less_zero(int lowered_dot, float sum) {
  precise float result = kZero == kLowered ? float(lowered_dot) : fma(sum, float(kLowered - kZero), float(lowered_dot));
  return result;
}

float part_of(CodedBlock weights, CodedBlock values) {
  int low = dot_half(weights.low, values.low);
  int high = dot_half(weights.high, values.high);
  bool is_whole = kGroupColumns == 32;
  float sum = is_whole ? values.terms.y : values.terms.z;
  precise float part = less_zero(is_whole ? low + high : low, sum) * weights.terms.x;
  if (kOffsets) part = fma(sum, weights.terms.z, part);
  if (is_whole) return part;
  part = fma(less_zero(high, values.terms.w), weights.terms.y, part);
  if (kOffsets) part = fma(values.terms.w, weights.terms.w, part);
  return part;
}
