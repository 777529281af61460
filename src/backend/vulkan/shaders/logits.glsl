// Passes of one workgroup over a row of logits, four tokens at a time. None sorts the row.
//
// A token's rank is an integer that orders it by its logit, and among equals puts the lower id higher. Its mass is its
// weight in fixed point. So sums are exact, and no result depends on their order or on the workgroup's size.

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const int kDigitBits = 6;  // The workgroup has an invocation for each digit.
layout(constant_id = 2) const int kVocabulary = 1;
layout(constant_id = 3) const int kIdBits = 1;

const int kInvocations = 1 << kDigitBits;
const int kQuads = (kVocabulary + 3) / 4;
const uint64_t kNotFinite = ~0ul;

CONSTANT_ARRAY(Quads, vec4, 16);

Quads row_logits;

// Both are for `weight_of`.
float highest;
float inverse_temperature;

// The kernel that includes this says what becomes of the model's logits.
vec4 adjust(vec4 values, int quad);

vec4 logits_at(int quad) {
  return adjust(row_logits.at[quad], quad);
}

int invocation() {
  return int(gl_LocalInvocationIndex);
}

uint64_t rank_of(float logit, int token) {
  return uint64_t(uint(sort_key(logit)) ^ 0x80000000u) << kIdBits | uint64_t(kVocabulary - 1 - token);
}

int token_of(uint64_t rank) {
  return kVocabulary - 1 - int(uint(rank) & (1u << kIdBits) - 1u);
}

float logit_of(uint64_t rank) {
  int key = int(uint(rank >> kIdBits) ^ 0x80000000u);
  return key < 0 ? -intBitsToFloat(-key) : intBitsToFloat(key);
}

// The likeliest token's is exactly 1, whatever the driver's `exp`.
float weight_of(float logit) {
  precise float weight = logit >= highest ? 1.0 : exp(max((logit - highest) * inverse_temperature, -80.0));
  return weight;
}

// In units of 2^-40.
uint64_t mass_of(float weight) {
  precise float scaled = weight * 256.0;
  precise float low = fract(scaled) * 4294967296.0;
  return packUint2x32(uvec2(low, scaled));
}

// `share` is in units of 2^-32.
uint64_t share_of(uint64_t mass, uint share) {
  return (mass >> 32) * share + ((mass & 0xFFFFFFFFul) * share >> 32);
}

shared uint64_t exchanged[kInvocations];

uint64_t workgroup_max(uint64_t own) {
  barrier();
  exchanged[invocation()] = own;
  for (int reach = kInvocations / 2; reach > 0; reach /= 2) {
    barrier();
    if (invocation() < reach) exchanged[invocation()] = max(exchanged[invocation()], exchanged[invocation() + reach]);
  }
  barrier();
  return exchanged[0];
}

// Gives the sum up to and with this invocation's own.
uint64_t workgroup_scan(uint64_t own, out uint64_t total) {
  for (int reach = 1; reach <= kInvocations; reach *= 2) {
    barrier();
    exchanged[invocation()] = own;
    barrier();
    if (invocation() >= reach) own += exchanged[invocation() - reach];
  }
  total = exchanged[kInvocations - 1];
  return own;
}

// The highest rank, or kNotFinite if any of the model's logits is not finite.
uint64_t find_best() {
  uint64_t best = 0ul;
  for (int quad = invocation(); quad < kQuads; quad += kInvocations) {
    vec4 own = row_logits.at[quad];
    uvec4 exponents = floatBitsToUint(own) >> 23 & 0xFFu;
    vec4 values = adjust(own, quad);
    [[unroll]] for (int lane = 0; lane < 4; ++lane) {
      int token = 4 * quad + lane;
      if (token < kVocabulary) best = max(best, exponents[lane] == 0xFFu ? kNotFinite : rank_of(values[lane], token));
    }
  }
  return workgroup_max(best);
}

// A histogram of 64-bit sums, in halves because a device need not have wider atomics.
shared uint bin_lows[kInvocations];
shared uint bin_highs[kInvocations];
shared uint bin_tokens[kInvocations];

void add_to_bin(uint bin, uint64_t amount) {
  uvec2 halves = unpackUint2x32(amount);
  uint before = atomicAdd(bin_lows[bin], halves.x);
  if (before + halves.x < before) ++halves.y;
  if (halves.y != 0u) atomicAdd(bin_highs[bin], halves.y);
  atomicAdd(bin_tokens[bin], 1u);
}

shared uint found_digit;
shared uint64_t found_above;  // The amount in the higher bins.
shared bool is_settled;

// Of the tokens from the rank `lowest` up, keeps the best: `wanted` of them, or if `by_mass` the fewest that hold that
// share of their mass. Gives the rank from which they are kept. It is a radix select that finds a digit in each pass,
// and mostly ends after two or three.
uint64_t find_cutoff(uint64_t lowest, bool by_mass, uint wanted) {
  uint64_t cutoff = 0ul;
  uint64_t missing = 0ul;
  for (int open_bits = 32 + kIdBits; open_bits > 0;) {
    int shift = max(open_bits - kDigitBits, 0);
    uint digit = uint(kInvocations - 1 - invocation());
    bin_lows[digit] = bin_highs[digit] = bin_tokens[digit] = 0u;
    barrier();
    for (int quad = invocation(); quad < kQuads; quad += kInvocations) {
      vec4 values = logits_at(quad);
      [[unroll]] for (int lane = 0; lane < 4; ++lane) {
        uint64_t rank = rank_of(values[lane], 4 * quad + lane);
        if (4 * quad + lane < kVocabulary && rank >= lowest && (rank ^ cutoff) >> open_bits == 0ul) {
          uint64_t amount = by_mass ? mass_of(weight_of(values[lane])) : 1ul;
          if (amount != 0ul) add_to_bin(uint((rank ^ cutoff) >> shift), amount);
        }
      }
    }
    barrier();

    uint64_t own = packUint2x32(uvec2(bin_lows[digit], bin_highs[digit]));
    uint64_t total;
    uint64_t through = workgroup_scan(own, total);
    if (missing == 0ul) missing = by_mass ? max(share_of(total, wanted), 1ul) : uint64_t(wanted);
    if (through >= missing && through - own < missing) {
      found_digit = digit;
      found_above = through - own;
      is_settled = through == missing || bin_tokens[digit] == 1u;
    }
    barrier();
    cutoff |= uint64_t(found_digit) << shift;
    missing -= found_above;
    open_bits = is_settled ? 0 : shift;
  }
  return max(cutoff, lowest);
}
