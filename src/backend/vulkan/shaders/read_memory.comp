// Reads memory as quickly as the device can, to measure its bandwidth.

#version 460
#include "common.glsl"

layout(local_size_x = 256) in;

CONSTANT_ARRAY(Vectors, uvec4, 16);

layout(push_constant, scalar) uniform Arguments {
  Address memory;  // 64 KiB for each workgroup.
  Ints result;
};

void main() {
  Vectors own = Vectors(memory + uint64_t(gl_WorkGroupID.x) * 65536ul);
  uvec4 sum = uvec4(0);
  [[unroll]] for (uint turn = 0u; turn < 16u; ++turn) sum += own.at[turn * 256u + gl_LocalInvocationIndex];
  // This keeps the reads from being optimised away.
  if (sum.x + sum.y + sum.z + sum.w == 0x12345679u) result.at[0] = 1;
}
