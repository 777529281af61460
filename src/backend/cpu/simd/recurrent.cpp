// Recurrent layers. Lanes hold different columns of the state, and a column's arithmetic is the same for a token
// whether it comes first in a run or not.

#include <algorithm>

#include "backend/cpu/kernels.h"
#include "backend/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/simd/recurrent.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd/activation-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quire::cpu::HWY_NAMESPACE {
namespace {

constexpr int kStrip = op::DeltaRule::kStripColumns;
constexpr int kVectors = kStrip / kLanes;

/// A vector times a strip's matrix. Even and odd rows are summed apart, which hides the latency of the additions.
struct StripSums {
  Floats halves[2][kVectors];

  HWY_INLINE StripSums() {
    for (auto& half : halves) {
      for (Floats& sum : half) sum = hn::Zero(kFloats);
    }
  }

  HWY_INLINE Floats total(int vector) const { return hn::Add(halves[0][vector], halves[1][vector]); }
};

HWY_INLINE StripSums recall(const float* state, const float* key, int key_dim) {
  StripSums sums;
  for (int dim = 0; dim < key_dim; dim += 2) {
    for (int half = 0; half < 2; ++half, state += kStrip) {
      prefetch(reinterpret_cast<const std::byte*>(state + 32 * kStrip));
      for (int vector = 0; vector < kVectors; ++vector) {
        sums.halves[half][vector] =
            fma(load(state + vector * kLanes), splat(key[dim + half]), sums.halves[half][vector]);
      }
    }
  }
  return sums;
}

/// Takes in one token, given what the state recalls for its key. The same pass finds that for the next token's key.
template <bool kMore>
HWY_INLINE void learn(const DeltaJob& job, int row, StripSums& recalled) {
  const Floats decay = splat(*job.decays[row]);
  Floats corrections[kVectors];
  for (int vector = 0; vector < kVectors; ++vector) {
    const Floats value = load_some(job.values[row] + vector * kLanes, job.columns - vector * kLanes);
    corrections[vector] = hn::Mul(hn::Sub(value, hn::Mul(decay, recalled.total(vector))), splat(*job.strengths[row]));
  }

  const float* from = row == 0 ? job.states.before : job.states.after;
  float* to = job.states.after;
  const float* query = job.queries[row];
  const float* key = job.keys[row];
  const float* next_key = job.keys[kMore ? row + 1 : row];
  const int key_dim = job.key_dim;
  StripSums outputs;
  StripSums next;
  for (int dim = 0; dim < key_dim; dim += 2) {
    for (int half = 0; half < 2; ++half, from += kStrip, to += kStrip) {
      const Floats own = splat(key[dim + half]);
      const Floats asked = splat(query[dim + half]);
      const Floats upcoming = splat(next_key[dim + half]);
      for (int vector = 0; vector < kVectors; ++vector) {
        const Floats state = fma(own, corrections[vector], hn::Mul(load(from + vector * kLanes), decay));
        store(state, to + vector * kLanes);
        outputs.halves[half][vector] = fma(state, asked, outputs.halves[half][vector]);
        if constexpr (kMore) next.halves[half][vector] = fma(state, upcoming, next.halves[half][vector]);
      }
    }
  }
  for (int vector = 0; vector < kVectors; ++vector) {
    store_some(outputs.total(vector), job.out[row] + vector * kLanes, job.columns - vector * kLanes);
  }
  recalled = next;
}

}  // namespace

void convolve(const ConvolveJob& job) {
  const int kept = job.taps - 1;
  const Strided<float> history{job.states.after, static_cast<std::size_t>(job.strip_columns)};
  if (job.states.before != job.states.after) std::copy_n(job.states.before, kept * job.strip_columns, history[0]);
  for (int row = 0; row < job.rows; ++row) {
    for (int column = 0; column < job.columns; column += kLanes) {
      const int count = job.columns - column;
      const Floats newest = load_some(job.in[row] + column, count);
      Floats sum = load_some(job.bias + column, count);
      Floats input = load(history[0] + column);
      for (int tap = 0; tap < kept; ++tap) {
        sum = fma(input, load_some(job.weights[tap] + column, count), sum);
        input = tap + 1 == kept ? newest : load(history[tap + 1] + column);
        store(input, history[tap] + column);
      }
      sum = fma(newest, load_some(job.weights[kept] + column, count), sum);
      store_some(activated(sum, job.activation), job.out[row] + column, count);
    }
  }
}

void delta_decays(const float* times, const float* time_bias, const float* rates, int heads, float* out) {
  for (int head = 0; head < heads; head += kLanes) {
    const int count = heads - head;
    const Floats time = softplus(hn::Add(load_some(times + head, count), load_some(time_bias + head, count)));
    store_some(exp(hn::Mul(load_some(rates + head, count), time)), out + head, count);
  }
}

void delta_rule(const DeltaJob& job) {
  StripSums recalled = recall(job.states.before, job.keys[0], job.key_dim);
  for (int row = 0; row + 1 < job.rows; ++row) {
    // Rows lie far apart, where the processor does not look ahead by itself.
    for (int dim = 0; dim < job.key_dim && row + 3 < job.rows; dim += 16) {
      __builtin_prefetch(job.keys[row + 3] + dim);
      __builtin_prefetch(job.queries[row + 2] + dim);
    }
    __builtin_prefetch(job.values[row + 1]);
    learn<true>(job, row, recalled);
  }
  learn<false>(job, job.rows - 1, recalled);
}

}  // namespace quire::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
