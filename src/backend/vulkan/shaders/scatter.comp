// Writes some words of an array. No word is named twice.

#version 460
#include "common.glsl"

layout(local_size_x = 64) in;

struct Edit {
  int word;
  int value;
};
CONSTANT_ARRAY(Edits, Edit, 8);

layout(push_constant, scalar) uniform Arguments {
  Ints words;
  Edits edits;
  uint count;
  uint workgroups;
};

void main() {
  for (uint at = gl_GlobalInvocationID.x; at < count; at += workgroups * gl_WorkGroupSize.x) {
    words.at[edits.at[at].word] = edits.at[at].value;
  }
}
