// Attention of up to kQueries queries of one KV head over one segment of keys: an output, a highest score and a sum for
// each. A score is one chain of FMAs over the dimensions, and an output one chain over the keys, so neither depends on
// which queries share the pass. A slot that none of them may see is never read.

#version 460
#include "common.glsl"
#include "pages.glsl"

layout(local_size_x = kSegmentKeys) in;
layout(constant_id = 8) const int kQueries = 8;

// Consecutive rows of one sequence, against one segment.
struct Task {
  int first_row;
  int rows;
  int start;  // A token's index; or for chosen keys, a place in the row's list.
  int is_pinned;
  int is_chosen;
  int first_partial;  // Counted in rows.
};
CONSTANT_ARRAY(Tasks, Task, 4);

layout(push_constant, scalar) uniform Arguments {
  Layer layer;
  Rows chosen;
  Tasks tasks;
  Floats queries;
  Floats pinned_queries;
  Floats partials;  // [rows of each task][heads][kValueDims + 2]
  int heads;
};

const int kParts = kSegmentKeys / 8;

shared float query_values[kDims][kQueries];
shared float weights[kSegmentKeys][kQueries];
shared float part_highs[kParts][kQueries];
shared float part_sums[kParts][kQueries];
shared Address units[kSegmentKeys];  // 0 for a key that is not seen.
shared int slots[kSegmentKeys];
shared int first_seen;
shared int end_seen;

Task task;
int sharing;
int first_query;
int query_count;

int row_for(int query) {
  return (first_query + min(query, query_count - 1)) / sharing;
}

int head_for(int query) {
  return int(gl_WorkGroupID.y) * sharing + (first_query + min(query, query_count - 1)) % sharing;
}

int partial_for(int query) {
  return ((task.first_partial + row_for(query)) * heads + head_for(query)) * (kValueDims + 2);
}

// Leaves each query's score for this invocation's key in `weights`, or kLowest where it may not see that.
void score(int key) {
  int index = task.start + key;
  if (task.is_chosen != 0) index = index < chosen.width ? Ints(Address(row_of(chosen, task.first_row))).at[index] : -1;
  uint seen_by = 0u;
  [[unroll]] for (int query = 0; query < kQueries; ++query) {
    int row = task.first_row + row_for(query);
    ivec2 range = task.is_pinned != 0 ? layer.sights.at[row].pinned : layer.sights.at[row].recent;
    if (index >= range.x && index < range.y) seen_by |= 1u << query;
  }

  Address unit = 0ul;
  int slot = index % kPageTokens;
  precise float scores[kQueries];
  [[unroll]] for (int query = 0; query < kQueries; ++query) scores[query] = 0.0;
  if (seen_by != 0u) {
    unit = unit_of(layer, layer.sights.at[task.first_row], index, int(gl_WorkGroupID.y));
    atomicMin(first_seen, key);
    atomicMax(end_seen, key + 1);
    for (int group = 0; group < kDims; group += kGroupDims) {
      float scale = scale_of(unit, false, slot, group);
      for (int dim = group; dim < group + kGroupDims; ++dim) {
        precise float element = key_code(unit, slot, dim) * scale;
        [[unroll]] for (int query = 0; query < kQueries; ++query) {
          scores[query] = fma(element, query_values[dim][query], scores[query]);
        }
      }
    }
  }
  units[key] = unit;
  slots[key] = slot;
  [[unroll]] for (int query = 0; query < kQueries; ++query) {
    weights[key][query] = (seen_by >> query & 1u) != 0u ? scores[query] : kLowest;
  }
}

// Turns the scores into weights. An invocation has 8 keys of one query.
void weigh(int invocation) {
  int query = invocation % kQueries;
  int part = invocation / kQueries;
  if (part < kParts) {
    float high = kLowest;
    for (int key = part * 8; key < part * 8 + 8; ++key) high = max(high, weights[key][query]);
    part_highs[part][query] = high;
  }
  barrier();
  float highest = kLowest;
  if (part < kParts) {
    for (int other = 0; other < kParts; ++other) highest = max(highest, part_highs[other][query]);
    precise float sum = 0.0;
    for (int key = part * 8; key < part * 8 + 8; ++key) {
      precise float weight = weights[key][query] == kLowest ? 0.0 : exp(weights[key][query] - highest);
      weights[key][query] = weight;
      sum += weight;
    }
    part_sums[part][query] = sum;
  }
  barrier();
  if (invocation >= query_count) return;
  precise float total = 0.0;
  for (int other = 0; other < kParts; ++other) total += part_sums[other][query];
  partials.at[partial_for(query) + kValueDims] = highest;
  partials.at[partial_for(query) + kValueDims + 1] = total;
}

void add_values(int dim) {
  precise float sums[kQueries];
  [[unroll]] for (int query = 0; query < kQueries; ++query) sums[query] = 0.0;
  for (int key = first_seen; key < end_seen; ++key) {
    Address unit = units[key];
    if (unit == 0ul) continue;
    precise float element = value_code(unit, slots[key], dim) * scale_of(unit, true, slots[key], dim);
    [[unroll]] for (int query = 0; query < kQueries; ++query) sums[query] = fma(element, weights[key][query], sums[query]);
  }
  [[unroll]] for (int query = 0; query < kQueries; ++query) {
    if (query < query_count) partials.at[partial_for(query) + dim] = sums[query];
  }
}

void main() {
  task = tasks.at[gl_WorkGroupID.x];
  sharing = heads / layer.kv_heads;
  first_query = int(gl_WorkGroupID.z) * kQueries;
  query_count = min(task.rows * sharing - first_query, kQueries);
  if (query_count <= 0) return;

  int invocation = int(gl_LocalInvocationIndex);
  Floats source = queries;
  if (task.is_pinned != 0) source = pinned_queries;
  for (int at = invocation; at < kQueries * kDims; at += kSegmentKeys) {
    int query = at / kDims;
    query_values[at % kDims][query] =
        source.at[((task.first_row + row_for(query)) * heads + head_for(query)) * kDims + at % kDims];
  }
  if (invocation == 0) {
    first_seen = kSegmentKeys;
    end_seen = 0;
  }
  barrier();
  score(invocation);
  barrier();
  weigh(invocation);
  for (int dim = invocation; dim < kValueDims; dim += kSegmentKeys) add_values(dim);
}
