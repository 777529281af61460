// Lists, in order, the indices of the tokens that an indexer scored highest. Of equals, the earliest win.

#version 460
#include "common.glsl"
#include "pages.glsl"

const int kInvocations = 128;
layout(local_size_x = kInvocations) in;

layout(push_constant, scalar) uniform Arguments {
  Rows scores;
  Rows chosen;
  Sights sights;
  int first_row;
};

shared int reaching[32];
shared ivec2 tallies[kInvocations];  // Of those above the threshold, and those at it.

uint rank_at(int place) {
  return uint(sort_key(row_of(scores, int(gl_WorkGroupID.x)).at[place])) ^ 0x80000000u;
}

void main() {
  int row = first_row + int(gl_WorkGroupID.x);
  int invocation = int(gl_LocalInvocationIndex);
  Sight sight = sights.at[row];
  int pinned = sight.pinned.y - sight.pinned.x;
  int count = pinned + sight.recent.y - sight.recent.x;
  if (count <= chosen.width) return;

  // The highest threshold that enough of them reach, a bit at a time.
  if (invocation < 32) reaching[invocation] = 0;
  barrier();
  uint threshold = 0u;
  for (int bit = 31; bit >= 0; --bit) {
    uint tried = threshold | 1u << bit;
    int own = 0;
    for (int place = invocation; place < count; place += kInvocations) own += rank_at(place) >= tried ? 1 : 0;
    if (own > 0) atomicAdd(reaching[bit], own);
    barrier();
    if (reaching[bit] >= chosen.width) threshold = tried;
  }

  int stretch = (count + kInvocations - 1) / kInvocations;
  int first = invocation * stretch;
  int end = min(first + stretch, count);
  ivec2 tally = ivec2(0);
  for (int place = first; place < end; ++place) tally += ivec2(rank_at(place) > threshold, rank_at(place) == threshold);
  tallies[invocation] = tally;
  barrier();
  if (first >= end) return;

  ivec2 before = ivec2(0);
  int equals = chosen.width;
  for (int other = 0; other * stretch < count; ++other) {
    if (other < invocation) before += tallies[other];
    equals -= tallies[other].x;
  }
  int at = before.x + min(before.y, equals);
  for (int place = first; place < end; ++place) {
    if (rank_at(place) < threshold || (rank_at(place) == threshold && before.y++ >= equals)) continue;
    Ints(Address(row_of(chosen, row))).at[at++] = place < pinned ? sight.pinned.x + place : sight.recent.x + place - pinned;
  }
}
