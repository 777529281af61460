// Attention of up to kQueries queries of one KV head over one segment of keys: an output, a highest score and a sum for
// each. A score is one chain of FMAs over the dimensions, and an output one chain over the keys, so neither depends on
// which queries share the pass. A slot that none of them may see is never read.

#version 460
#include "common.glsl"
#include "pages.glsl"
#include "trails.glsl"

layout(local_size_x = kSegmentKeys) in;
layout(constant_id = 8) const int kQueries = 8;

struct Task {
  int first_row;
  int rows;
  int start;  // A token's index; or for chosen keys, a place in the row's list.
  bool is_pinned;
  bool is_chosen;
  int first_partial;  // Counted in rows.
};

layout(push_constant, scalar) uniform Arguments {
  Layer layer;
  Rows chosen;
  Trails trails;
  Floats queries;
  Floats pinned_queries;
  Floats partials;  // [rows of each task][heads][kValueDims + 2]
  int heads;
  int first_wave_row;
  int wave_rows;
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

int segments_before(int end) {
  return (end + kSegmentKeys - 1) / kSegmentKeys;
}

Task find_task(int number) {
  int last_row = first_wave_row;
  for (int end = first_wave_row + wave_rows; end - last_row > 1;) {
    int middle = (last_row + end) / 2;
    if (trails.at[middle].first_task <= number) last_row = middle;
    else end = middle;
  }
  Task found;
  found.rows = trails.at[last_row].rows;
  found.first_row = last_row + 1 - found.rows;
  Trail trail = trails.at[found.first_row];
  int segment = number - trail.first_task;
  found.first_partial = trail.first_partial + segment * found.rows;

  // The recent segments come last. All pinned keys end at one index.
  Sight first = layer.sights.at[found.first_row];
  int pinned_end = 0;
  for (int row = found.first_row; row <= last_row; ++row) pinned_end = max(pinned_end, layer.sights.at[row].pinned.y);
  int keys = first.pinned.y - first.pinned.x + first.recent.y - first.recent.x;
  found.is_chosen = chosen.width > 0 && keys > chosen.width;
  ivec2 recent = found.is_chosen ? ivec2(0, chosen.width) : ivec2(first.recent.x, layer.sights.at[last_row].recent.y);
  int pinned_segments = trail.segments - (segments_before(recent.y) - recent.x / kSegmentKeys);
  int first_pinned = found.is_chosen ? 0 : segments_before(pinned_end) - pinned_segments;
  found.is_pinned = segment < pinned_segments;
  found.start = kSegmentKeys * (segment + (found.is_pinned ? first_pinned : recent.x / kSegmentKeys - pinned_segments));
  return found;
}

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
  if (task.is_chosen) index = index < chosen.width ? Ints(Address(row_of(chosen, task.first_row))).at[index] : -1;
  uint seen_by = 0u;
  [[unroll]] for (int query = 0; query < kQueries; ++query) {
    int row = task.first_row + row_for(query);
    ivec2 range = task.is_pinned ? layer.sights.at[row].pinned : layer.sights.at[row].recent;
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
  task = find_task(int(gl_WorkGroupID.x));
  sharing = heads / layer.kv_heads;
  first_query = int(gl_WorkGroupID.z) * kQueries;
  query_count = min(task.rows * sharing - first_query, kQueries);
  if (query_count <= 0) return;

  int invocation = int(gl_LocalInvocationIndex);
  Floats source = queries;
  if (task.is_pinned) source = pinned_queries;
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
