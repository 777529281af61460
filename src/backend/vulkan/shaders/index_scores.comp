// An indexer's score of one stored row. A query's places count its pinned rows, and then its recent ones.

#version 460
#include "common.glsl"
#include "pages.glsl"

layout(local_size_x = kSegmentKeys) in;

layout(push_constant, scalar) uniform Arguments {
  Layer layer;
  Rows head_weights;
  Rows scores;
  Floats queries;
  Floats pinned_queries;
  int first_row;
  int chosen;
};

const int kHeadsAtOnce = 8;

void main() {
  int row = first_row + int(gl_WorkGroupID.y);
  int place = int(gl_GlobalInvocationID.x);
  Sight sight = layer.sights.at[row];
  int pinned = sight.pinned.y - sight.pinned.x;
  int count = pinned + sight.recent.y - sight.recent.x;
  if (count <= chosen || place >= count) return;

  Address unit = unit_of(layer, sight, place < pinned ? sight.pinned.x + place : sight.recent.x + place - pinned, 0);
  Floats source = queries;
  if (place < pinned) source = pinned_queries;
  int heads = head_weights.width;
  precise float total = 0.0;
  for (int first = 0; first < heads; first += kHeadsAtOnce) {
    precise float sums[kHeadsAtOnce];
    [[unroll]] for (int at = 0; at < kHeadsAtOnce; ++at) sums[at] = 0.0;
    for (int dim = 0; dim < kDims; ++dim) {
      precise float element = latent_code(unit, dim) * scale_of(unit, false, 0, dim);
      [[unroll]] for (int at = 0; at < kHeadsAtOnce; ++at) {
        sums[at] = fma(element, source.at[(row * heads + min(first + at, heads - 1)) * kDims + dim], sums[at]);
      }
    }
    [[unroll]] for (int at = 0; at < kHeadsAtOnce; ++at) {
      if (first + at < heads) total = fma(row_of(head_weights, row).at[first + at], max(sums[at], 0.0), total);
    }
  }
  row_of(scores, int(gl_WorkGroupID.y)).at[place] = total;
}
