// Scores one row's token against the model's own logits, and lists the likeliest tokens.

#version 460
#include "common.glsl"
#include "logits.glsl"

const int kMaxTopLogprobs = 20;

struct Request {
  int place;  // Among the output rows.
  int top;
};
CONSTANT_ARRAY(Requests, Request, 4);

struct TokenLogit {
  int token;
  float logit;
};

struct Score {
  uint64_t mass;
  float logit;
  float highest;
  TokenLogit top[kMaxTopLogprobs];
};
ARRAY(Scores, Score, 8);

layout(push_constant, scalar) uniform Arguments {
  Rows logits;
  Requests requests;
  Ints tokens;
  Scores scores;  // For each request.
};

shared uint64_t top_ranks[kMaxTopLogprobs];
shared int top_count;

vec4 adjust(vec4 values, int quad) {
  return values;
}

void main() {
  uint number = gl_WorkGroupID.x;
  Request request = requests.at[number];
  Floats own_logits = row_of(logits, request.place);
  row_logits = Quads(Address(own_logits));
  if (invocation() == 0) top_count = 0;
  uint64_t best = find_best();
  if (best == kNotFinite) return;
  highest = logit_of(best);
  inverse_temperature = 1.0;
  uint64_t cutoff = ~0ul;
  if (request.top > 0) cutoff = find_cutoff(0ul, false, uint(request.top));

  uint64_t mass = 0ul;
  for (int token = invocation(); token < kVocabulary; token += kInvocations) {
    float logit = own_logits.at[token];
    mass += mass_of(weight_of(logit));
    if (rank_of(logit, token) >= cutoff) top_ranks[atomicAdd(top_count, 1)] = rank_of(logit, token);
  }
  uint64_t total;
  workgroup_scan(mass, total);

  if (invocation() < request.top) {
    uint64_t rank = top_ranks[invocation()];
    int above = 0;
    for (int other = 0; other < request.top; ++other) above += top_ranks[other] > rank ? 1 : 0;
    scores.at[number].top[above] = TokenLogit(token_of(rank), own_logits.at[token_of(rank)]);
  }
  if (invocation() == 0) {
    scores.at[number].mass = total;
    // A row that was not sampled has no token.
    scores.at[number].logit = own_logits.at[clamp(tokens.at[request.place], 0, kVocabulary - 1)];
    scores.at[number].highest = highest;
  }
}
