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

static_assert(op::SelectiveScan::kStripColumns == kStrip);

/// One token of a selective scan, on one vector of a strip's columns. Key dimension `i` goes to running sum `i % 16`.
struct ScanPass {
  static constexpr int kSums = LaneSums::kCount;

  const float* from;
  float* to;
  const float* key;
  const float* query;
  Floats decay;
  Floats input;
  Floats sums[kSums];

  HWY_INLINE void advance(int first, int count) {
#pragma GCC unroll 16
    for (int sum = 0; sum < kSums; ++sum) {
      if (sum >= count) break;
      const int dim = first + sum;
      const Floats state = fma(splat(key[dim]), input, hn::Mul(load(from + dim * kStrip), decay));
      store(state, to + dim * kStrip);
      sums[sum] = fma(state, splat(query[dim]), sums[sum]);
    }
  }

  /// The tree of LaneSums, over the sums from `kFirst` on that lie `kStride` apart.
  template <int kFirst = 0, int kStride = 1>
  HWY_INLINE Floats total() const {
    if constexpr (kStride == kSums) {
      return sums[kFirst];
    } else {
      return hn::Add(total<kFirst, 2 * kStride>(), total<kFirst + kStride, 2 * kStride>());
    }
  }
};

HWY_INLINE void scan_token(const ScanJob& job, int row, float step, float decay) {
  const int key_dim = job.key_dim;
  const int whole = key_dim - key_dim % ScanPass::kSums;
  for (int column = 0; column < kStrip; column += kLanes) {
    const Floats value = load_some(job.values[row] + column, job.columns - column);
    ScanPass pass{.from = (row == 0 ? job.states.before : job.states.after) + column,
                  .to = job.states.after + column,
                  .key = job.keys[row],
                  .query = job.queries[row],
                  .decay = splat(decay),
                  .input = hn::Mul(value, splat(step))};
#pragma GCC unroll 16
    for (Floats& sum : pass.sums) sum = hn::Zero(kFloats);
    for (int dim = 0; dim < whole; dim += ScanPass::kSums) pass.advance(dim, ScanPass::kSums);
    pass.advance(whole, key_dim - whole);
    store_some(fma(splat(job.skip), value, pass.total()), job.out[row] + column, job.columns - column);
  }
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

void selective_scan(const ScanJob& job) {
  for (int first = 0; first < job.rows; first += kLanes) {
    // Here lanes hold different tokens.
    const int count = std::min(kLanes, job.rows - first);
    std::array<float, kLanes> steps{};
    std::array<float, kLanes> decays;
    for (int at = 0; at < count; ++at) steps[at] = *job.times[first + at] + job.time_bias;
    const Floats step = hn::Min(splat(job.most_step), hn::Max(splat(job.least_step), softplus(load(steps.data()))));
    store(step, steps.data());
    store(exp(hn::Mul(splat(job.rate), step)), decays.data());

    for (int row = first; row < first + count; ++row) {
      for (int dim = 0; dim < job.key_dim && row + 2 < job.rows; dim += 16) {
        __builtin_prefetch(job.keys[row + 2] + dim);
        __builtin_prefetch(job.queries[row + 2] + dim);
      }
      if (row + 4 < job.rows) __builtin_prefetch(job.values[row + 4]);
      scan_token(job, row, steps[row - first], decays[row - first]);
    }
  }
}

}  // namespace quire::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
