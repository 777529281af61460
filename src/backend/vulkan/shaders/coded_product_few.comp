// A product of integer weights with a few tokens, which is as quick as the weights can be read. A workgroup has one
// panel. Its strands of 32 invocations, one for each row, take the blocks by turns and leave their parts in shared
// memory. After each round, one strand for each token adds them in order.

#version 460
#include "common.glsl"
#include "coded_product.glsl"

const int kStrands = 8;
layout(local_size_x = 32 * kStrands) in;
layout(constant_id = 25) const int kTokens = 1;

const int kRoundBlocks = kTokens == 1 ? 4 * kStrands : 2 * kStrands;

shared float parts[kTokens][kRoundBlocks][32];
shared float scales[kTokens][kRoundBlocks];

void main() {
  Tile tile = own_tile(kTokens);
  if (tile.count == 0) return;
  Piece piece = pieces.at[tile.matrix];
  if (piece.panels == 0ul) return;

  int lane = int(gl_LocalInvocationIndex) % 32;
  int strand = int(gl_LocalInvocationIndex) / 32;
  int row = int(gl_WorkGroupID.x) * 32 + lane;
  CodedBlocks token_blocks[kTokens];
  [[unroll]] for (int token = 0; token < kTokens; ++token) {
    token_blocks[token] = coded_input_at(tile.first + min(token, tile.count - 1));
  }

  precise float total = 0.0;
  int blocks = blocks_in(inputs.width);
  for (int first = 0; first < blocks; first += kRoundBlocks) {
    int count = min(kRoundBlocks, blocks - first);
    for (int at = strand; at < count; at += kStrands) {
      CodedBlock weights = load_coded(piece, row, first + at);
      [[unroll]] for (int token = 0; token < kTokens; ++token) {
        CodedBlock values = token_blocks[token].at[first + at];
        parts[token][at][lane] = part_of(weights, values);
        if (lane == 0) scales[token][at] = values.terms.x;
      }
    }
    barrier();
    if (strand < tile.count) {
      for (int at = 0; at < count; ++at) total = fma(parts[strand][at][lane], scales[strand][at], total);
    }
    barrier();
  }
  if (strand < tile.count && row < rows) finish(piece, tile.first + strand, row, total);
}
