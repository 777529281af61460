#include "engine/logits.h"

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <numeric>

#include "base/half.h"

namespace quire {
namespace {

constexpr std::size_t kLanes = 16;

/// Calls `visit(lane, value)` for each value, in a form that vectorises.
template <typename Visit>
void in_lanes(std::span<const float> values, const Visit& visit) {
  for (; values.size() >= kLanes; values = values.subspan(kLanes)) {
#pragma GCC unroll 1
    for (std::size_t lane = 0; lane < kLanes; ++lane) visit(lane, values[lane]);
  }
  for (std::size_t lane = 0; lane < values.size(); ++lane) visit(lane, values[lane]);
}

/// e^x for x <= 0, to about 2 ulp. The C library's is not the same on every machine, and does not vectorise.
float exp_of_negative(float x) {
  const int power = round_to_int(x * 0x1.715476p0F);
  const float rest = x - power * 0x1.62e4p-1F - power * 0x1.7f7d1cp-20F;
  float series = 1.0F / 5040;
  for (const float term : {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F}) {
    series = series * rest + term;
  }
  const float result = series * std::bit_cast<float>((static_cast<std::uint32_t>(power) + 127) << 23);
  return x < -87 ? 0 : result;
}

}  // namespace

std::optional<float> finite_maximum(std::span<const float> values) {
  std::array<float, kLanes> highest;
  std::array<float, kLanes> zero_if_finite{};
  highest.fill(std::numeric_limits<float>::lowest());
  in_lanes(values, [&](std::size_t lane, float value) {
    highest[lane] = highest[lane] > value ? highest[lane] : value;
    zero_if_finite[lane] += value * 0;
  });
  if (std::accumulate(zero_if_finite.begin(), zero_if_finite.end(), 0.0F) != 0) return std::nullopt;
  return std::ranges::max(highest);
}

void exponentiate(std::span<const float> values, float highest, float scale, std::span<float> out) {
  for (std::size_t at = 0; at < values.size(); ++at) out[at] = exp_of_negative((values[at] - highest) * scale);
}

double sum(std::span<const float> values) {
  std::array<double, kLanes> sums{};
  in_lanes(values, [&](std::size_t lane, float value) { sums[lane] += value; });
  return std::accumulate(sums.begin(), sums.end(), 0.0);
}

void find_largest(std::span<const float> values, int count, std::vector<TokenId>& out) {
  out.clear();
  const std::size_t wanted = std::min<std::size_t>(count, values.size());
  if (wanted == 0) return;
  const auto ahead = [&](TokenId left, TokenId right) {
    return values[left] != values[right] ? values[left] > values[right] : left < right;
  };
  const auto keep_best = [&] {
    std::ranges::nth_element(out, out.begin() + wanted - 1, ahead);
    out.resize(wanted);
  };

  // Candidates are thinned out now and then, and each time raise the bar for the rest.
  float bar = -std::numeric_limits<float>::infinity();
  for (TokenId token = 0; token < std::ssize(values); ++token) {
    if (values[token] <= bar) [[likely]] {
      continue;
    }
    out.push_back(token);
    if (out.size() == 2 * wanted + kLanes) {
      keep_best();
      bar = values[out.back()];
    }
  }
  keep_best();
  std::ranges::sort(out, ahead);
}

}  // namespace quire
