#include "backend/cpu/logits.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include "base/half.h"

namespace quire::cpu {
namespace {

constexpr std::size_t kLanes = 16;

#ifdef __x86_64__
template <typename Loops>
[[gnu::target("avx2,fma"), gnu::flatten]] auto with_avx2(const Loops& loops) {
  return loops();
}

template <typename Loops>
[[gnu::target("avx512f,fma"), gnu::flatten]] auto with_avx512(const Loops& loops) {
  return loops();
}

[[gnu::target("avx512f")]] std::size_t compress_above(std::span<const float> values, float bar, float* out) {
  std::size_t kept = 0;
  for (std::size_t at = 0; at < values.size(); at += kLanes) {
    const __m512 some = _mm512_loadu_ps(&values[at]);
    const __mmask16 above = _mm512_cmp_ps_mask(some, _mm512_set1_ps(bar), _CMP_GT_OQ);
    _mm512_storeu_ps(out + kept, _mm512_maskz_compress_ps(above, some));
    kept += std::popcount(above);
  }
  return kept;
}
#endif

/// Runs plain loops as the compiler has vectorised them for this processor. The width changes no bit.
template <typename Loops>
auto vectorised(const Loops& loops) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512f")) return with_avx512(loops);
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return with_avx2(loops);
#endif
  return loops();
}

/// Calls `visit(lane, value)` for each value, in a form that vectorises.
template <typename Visit>
void in_lanes(std::span<const float> values, const Visit& visit) {
  for (; values.size() >= kLanes; values = values.subspan(kLanes)) {
#pragma GCC unroll 1
    for (std::size_t lane = 0; lane < kLanes; ++lane) visit(lane, values[lane]);
  }
  for (std::size_t lane = 0; lane < values.size(); ++lane) visit(lane, values[lane]);
}

/// Calls `visit(begin, end)` for short runs of indices, leaving out most of those with no value above `bar`. It may
/// raise the bar.
template <typename Visit>
void in_runs_above(std::span<const float> values, const float& bar, const Visit& visit) {
  constexpr std::size_t kRun = 64;
  vectorised([&] {
    std::size_t begin = 0;
    for (; begin + kRun <= values.size(); begin += kRun) {
      int above = 0;
#pragma GCC unroll 1
      for (std::size_t at = 0; at < kRun; ++at) above += values[begin + at] > bar ? 1 : 0;
      if (above > 0) visit(begin, begin + kRun);
    }
    visit(begin, values.size());
  });
}

/// The values that are above `bar`, in order. `out` has room for all values.
std::span<float> copy_above(std::span<const float> values, float bar, std::span<float> out) {
  std::size_t kept = 0;
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512f")) {
    kept = compress_above(values.first(values.size() / kLanes * kLanes), bar, out.data());
    values = values.last(values.size() % kLanes);
  }
#endif
  in_runs_above(values, bar, [&](std::size_t begin, std::size_t end) {
    for (const float value : values.subspan(begin, end - begin)) {
      out[kept] = value;
      kept += value > bar ? 1 : 0;
    }
  });
  return out.first(kept);
}

auto ranking_by(std::span<const float> values) {
  return [values](TokenId left, TokenId right) {
    return values[left] != values[right] ? values[left] > values[right] : left < right;
  };
}

/// Narrows `weights` down to those that equal the one with which the heaviest reach `wanted`, a digit of their bits at
/// a time. Leaves in `wanted` what those equal ones must still supply.
std::span<float> find_lightest_needed(std::span<float> weights, double& wanted) {
  constexpr int kDigitBits = 10;
  for (int shift = 2 * kDigitBits; shift >= 0; shift -= kDigitBits) {
    const auto digit = [&](float weight) { return std::bit_cast<std::uint32_t>(weight) >> shift & 0x3FF; };
    std::array<double, 1 << kDigitBits> masses{};
    for (const float weight : weights) masses[digit(weight)] += weight;
    const auto lowest = std::ranges::find_if(masses, [](double mass) { return mass > 0; }) - masses.begin();
    auto needed = std::ssize(masses) - 1;
    for (; needed > lowest && (masses[needed] == 0 || masses[needed] < wanted); --needed) wanted -= masses[needed];

    std::size_t kept = 0;
    for (const float weight : weights) {
      weights[kept] = weight;
      kept += digit(weight) == needed ? 1 : 0;
    }
    weights = weights.first(kept);
  }
  return weights;
}

/// e^x for x <= 0, to about 2 ulp. The C library's is not the same on every machine, and does not vectorise.
float exp_of_negative(float x) {
  const int power = round_to_int(x * 0x1.715476p0F);
  const auto whole = static_cast<float>(power);
  const float rest = std::fma(whole, -0x1.7f7d1cp-20F, std::fma(whole, -0x1.62e4p-1F, x));
  float series = 1.0F / 5040;
#pragma GCC unroll 7
  for (const float term : {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F}) {
    series = std::fma(series, rest, term);
  }
  const float result = series * std::bit_cast<float>((static_cast<std::uint32_t>(power) + 127) << 23);
  return x < -87 ? 0 : result;
}

}  // namespace

