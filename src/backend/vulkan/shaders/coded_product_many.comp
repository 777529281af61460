// A product of integer weights with many tokens. A workgroup has 64 rows and 64 tokens. In each round it unpacks four
// blocks of each into shared memory, one to an invocation. Then an invocation multiplies 4 rows by 4 tokens.

#version 460
#include "common.glsl"
#include "coded_product.glsl"

const int kSide = 64;
const int kRoundBlocks = 4;
layout(local_size_x = kSide * kRoundBlocks) in;

shared CodedBlock round_weights[kRoundBlocks][kSide];
shared CodedBlock round_inputs[kSide][kRoundBlocks];

void main() {
  Tile tile = own_tile(kSide);
  if (tile.count == 0) return;
  Piece piece = pieces.at[tile.matrix];
  if (piece.panels == 0ul) return;

  // Neighbours load neighbouring rows of the weights, and neighbouring blocks of a token.
  int invocation = int(gl_LocalInvocationIndex);
  int first_row = int(gl_WorkGroupID.x) * kSide;
  int loaded_row = min(first_row + invocation % kSide, rows - 1);
  CodedBlocks loaded_token = coded_input_at(tile.first + min(invocation / kRoundBlocks, tile.count - 1));

  // Its rows lie 16 apart, so that neighbours read different banks.
  int own_row = invocation % 16;
  int own_token = invocation / 16 * 4;
  precise mat4 totals = mat4(0.0);  // [tokens][rows]

  int blocks = blocks_in(inputs.width);
  for (int first = 0; first < blocks; first += kRoundBlocks) {
    round_weights[invocation / kSide][invocation % kSide] =
        load_coded(piece, loaded_row, min(first + invocation / kSide, blocks - 1));
    round_inputs[invocation / kRoundBlocks][invocation % kRoundBlocks] =
        loaded_token.at[min(first + invocation % kRoundBlocks, blocks - 1)];
    barrier();
    for (int at = 0; at < min(kRoundBlocks, blocks - first) && own_token < tile.count; ++at) {
      CodedBlock weights[4];
      [[unroll]] for (int row = 0; row < 4; ++row) weights[row] = round_weights[at][own_row + 16 * row];
      [[unroll]] for (int token = 0; token < 4; ++token) {
        CodedBlock values = round_inputs[own_token + token][at];
        [[unroll]] for (int row = 0; row < 4; ++row) {
          totals[token][row] = fma(part_of(weights[row], values), values.terms.x, totals[token][row]);
        }
      }
    }
    barrier();
  }
  finish_square(piece, tile, own_token, first_row + own_row, totals);
}
