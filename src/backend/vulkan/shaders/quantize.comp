// Rounds a product's inputs to 8 bits, as the CPU does. An invocation has one block of 32 columns.

#version 460
#include "common.glsl"
#include "coded.glsl"

layout(local_size_x = 64) in;

ARRAY(CodedBlocks, CodedBlock, 16);

layout(push_constant, scalar) uniform Arguments {
  Rows inputs;          // The first run of columns of each row.
  CodedBlocks outputs;  // [rows][runs][blocks]
  int runs;             // Heads, or visits to experts.
  int run_step;
};

const float kRounder = 12582912.0;  // Beside 1.5 * 2^23, a float's last bits are the nearest integer.
const float kNegligible = 7.8886091e-31;  // 2^-100

void main() {
  int row = int(gl_WorkGroupID.y);
  int place = int(gl_GlobalInvocationID.x);
  int blocks = blocks_in(inputs.width);
  if (place >= runs * blocks) return;

  // Magnitudes are compared as integers, so that a NaN reaches the scale, and then the logits.
  Floats run = row_of(inputs, row, place / blocks * run_step);
  vec4 values[8];
  uvec4 magnitudes = uvec4(0u);
  [[unroll]] for (int quad = 0; quad < 8; ++quad) {
    values[quad] = load_columns(run, place % blocks * 32 + quad * 4, inputs.width);
    magnitudes = max(magnitudes, floatBitsToUint(values[quad]) & 0x7FFFFFFFu);
  }
  float largest = uintBitsToFloat(max(max(magnitudes.x, magnitudes.y), max(magnitudes.z, magnitudes.w)));
  precise float inverse = largest > kNegligible ? 127.0 / largest : 0.0;
  precise float scale = largest / 127.0;

  uvec4 words[2];
  ivec2 sums = ivec2(0);
  [[unroll]] for (int quad = 0; quad < 8; ++quad) {
    precise vec4 rounded = fma(values[quad], vec4(inverse), vec4(kRounder));
    ivec4 codes = floatBitsToInt(rounded) - floatBitsToInt(kRounder);
    words[quad / 4][quad % 4] = word_of(uvec4(codes) & 0xFFu);
    sums[quad / 4] += codes.x + codes.y + codes.z + codes.w;
  }
  outputs.at[row * runs * blocks + place] = CodedBlock(words[0], words[1], vec4(scale, sums.x + sums.y, sums));
}
