#pragma once

// The CPU kernels' arithmetic, operation for operation, so that each result has their bits. Only the payload of a NaN
// may differ. The build never fuses a product with a sum, so each `fma` here is one of theirs.

#include <cstdint>

#include "backend/cuda/kernels/device.cuh"
#include "backend/program.h"

namespace quire::cuda {

/// Adding this leaves a float's nearest integer in its low bits.
inline constexpr float kRounder = 0x1.8p23F;

/// Unlike the hardware's minimum and maximum, these pass on a NaN in `value`.
QUIRE_DEVICE float at_most(float limit, float value) {
  return limit < value ? limit : value;
}

QUIRE_DEVICE float at_least(float limit, float value) {
  return limit > value ? limit : value;
}

/// An integer that orders as `value` does, and gives even NaN a place.
QUIRE_DEVICE std::int32_t sort_key(float value) {
  const auto bits = static_cast<std::int32_t>(bits_of(value));
  return bits < 0 ? -(bits & 0x7FFFFFFF) : bits;
}

/// e^x, given `kRounder` plus x / ln 2. It is 0 below -87.
QUIRE_DEVICE float exp_from_power(float x, float shifted_power) {
  const float power = shifted_power - kRounder;
  // ln 2 in two parts, of which the first multiplies exactly.
  const float rest = fma_rn(power, -0x1.7f7d1cp-20F, fma_rn(power, -0x1.62e4p-1F, x));
  float series = fma_rn(1.0F / 5040, rest, 1.0F / 720);
  series = fma_rn(series, rest, 1.0F / 120);
  series = fma_rn(series, rest, 1.0F / 24);
  series = fma_rn(series, rest, 1.0F / 6);
  series = fma_rn(series, rest, 0.5F);
  series = fma_rn(series, rest, 1.0F);
  series = fma_rn(series, rest, 1.0F);
  const float two_to_power = float_of((bits_of(shifted_power) - bits_of(kRounder) + 127) << 23);
  return x < -87 ? 0 : series * two_to_power;
}

/// e^x within 2 ulp. It is 0 below -87, and stops growing at 87.
QUIRE_DEVICE float exp_of(float x) {
  const float clamped = at_most(87, x);
  return exp_from_power(clamped, fma_rn(clamped, 0x1.715476p0F, kRounder));
}

/// The sampler's e^x, for x <= 0. It rounds once more than `exp_of` in choosing the power of two.
QUIRE_DEVICE float exp_of_negative(float x) {
  return exp_from_power(x, x * 0x1.715476p0F + kRounder);
}

/// value * sigmoid(x)
QUIRE_DEVICE float times_sigmoid(float value, float x) {
  return value / (1 + exp_of(-x));
}

/// The normal distribution's share below x, within 1e-7, by formula 26.2.17 of Abramowitz and Stegun.
QUIRE_DEVICE float normal_share(float x) {
  const float t = 1 / fma_rn(absolute(x), 0.2316419F, 1.0F);
  float series = fma_rn(1.330274429F, t, -1.821255978F);
  series = fma_rn(series, t, 1.781477937F);
  series = fma_rn(series, t, -0.356563782F);
  series = fma_rn(series, t, 0.319381530F);
  series = fma_rn(series, t, 0.0F);
  const float tail = series * exp_of(fma_rn(x * x, -0.5F, -0.918938533F));
  return x < 0 ? tail : 1 - tail;
}

QUIRE_DEVICE float gate_gelu_argument(float x) {
  return x * fma_rn(x * x, 0.044715F, 1.0F) * 1.5957691216F;
}

QUIRE_DEVICE float activated(float x, Activation activation) {
  if (activation == Activation::none) return x;
  if (activation == Activation::gelu) return x * normal_share(x);
  if (activation == Activation::gate_gelu_tanh) return times_sigmoid(x, gate_gelu_argument(x));
  if (activation == Activation::relu) return x < 0 ? 0 : x;
  // (1 + tanh(y)) / 2 is sigmoid(2y).
  const float argument =
      activation == Activation::gelu_tanh ? x * fma_rn(x * x, 1.59576912F * 0.044715F, 1.59576912F) : x;
  return times_sigmoid(activation == Activation::sigmoid ? 1 : x, argument);
}

/// A gated product's result.
QUIRE_DEVICE float gated(Gating gating, float gate, float up) {
  if (gating.kind == Gating::Kind::relu) return (gate < 0 ? 0 : gate) * up;
  float argument = gate;
  if (gating.kind == Gating::Kind::gelu_tanh) argument = gate_gelu_argument(gate);
  if (gating.kind == Gating::Kind::clamped) {
    gate = at_most(gating.limit, gate);
    argument = gate * 1.702F;
    up = at_least(-gating.limit, at_most(gating.limit, up)) + 1;
  }
  return times_sigmoid(gate, argument) * up;
}

/// cap * tanh(x / cap)
QUIRE_DEVICE float soft_capped(float x, float cap) {
  return times_sigmoid(2 * cap, x * (2 / cap)) - cap;
}

/// log(1 + e^x), as max(x, 0) + 2 atanh(s) with s at most a third.
QUIRE_DEVICE float softplus(float x) {
  const float small = exp_of(-absolute(x));
  const float s = small / (small + 2);
  float series = 0;
#pragma unroll
  for (int power = 15; power > 0; power -= 2) series = fma_rn(series, s * s, 2.0F / static_cast<float>(power));
  return fma_rn(series, s, x > 0 ? x : 0);
}

/// The two halves of a rotary pair.
QUIRE_DEVICE float rotated_first(float first, float second, float cosine, float sine) {
  return first * cosine - second * sine;
}

QUIRE_DEVICE float rotated_second(float first, float second, float cosine, float sine) {
  return second * cosine + first * sine;
}

/// A long sum is kept as this many running sums, one in each lane of half a warp: element `i` goes to sum `i % 16`.
inline constexpr int kRunningSums = 16;

/// Gives each lane the total of the running sums in its half of the warp. The whole warp calls it.
QUIRE_DEVICE float total_of_sixteen(float sum) {
#pragma unroll
  for (int half = kRunningSums / 2; half > 0; half /= 2) sum += shuffle_xor(sum, half);
  return sum;
}

/// What an RMS norm multiplies by, from each lane's running sum of squares. The whole warp calls it.
QUIRE_DEVICE float rms_scale(float squares, int width, float epsilon) {
  return 1 / sqrt_rn(total_of_sixteen(squares) / static_cast<float>(width) + epsilon);
}

/// The same, from a row, which may differ between the halves of the warp. A long row should be in shared memory, since
/// only 16 lanes can work on it.
QUIRE_DEVICE float rms_scale(const float* row, int width, float epsilon) {
  float squares = 0;
#pragma unroll 16
  for (int at = lane_index() % kRunningSums; at < width; at += kRunningSums)
    squares = fma_rn(row[at], row[at], squares);
  return rms_scale(squares, width, epsilon);
}

QUIRE_DEVICE float normalized(float x, float scale, float weight) {
  return x * scale * weight;
}

}  // namespace quire::cuda
