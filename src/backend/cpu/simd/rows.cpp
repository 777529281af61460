// Operations on one row of activations.

#include <algorithm>

#include "backend/cpu/kernels.h"
#include "backend/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/simd/rows.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd/activation-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quire::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE void add_squares(const float* sixteen, LaneSums& sums) {
  for (int vector = 0; vector < LaneSums::kVectors; ++vector) {
    const Floats values = load(sixteen + vector * kLanes);
    sums.vectors[vector] = fma(values, values, sums.vectors[vector]);
  }
}

}  // namespace

void quantize(const float* row, int blocks, ActivationBlock* out, std::size_t block_stride) {
  const hn::Rebind<std::int8_t, decltype(kInts)> bytes;
  for (int block = 0; block < blocks; ++block, row += kBlockColumns, out += block_stride) {
    Floats magnitudes = hn::Zero(kFloats);
    for (int at = 0; at < kBlockColumns; at += kLanes) magnitudes = hn::Max(magnitudes, hn::Abs(load(row + at)));
    const float largest = largest_lane(magnitudes);
    const Floats inverse = splat(largest > 0x1p-100F ? 127 / largest : 0);

    Ints sums[2] = {hn::Zero(kInts), hn::Zero(kInts)};
    for (int at = 0; at < kBlockColumns; at += kLanes) {
      const Ints codes = rounded_bits(fma(load(row + at), inverse, splat(kRounder)));
      hn::StoreU(hn::DemoteTo(bytes, codes), bytes, &out->codes[at]);
      sums[at / 16] = hn::Add(sums[at / 16], codes);
    }
    // Each half's sum fits 16 bits, so one pass over the lanes finds both.
    const std::int32_t both = hn::GetLane(hn::SumOfLanes(kInts, hn::Add(sums[0], hn::ShiftLeft<16>(sums[1]))));
    const auto first = static_cast<std::int16_t>(both);
    const auto second = static_cast<std::int32_t>((std::int64_t{both} - first) >> 16);
    out->half_sums = {static_cast<float>(first), static_cast<float>(second)};
    out->sum = static_cast<float>(first + second);
    out->negated_half_sums = {-first, -second};
    out->negated_sum = -(first + second);
    out->scale = largest / 127;
  }
}

void normalize(const float* in, const float* weight, int width, float epsilon, float* out) {
  LaneSums squares;
  const int whole = width - width % LaneSums::kCount;
  for (int at = 0; at < whole; at += LaneSums::kCount) add_squares(in + at, squares);
  if (whole < width) {
    std::array<float, LaneSums::kCount> tail{};
    std::copy(in + whole, in + width, tail.begin());
    add_squares(tail.data(), squares);
  }
  const float scale = 1 / std::sqrt(squares.total() / width + epsilon);
  for (int at = 0; at < width; ++at) out[at] = in[at] * scale * weight[at];
}

void layer_norm(const float* in, const float* weight, const float* bias, int width, float epsilon, float* out) {
  LaneSums sums;
  for (int at = 0; at < width; at += kLanes) {
    Floats& sum = sums.vectors[at % LaneSums::kCount / kLanes];
    sum = hn::Add(sum, load_some(in + at, width - at));
  }
  const float mean = sums.total() / static_cast<float>(width);
  for (int at = 0; at < width; ++at) out[at] = in[at] - mean;
  normalize(out, weight, width, epsilon, out);
  for (int at = 0; at < width; ++at) out[at] += bias[at];
}

void activate(const float* in, Activation activation, const float* factors, int width, float* out) {
  for (int at = 0; at < width; at += kLanes) {
    const Floats value = activated(load_some(in + at, width - at), activation);
    store_some(factors == nullptr ? value : hn::Mul(value, load_some(factors + at, width - at)), out + at, width - at);
  }
}

void soft_cap(float* values, float cap, int width) {
  for (int at = 0; at < width; at += kLanes) {
    const Floats doubled = hn::Mul(load_some(values + at, width - at), splat(2 / cap));
    store_some(hn::Sub(times_sigmoid(splat(2 * cap), doubled), splat(cap)), values + at, width - at);
  }
}

void rotate(const float* in, const float* cosines_then_sines, int rotary_dim, float* out) {
  const int half = rotary_dim / 2;
  for (int at = 0; at < half; ++at) {
    const float cosine = cosines_then_sines[at];
    const float sine = cosines_then_sines[half + at];
    const float first = in[at];
    const float second = in[half + at];
    out[at] = first * cosine - second * sine;
    out[half + at] = second * cosine + first * sine;
  }
}

void add_scaled(const float* in, float scale, int width, float* out) {
  for (int at = 0; at < width; ++at) out[at] += in[at] * scale;
}

void softmax(float* scores, int count) {
  const float highest = *std::max_element(scores, scores + count);
  float total = 0;
  for (int at = 0; at < count; ++at) {
    scores[at] = exp(scores[at] - highest);
    total += scores[at];
  }
  for (int at = 0; at < count; ++at) scores[at] /= total;
}

}  // namespace quire::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
