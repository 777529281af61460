// A product of float weights with many tokens. A workgroup has 64 rows and 64 tokens, and widens each block of weights
// once, into shared memory. An invocation has 4 rows and 4 tokens.

#version 460
#include "common.glsl"
#include "float_product.glsl"

layout(local_size_x = 256) in;

const int kSide = 64;

shared vec4 block_weights[8][kSide];  // [quads of columns][rows]
shared vec4 block_inputs[8][kSide];   // [quads of columns][tokens]

void main() {
  Tile tile = own_tile(kSide);
  if (tile.count == 0) return;
  Piece piece = pieces.at[tile.matrix];
  if (piece.panels == 0ul) return;

  int invocation = int(gl_LocalInvocationIndex);
  int first_row = int(gl_WorkGroupID.x) * kSide;
  int loaded_row = min(first_row + invocation % kSide, rows - 1);
  Floats loaded_token = input_at(tile.first + min(invocation / 4, tile.count - 1));

  // Its rows lie 16 apart, so that neighbours read neighbouring banks.
  int own_row = invocation % 16;
  int own_token = invocation / 16 * 4;
  precise mat4 totals = mat4(0.0);  // [tokens][rows]
  precise mat4 sums = totals;

  int blocks = blocks_in(inputs.width);
  for (int number = 0; number < blocks; ++number) {
    Block block = open_block(piece, panel_bytes, loaded_row, number);
    [[unroll]] for (int turn = 0; turn < 2; ++turn) {
      int quad = invocation / kSide * 2 + turn;
      block_weights[quad][invocation % kSide] = load_quad(block, quad);
      quad = invocation % 4 + turn * 4;
      block_inputs[quad][invocation / 4] = load_inputs(loaded_token, number * 32 + quad * 4);
    }
    barrier();
    for (int quad = 0; quad < 8 && own_token < tile.count; ++quad) {
      mat4 columns = transpose(mat4(block_weights[quad][own_row], block_weights[quad][own_row + 16],
                                    block_weights[quad][own_row + 32], block_weights[quad][own_row + 48]));
      [[unroll]] for (int token = 0; token < 4; ++token) {
        vec4 values = block_inputs[quad][own_token + token];
        [[unroll]] for (int at = 0; at < 4; ++at) sums[token] = fma(columns[at], vec4(values[at]), sums[token]);
      }
    }
    if ((number + 1) % strand_blocks() == 0 || number + 1 == blocks) {
      [[unroll]] for (int token = 0; token < 4; ++token) {
        totals[token] += sums[token];
        sums[token] = vec4(0.0);
      }
    }
    barrier();
  }
  finish_square(piece, tile, own_token, first_row + own_row, totals);
}
