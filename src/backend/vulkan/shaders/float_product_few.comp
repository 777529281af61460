// A product of float weights with a few tokens, which is as quick as the weights can be read. A workgroup has one
// panel: an invocation for each row of each strand. The four invocations of a subgroup's quad each load a quarter of a
// block's inputs, and pass them round.

#version 460
#extension GL_KHR_shader_subgroup_quad : require
#include "common.glsl"
#include "float_product.glsl"

layout(local_size_x = 32 * kStrands) in;
layout(constant_id = 25) const int kTokens = 1;

shared float strands[kTokens][kStrands][32];

// The lane of a broadcast must be a constant expression.
vec4 from_lane(vec4 values, int lane) {
  return lane == 0   ? subgroupQuadBroadcast(values, 0)
         : lane == 1 ? subgroupQuadBroadcast(values, 1)
         : lane == 2 ? subgroupQuadBroadcast(values, 2)
                     : subgroupQuadBroadcast(values, 3);
}

void main() {
  Tile tile = own_tile(kTokens);
  if (tile.count == 0) return;
  Piece piece = pieces.at[tile.matrix];
  if (piece.panels == 0ul) return;

  // Subgroups are full, so whatever their size, the invocations of a quad share a strand.
  int invocation = int(gl_SubgroupID * gl_SubgroupSize + gl_SubgroupInvocationID);
  int lane = invocation % 32;
  int strand = invocation / 32;
  int row = int(gl_WorkGroupID.x) * 32 + lane;

  Floats token_rows[kTokens];
  precise float sums[kTokens];
  [[unroll]] for (int token = 0; token < kTokens; ++token) {
    token_rows[token] = input_at(tile.first + min(token, tile.count - 1));
    sums[token] = 0.0;
  }
  int end = min((strand + 1) * strand_blocks(), blocks_in(inputs.width));
  for (int number = strand * strand_blocks(); number < end; ++number) {
    Block block = open_block(piece, panel_bytes, row, number);
    [[unroll]] for (int half_block = 0; half_block < 2; ++half_block) {
      vec4 own[kTokens];
      [[unroll]] for (int token = 0; token < kTokens; ++token) {
        own[token] = load_inputs(token_rows[token], number * 32 + half_block * 16 + lane % 4 * 4);
      }
      [[unroll]] for (int quad = 0; quad < 4; ++quad) {
        vec4 weights = load_quad(block, half_block * 4 + quad);
        [[unroll]] for (int token = 0; token < kTokens; ++token) {
          vec4 values = from_lane(own[token], quad);
          [[unroll]] for (int at = 0; at < 4; ++at) sums[token] = fma(weights[at], values[at], sums[token]);
        }
      }
    }
  }
  [[unroll]] for (int token = 0; token < kTokens; ++token) strands[token][strand][lane] = sums[token];
  barrier();

  int token = strand;
  if (token >= tile.count || row >= rows) return;
  precise float total = 0.0;
  [[unroll]] for (int other = 0; other < kStrands; ++other) total += strands[token][other][lane];
  finish(piece, tile.first + token, row, total);
}
