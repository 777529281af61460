// Sorts a step's visits by expert, and cuts them into the tiles of a product. Their order within an expert is left to
// chance, since no token's sums depend on its neighbours.

#version 460
#include "common.glsl"

const int kInvocations = 128;
layout(local_size_x = kInvocations) in;
layout(constant_id = 0) const int kExperts = 1;

ARRAY(Tiles, ivec3, 4);  // An expert, a first place and a count.

layout(push_constant, scalar) uniform Arguments {
  Ints experts;
  Ints visits;
  Tiles tiles;
  int visit_count;
  int tile_count;
  int tile_tokens;
};

shared int counts[kExperts];
shared int next_places[kExperts];

void main() {
  int first = int(gl_LocalInvocationIndex);
  for (int expert = first; expert < kExperts; expert += kInvocations) counts[expert] = 0;
  barrier();
  for (int visit = first; visit < visit_count; visit += kInvocations) atomicAdd(counts[experts.at[visit]], 1);
  barrier();

  int place = 0;
  int tile = 0;
  for (int expert = 0; expert < kExperts; ++expert) {
    int count = counts[expert];
    if (expert % kInvocations == first) {
      next_places[expert] = place;
      for (int done = 0; done < count; done += tile_tokens) {
        tiles.at[tile + done / tile_tokens] = ivec3(expert, place + done, min(tile_tokens, count - done));
      }
    }
    place += count;
    tile += (count + tile_tokens - 1) / tile_tokens;
  }
  for (int unused = tile + first; unused < tile_count; unused += kInvocations) tiles.at[unused] = ivec3(0);
  barrier();
  for (int visit = first; visit < visit_count; visit += kInvocations) {
    visits.at[atomicAdd(next_places[experts.at[visit]], 1)] = visit;
  }
}
