// Activation functions, and the partial vectors that end a row. Included once for each target.

#if defined(QUIRE_ACTIVATION_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QUIRE_ACTIVATION_INL_H
#undef QUIRE_ACTIVATION_INL_H
#else
#define QUIRE_ACTIVATION_INL_H
#endif

#include <algorithm>

#include "backend/cpu/simd/vector-inl.h"
#include "backend/program.h"

HWY_BEFORE_NAMESPACE();
namespace quire::cpu::HWY_NAMESPACE {

/// The first `count` lanes, which may be all or none. The others are 0.
HWY_INLINE Floats load_some(const float* from, int count) {
  if (HWY_LIKELY(count >= kLanes)) return load(from);
  std::array<float, kLanes> some{};
  std::copy_n(from, std::max(count, 0), some.begin());
  return load(some.data());
}

HWY_INLINE void store_some(Floats values, float* to, int count) {
  if (HWY_LIKELY(count >= kLanes)) return store(values, to);
  std::array<float, kLanes> all;
  store(values, all.data());
  std::copy_n(all.begin(), std::max(count, 0), to);
}

/// value * sigmoid(x)
HWY_INLINE Floats times_sigmoid(Floats value, Floats x) {
  return hn::Div(value, hn::Add(splat(1), exp(hn::Neg(x))));
}

/// The normal distribution's share below x, within 1e-7, by formula 26.2.17 of Abramowitz and Stegun.
HWY_INLINE Floats normal_share(Floats x) {
  const Floats t = hn::Div(splat(1), fma(hn::Abs(x), splat(0.2316419F), splat(1)));
  Floats series = splat(1.330274429F);
  for (const float term : {-1.821255978F, 1.781477937F, -0.356563782F, 0.319381530F, 0.0F}) {
    series = fma(series, t, splat(term));
  }
  const Floats tail = hn::Mul(series, exp(fma(hn::Mul(x, x), splat(-0.5F), splat(-0.918938533F))));
  return hn::IfThenElse(hn::Lt(x, hn::Zero(kFloats)), tail, hn::Sub(splat(1), tail));
}

HWY_INLINE Floats gate_gelu_tanh(Floats x) {
  return times_sigmoid(x, hn::Mul(hn::Mul(x, fma(hn::Mul(x, x), splat(0.044715F), splat(1))), splat(1.5957691216F)));
}

HWY_INLINE Floats relu(Floats x) {
  return hn::IfThenZeroElse(hn::Lt(x, hn::Zero(kFloats)), x);
}

HWY_INLINE Floats activated(Floats x, Activation activation) {
  if (activation == Activation::none) return x;
  if (activation == Activation::sigmoid) return times_sigmoid(splat(1), x);
  if (activation == Activation::silu) return times_sigmoid(x, x);
  if (activation == Activation::gelu) return hn::Mul(x, normal_share(x));
  if (activation == Activation::gate_gelu_tanh) return gate_gelu_tanh(x);
  if (activation == Activation::relu) return relu(x);
  // (1 + tanh(y)) / 2 is sigmoid(2y).
  return times_sigmoid(x, hn::Mul(x, fma(hn::Mul(x, x), splat(1.59576912F * 0.044715F), splat(1.59576912F))));
}

/// log(1 + e^x), as max(x, 0) + 2 atanh(s) with s at most a third.
HWY_INLINE Floats softplus(Floats x) {
  const Floats small = exp(hn::Neg(hn::Abs(x)));
  const Floats s = hn::Div(small, hn::Add(small, splat(2)));
  Floats series = hn::Zero(kFloats);
  for (int power = 15; power > 0; power -= 2)
    series = fma(series, hn::Mul(s, s), splat(2.0F / static_cast<float>(power)));
  return fma(series, s, hn::Max(x, hn::Zero(kFloats)));
}

}  // namespace quire::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