std::optional<float> finite_maximum(std::span<const float> values) {
  return vectorised([values]() -> std::optional<float> {
    std::array<float, kLanes> highest;
    std::array<float, kLanes> zero_if_finite{};
    highest.fill(std::numeric_limits<float>::lowest());
    in_lanes(values, [&](std::size_t lane, float value) {
      highest[lane] = highest[lane] > value ? highest[lane] : value;
      zero_if_finite[lane] += value * 0;
    });
    if (std::accumulate(zero_if_finite.begin(), zero_if_finite.end(), 0.0F) != 0) return std::nullopt;
    return std::ranges::max(highest);
  });
}

TokenId find_highest(std::span<const float> values, float highest) {
  std::size_t first = values.size();
  in_runs_above(values, std::nextafter(highest, -INFINITY), [&](std::size_t begin, std::size_t end) {
    for (std::size_t at = begin; at < std::min(end, first); ++at) first = values[at] == highest ? at : first;
  });
  return static_cast<TokenId>(first);
}

void exponentiate(std::span<const float> values, float highest, float scale, std::span<float> out) {
  vectorised([=] {
    for (std::size_t at = 0; at < values.size(); ++at) out[at] = exp_of_negative((values[at] - highest) * scale);
  });
}

double sum(std::span<const float> values) {
  return vectorised([values] {
    std::array<double, kLanes> sums{};
    in_lanes(values, [&](std::size_t lane, float value) { sums[lane] += value; });
    return std::accumulate(sums.begin(), sums.end(), 0.0);
  });
}

void select_largest(std::span<const float> values, int count, std::vector<TokenId>& out) {
  out.clear();
  const std::size_t wanted = std::min<std::size_t>(count, values.size());
  if (wanted == 0) return;
  const auto keep_best = [&] {
    std::ranges::nth_element(out, out.begin() + wanted - 1, ranking_by(values));
    out.resize(wanted);
  };

  // Candidates are thinned out now and then, and each time raise the bar for the rest.
  float bar = -std::numeric_limits<float>::infinity();
  in_runs_above(values, bar, [&](std::size_t begin, std::size_t end) {
    for (std::size_t token = begin; token < end; ++token) {
      if (values[token] > bar) out.push_back(static_cast<TokenId>(token));
    }
    if (out.size() < 2 * wanted) return;
    keep_best();
    bar = values[out.back()];
  });
  keep_best();
}

void find_largest(std::span<const float> values, int count, std::vector<TokenId>& out) {
  select_largest(values, count, out);
  std::ranges::sort(out, ranking_by(values));
}

void replace_unmasked(std::span<float> values, std::span<const std::uint64_t> mask, float other) {
  // Testing against a table vectorises where shifting by the lane does not.
  static constexpr auto kBits = [] {
    std::array<std::uint32_t, 32> bits{};
    for (std::size_t lane = 0; lane < bits.size(); ++lane) bits[lane] = 1U << lane;
    return bits;
  }();
  vectorised([=] {
    const auto replace = [&](std::size_t first, std::size_t count) {
      const auto word = static_cast<std::uint32_t>(mask[first / 64] >> first % 64);
      float* const some = values.data() + first;
      const auto other_bits = std::bit_cast<std::uint32_t>(other);
      // As bits, since the compiler makes a branch of a store that may change nothing.
#pragma GCC unroll 1
      for (std::size_t lane = 0; lane < count; ++lane) {
        const std::uint32_t kept = (word & kBits[lane]) != 0 ? ~0U : 0;
        some[lane] = std::bit_cast<float>((std::bit_cast<std::uint32_t>(some[lane]) & kept) | (other_bits & ~kept));
      }
    };
    const std::size_t rest = values.size() % kBits.size();
    for (std::size_t first = 0; first < values.size() - rest; first += kBits.size()) replace(first, kBits.size());
    if (rest > 0) replace(values.size() - rest, rest);
  });
}

void drop_below(std::span<float> weights, float least) {
  vectorised([=] {
    for (float& weight : weights) weight = weight < least ? 0 : weight;
  });
}

void keep_share(std::span<float> weights, double share, std::vector<float>& scratch) {
  const double total = sum(weights);

  // Even all of the weights up to this one would not make up what is left out.
  const auto negligible = static_cast<float>((1 - share) * total / static_cast<double>(weights.size()) / 2);
  scratch.resize(weights.size());
  double wanted = share * total;
  const std::span<const float> equals = find_lightest_needed(copy_above(weights, negligible, scratch), wanted);
  const float lightest = equals.front();
  drop_below(weights, lightest);
  double surplus = static_cast<double>(equals.size()) - std::max(std::ceil(wanted / lightest), 1.0);
  for (auto weight = weights.rbegin(); surplus > 0; ++weight) {
    if (*weight != lightest) continue;
    *weight = 0;
    --surplus;
  }
}

}  // namespace quire::cpu
