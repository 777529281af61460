// Adds one row's update by its adapter. The weights are as backend/low_rank.h has them.

#version 460
#include "common.glsl"

layout(local_size_x = 128) in;

layout(push_constant, scalar) uniform Arguments {
  Rows inputs;
  Rows outputs;
  Ints words;
  Ints adapters;  // Of each row.
};

const int kThreads = 128;
const int kSums = 16;
const int kRankAtOnce = kThreads / kSums;
const int kHeaderWords = 3;
const int kMostRank = 512;

shared float sums[kThreads];
shared float inner[kMostRank];

float weight_at(int first_word, int column) {
  vec2 pair = unpackHalf2x16(uint(words.at[first_word + column / 2]));
  return column % 2 == 0 ? pair.x : pair.y;
}

void main() {
  int row = int(gl_WorkGroupID.y);
  int own = int(gl_LocalInvocationIndex);
  int adapter = adapters.at[row];
  if (adapter < 0) return;
  int rank = words.at[adapter * kHeaderWords];
  int a = words.at[adapter * kHeaderWords + 1];
  float scale = intBitsToFloat(words.at[adapter * kHeaderWords + 2]);
  int a_words = 16 * blocks_in(inputs.width);
  int b_words = 16 * blocks_in(outputs.width);
  int b = a + rank * a_words;

  for (int first = 0; first < rank; first += kRankAtOnce) {
    int index = first + own / kSums;
    precise float sum = 0.0;
    for (int column = own % kSums; index < rank && column < inputs.width; column += kSums) {
      sum = fma(weight_at(a + index * a_words, column), row_of(inputs, row).at[column], sum);
    }
    sums[own] = sum;
    barrier();
    if (own % kSums == 0 && index < rank) {
      precise float total = 0.0;
      for (int at = 0; at < kSums; ++at) total += sums[own + at];
      total *= scale;
      inner[index] = total;
    }
    barrier();
  }
  for (int column = own; column < outputs.width; column += kThreads) {
    precise float sum = row_of(outputs, row).at[column];
    for (int index = 0; index < rank; ++index) sum = fma(weight_at(b + index * b_words, column), inner[index], sum);
    row_of(outputs, row).at[column] = sum;
  }
}
