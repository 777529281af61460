// Samples one sequence's rows in order, by the rules of spec/sampling.h. The logits are only read: each pass adjusts
// them afresh.

#version 460
#include "common.glsl"
#include "logits.glsl"

struct Entry {
  Address state;  // A bias for each token, and then its marks; or 0.
  int slot;
  int first_output;
  int rows;
  float inverse_temperature;
  uint top_k;  // 1 is greedy, and 0 keeps all.
  uint top_p;  // In units of 2^-32, or kKeepsAll.
  float min_p;
  float repetition_penalty;
  float presence_penalty;
  float frequency_penalty;
};
CONSTANT_ARRAY(Entries, Entry, 8);
const uint kKeepsAll = ~0u;

struct Row {
  uint flags;
  int next;
  int mask;  // Or negative.
  uint random;
};
CONSTANT_ARRAY(SampleRows, Row, 4);
const uint kDraws = 1u;
const uint kStartsReply = 2u;
const uint kBansStops = 4u;

// A later row reads what an earlier one has counted.
layout(buffer_reference, scalar, buffer_reference_align = 16) coherent buffer Marks { uvec4 at[]; };
const uint kIsStop = 1u;
const uint kInPrompt = 2u;
const uint kOnceInReply = 4u;

CONSTANT_ARRAY(Masks, uint, 4);

layout(push_constant, scalar) uniform Arguments {
  Rows logits;
  Entries entries;
  SampleRows rows;
  Masks masks;
  Masks suppressed;  // For a reply's first token, and then for later ones.
  Ints last_tokens;
  Ints tokens;  // For each output row; negative for one that is not finite.
};

const int kMaskWords = (kVocabulary + 127) / 128 * 4;

// Penalties never take a logit beyond this, and suppression and a ban take it further down, in that order.
const float kExtreme = 1e30;

Entry entry;
Row row;

Marks marks() {
  return Marks(entry.state + 16ul * uint64_t(kQuads));
}

bvec4 has_bits(uvec4 words, uvec4 bits) {
  return notEqual(words & bits, uvec4(0u));
}

bvec4 in_mask(Masks all_masks, int mask, int quad) {
  return has_bits(uvec4(all_masks.at[mask * kMaskWords + quad / 8] >> quad % 8 * 4), uvec4(1u, 2u, 4u, 8u));
}

vec4 penalize(vec4 values, vec4 counts) {
  float penalty = entry.repetition_penalty;
  precise vec4 result = mix(values * penalty, values / penalty, greaterThan(values, vec4(0.0)));
  result -= entry.frequency_penalty * counts + entry.presence_penalty * min(counts, 1.0);
  return clamp(result, -kExtreme, kExtreme);
}

vec4 adjust(vec4 values, int quad) {
  precise vec4 result = values;
  uvec4 own = uvec4(0u);
  if (entry.state != 0ul) {
    own = marks().at[quad];
    result += Quads(entry.state).at[quad];
    result = mix(result, penalize(result, vec4(own / kOnceInReply)), greaterThanEqual(own, uvec4(kInPrompt)));
  }
  result = mix(result, vec4(-1.5 * kExtreme), in_mask(suppressed, (row.flags & kStartsReply) != 0u ? 0 : 1, quad));
  if ((row.flags & kBansStops) != 0u) result = mix(result, vec4(-2.0 * kExtreme), has_bits(own, uvec4(kIsStop)));
  if (row.mask >= 0) result = mix(vec4(-2.0 * kExtreme), result, in_mask(masks, row.mask, quad));
  return result;
}

shared int picked;

// Adds the masses that the filters keep of this invocation's stretch of tokens to `sum`. The token at which the sum
// passes `target` is picked.
uint64_t add_stretch(uint64_t cutoff, uint64_t sum, uint64_t target) {
  int stretch = (kQuads + kInvocations - 1) / kInvocations;
  for (int quad = invocation() * stretch; quad < min((invocation() + 1) * stretch, kQuads); ++quad) {
    vec4 values = logits_at(quad);
    [[unroll]] for (int lane = 0; lane < 4; ++lane) {
      int token = 4 * quad + lane;
      if (token < kVocabulary && rank_of(values[lane], token) >= cutoff) {
        float weight = weight_of(values[lane]);
        uint64_t before = sum;
        if (weight >= entry.min_p) sum += mass_of(weight);
        if (before <= target && target < sum) picked = token;
      }
    }
  }
  return sum;
}

int draw(uint64_t best) {
  highest = logit_of(best);
  inverse_temperature = entry.inverse_temperature;
  if (invocation() == 0) picked = token_of(best);

  // Top-k and then top-p, as a loop so that the search is compiled once.
  uint64_t cutoff = 0ul;
  for (int stage = entry.top_k != 0u ? 0 : 1; stage < (entry.top_p != kKeepsAll ? 2 : 1); ++stage) {
    cutoff = find_cutoff(cutoff, stage == 1, stage == 1 ? entry.top_p : entry.top_k);
  }

  uint64_t own = add_stretch(cutoff, 0ul, ~0ul);
  uint64_t total;
  uint64_t before = workgroup_scan(own, total) - own;
  uint64_t target = share_of(total, row.random);
  if (before <= target && target < before + own) add_stretch(cutoff, before, target);
  barrier();
  return picked;
}

void keep(int token) {
  last_tokens.at[entry.slot] = token;
  if (entry.state == 0ul) return;
  if (entry.repetition_penalty != 1.0 || entry.presence_penalty != 0.0 || entry.frequency_penalty != 0.0) {
    marks().at[token / 4] += kOnceInReply * uvec4(equal(ivec4(0, 1, 2, 3), ivec4(token % 4)));
  }
}

void main() {
  entry = entries.at[gl_WorkGroupID.x];
  for (int place = entry.first_output; place < entry.first_output + entry.rows; ++place) {
    row = rows.at[place];
    row_logits = Quads(Address(row_of(logits, place)));
    uint64_t best = find_best();
    int token = best == kNotFinite ? -1 : row.next;
    bool draws = best != kNotFinite && (row.flags & kDraws) != 0u;
    if (draws) token = token_of(best);
    if (draws && entry.top_k != 1u) token = draw(best);
    if (invocation() == 0) tokens.at[place] = token;
    if (invocation() == 0 && draws) keep(token);
    memoryBarrierBuffer();
    barrier();
    if (best == kNotFinite || token != row.next) break;
  }
}
