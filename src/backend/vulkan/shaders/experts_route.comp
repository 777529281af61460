// Chooses a row's experts and weighs them, as quire::Routing says. An expert's rank is the number that beat it.

#version 460
#include "common.glsl"

const int kInvocations = 64;
layout(local_size_x = kInvocations) in;
layout(constant_id = 0) const int kExperts = 1;

layout(push_constant, scalar) uniform Arguments {
  Rows scores;
  Ints experts;    // [rows][chosen], best first.
  Floats weights;  // Likewise.
  Address biases;
  Address scales;
  int chosen;
  int is_sigmoid;
  int is_normalized;
  int groups;
  int chosen_groups;
};

shared float own_scores[kExperts];
shared float merits[kExperts];
shared int group_keys[kExperts];
shared int order[kExperts];

const uint kMinusInfinity = 0xFF800000u;

void drop_worse_groups(int first) {
  int size = kExperts / groups;
  for (int group = first; group < groups; group += kInvocations) {
    float best = kLowest;
    float second = kLowest;
    for (int expert = group * size; expert < (group + 1) * size; ++expert) {
      second = max(second, min(best, merits[expert]));
      best = max(best, merits[expert]);
    }
    precise float both = best + second;
    group_keys[group] = sort_key(both);
  }
  barrier();
  for (int expert = first; expert < kExperts; expert += kInvocations) {
    int own = expert / size;
    int rank = 0;
    for (int group = 0; group < groups; ++group) {
      if (group_keys[group] > group_keys[own] || (group_keys[group] == group_keys[own] && group < own)) ++rank;
    }
    if (rank >= chosen_groups) merits[expert] = uintBitsToFloat(kMinusInfinity);
  }
  barrier();
}

float unnormalized(int expert) {
  precise float weight = is_sigmoid != 0 ? own_scores[expert] : exp(own_scores[expert] - own_scores[order[0]]);
  return weight;
}

void main() {
  int row = int(gl_WorkGroupID.x);
  int first = int(gl_LocalInvocationIndex);
  for (int expert = first; expert < kExperts; expert += kInvocations) {
    own_scores[expert] = activated(row_of(scores, row).at[expert], is_sigmoid != 0 ? kSigmoid : 0);
    precise float merit = own_scores[expert] + (biases != 0ul ? Floats(biases).at[expert] : 0.0);
    merits[expert] = merit;
  }
  barrier();
  if (chosen_groups < groups) drop_worse_groups(first);

  for (int expert = first; expert < kExperts; expert += kInvocations) {
    int own = sort_key(merits[expert]);
    int rank = 0;
    for (int other = 0; other < kExperts; ++other) {
      int key = sort_key(merits[other]);
      if (key > own || (key == own && other < expert)) ++rank;
    }
    order[rank] = expert;
  }
  barrier();

  for (int rank = first; rank < chosen; rank += kInvocations) {
    precise float total = is_sigmoid == 0 ? 0.0 : is_normalized != 0 ? 1e-20 : 1.0;
    int counted = is_normalized != 0 ? chosen : is_sigmoid != 0 ? 0 : kExperts;
    for (int other = 0; other < counted; ++other) total += unnormalized(order[other]);
    int expert = order[rank];
    experts.at[row * chosen + rank] = expert;
    precise float weight = unnormalized(expert) / total * (scales != 0ul ? Floats(scales).at[expert] : 1.0);
    weights.at[row * chosen + rank] = weight;
  }
}
