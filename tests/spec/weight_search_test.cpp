#include "spec/weight_search.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>

#include <gtest/gtest.h>

#include "base/hash.h"

namespace quire {
namespace {

constexpr std::array kSearchedFormats{WeightFormat::q4_k, WeightFormat::q5_k, WeightFormat::q6_k};

/// Nearly normal, with a deviation of 1/16, and the same with any standard library.
std::vector<float> bell_shaped(int count) {
  std::mt19937 random(1);
  std::vector<float> values(count);
  for (float& value : values) {
    for (int term = 0; term < 12; ++term) value += (static_cast<float>(random() >> 16) * 0x1p-16F - 0.5F) / 16;
  }
  return values;
}

std::vector<float> searched(WeightFormat format, std::vector<float> values, std::vector<float> importance = {}) {
  RowCodes row(format, Scaling::of({.format = format}), static_cast<int>(values.size()));
  std::vector<float> result(values.size());
  importance.resize(values.size(), 1);
  importance.resize(row.codes.size());
  values.resize(row.codes.size());
  search_codes(values, importance, row);
  row.evaluate(result.data());
  return result;
}

/// Over every `step`th value, in deviations.
double rms_error(const std::vector<float>& got, const std::vector<float>& values, int step = 1) {
  double sum = 0;
  for (std::size_t at = 0; at < values.size(); at += step) sum += std::pow(got[at] - values[at], 2);
  return 16 * std::sqrt(sum * step / static_cast<double>(values.size()));
}

// A grid from each group's least value to its greatest gives 0.078, 0.038 and 0.018, before its scales are rounded.
TEST(WeightSearch, BeatsPlainRoundingAtAnyWidth) {
  for (const int columns : {1 << 16, (1 << 16) + 64, (1 << 16) + 7}) {
    const std::vector<float> values = bell_shaped(columns);
    EXPECT_LT(rms_error(searched(WeightFormat::q4_k, values), values), 0.072) << columns;
    EXPECT_LT(rms_error(searched(WeightFormat::q5_k, values), values), 0.036) << columns;
    EXPECT_LT(rms_error(searched(WeightFormat::q6_k, values), values), 0.0172) << columns;
  }
}

TEST(WeightSearch, AColumnWithAHugeWeightIsKeptPreciseInOtherRows) {
  constexpr int kColumns = 1 << 14;
  std::vector<float> matrix = bell_shaped(2 * kColumns);
  for (int column = 0; column < kColumns; column += 128) matrix[kColumns + column] = 3;
  const StoredRows rows{.data = reinterpret_cast<const std::byte*>(matrix.data()), .row_stride = kColumns, .count = 2};
  const std::vector<float> first(matrix.begin(), matrix.begin() + kColumns);
  const std::vector<float> got = searched(WeightFormat::q4_k, first, estimate_importance({&rows, 1}, kColumns));
  EXPECT_LT(rms_error(got, first, 128), 0.02);
  EXPECT_LT(rms_error(got, first), 0.085);
}

TEST(WeightSearch, KeepsFlatRowsAndSurvivesAnyValue) {
  for (const WeightFormat format : kSearchedFormats) {
    for (const float flat : {0.0F, 0.5F, -0.5F, 1e-30F}) {
      for (const float got : searched(format, std::vector(40, flat))) ASSERT_NEAR(got, flat, 0.002) << name_of(format);
    }
    for (const float wild : {1e38F, std::numeric_limits<float>::infinity(), std::numeric_limits<float>::quiet_NaN()}) {
      std::vector<float> values = bell_shaped(512);
      const float later = searched(format, values).back();
      values[3] = wild;
      EXPECT_EQ(searched(format, values).back(), later);
    }
  }
}

// Stored caches depend on these bits. If they must change, so must the digest of a model under `--quantize q4`.
TEST(WeightSearch, GivesTheSameBitsEverywhere) {
  const std::vector<float> values = bell_shaped(960);
  const StoredRows row{.data = reinterpret_cast<const std::byte*>(values.data()), .row_stride = 960, .count = 1};
  TaggedHasher hasher;
  for (const WeightFormat format : kSearchedFormats) {
    const std::vector<float> got = searched(format, values, estimate_importance({&row, 1}, 960));
    hasher.add("weights", std::as_bytes(std::span(got)));
  }
  EXPECT_EQ(to_hex(hasher.finish()), "312ad2c28474cda367b7037b2f69267615ff06cdd8bcfcb22967e0c0bf38d035");
}

}  // namespace
}  // namespace quire
