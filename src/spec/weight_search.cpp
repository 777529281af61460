#include "spec/weight_search.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>

#include "base/half.h"
#include "base/index.h"
#include "spec/dequantize.h"

namespace quire {
namespace {

/// Every processor has vectors of this size. Each lane keeps a running sum of its own, which fixes the order of sums.
using Quad = float __attribute__((vector_size(16)));

float total(Quad lanes) {
  return (lanes[0] + lanes[1]) + (lanes[2] + lanes[3]);
}

float inverse_of(float value) {
  return std::abs(value) < std::numeric_limits<float>::min() ? 0 : 1 / value;
}

/// The weights that a group's levels stand for: scale * level + offset.
struct Grid {
  float scale = 0;
  float offset = 0;
};

/// The weights of one group of columns, which share a grid.
template <WeightFormat kFormat>
class Group {
 public:
  static constexpr Coding kCoding = coding_of(kFormat);
  static constexpr float kLowest = -kCoding.zero;
  static constexpr float kHighest = kCoding.largest_level() - kCoding.zero;

  /// Sums over the columns, each term times its importance. The error of any grid with these levels follows from them.
  struct Moments {
    float level = 0;
    float level_squared = 0;
    float level_times_value = 0;
  };

  Group() = default;
  Group(const float* values, const float* importance) {
    std::memcpy(values_.data(), values, sizeof values_);
    std::memcpy(importance_.data(), importance, sizeof importance_);
    Quad weight{};
    Quad value{};
    for (int quad = 0; quad < kQuads; ++quad) {
      weight += importance_[quad];
      value += importance_[quad] * values_[quad];
    }
    weight_ = total(weight);
    value_ = total(value);
  }

  /// Tries grids that span the values a little loosely or tightly. Each picks levels, to which a grid is then fitted.
  Grid search() const {
    Quad lows{};
    Quad highs{};
    for (const Quad values : values_) {
      lows = values < lows ? values : lows;
      highs = values > highs ? values : highs;
    }
    const float low = std::min({lows[0], lows[1], lows[2], lows[3]});
    const float high = std::max({highs[0], highs[1], highs[2], highs[3]});

    Grid best;
    float least = 0;
    const auto attempt = [&](Grid start) {
      const Moments sums = moments(start);
      const Grid grid = fitted(sums);
      const float found = error(grid, sums);
      if (found < least) best = grid;
      least = std::min(least, found);
    };
    if constexpr (kCoding.offsets) {
      constexpr std::array kMargins{-0.45F, 0.3F};  // In steps. A negative one cuts the outermost value short.
      for (const float below : kMargins) {
        for (const float above : kMargins) {
          const float scale = (high - low) / (kHighest + below + above);
          attempt({scale, low + below * scale});
        }
      }
      attempt(best);
    } else {
      // The largest weight lands near the lowest level, which has no opposite.
      for (const float beyond : {-3.0F, -2.0F, -1.5F, -1.0F, -0.5F, 0.0F, 0.5F}) {
        attempt({(high > -low ? high : low) / (kLowest - beyond)});
      }
    }
    return best;
  }

  /// The squared error, less that of taking every weight for 0.
  float error(Grid grid) const { return error(grid, moments(grid)); }

  void write_codes(Grid grid, std::uint8_t* codes) const {
    const float inverse = inverse_of(grid.scale);
    for (const Quad values : values_) {
      const Quad levels = nearest_levels(values, grid.offset, inverse);
      for (int lane = 0; lane < 4; ++lane) *codes++ = static_cast<int>(levels[lane]) + kCoding.zero;
    }
  }

 private:
  static constexpr int kQuads = kCoding.group_columns / 4;

  static Quad nearest_levels(Quad values, float offset, float inverse_scale) {
    constexpr float kRounder = 0x1.8p23F;  // As in `round_to_int`.
    Quad levels = (values - offset) * inverse_scale;
    levels = levels > kLowest ? levels : kLowest;
    levels = levels < kHighest ? levels : kHighest;
    return (levels + kRounder) - kRounder;
  }

  Moments moments(Grid grid) const {
    const float inverse = inverse_of(grid.scale);
    Quad level{};
    Quad level_squared{};
    Quad level_times_value{};
    for (int quad = 0; quad < kQuads; ++quad) {
      const Quad levels = nearest_levels(values_[quad], grid.offset, inverse);
      const Quad weighted = levels * importance_[quad];
      level += weighted;
      level_squared += weighted * levels;
      level_times_value += weighted * values_[quad];
    }
    return {total(level), total(level_squared), total(level_times_value)};
  }

  /// By least squares. A span's offsets have one sign, so none may be positive.
  Grid fitted(const Moments& sums) const {
    if constexpr (kCoding.offsets) {
      const float variance = weight_ * sums.level_squared - sums.level * sums.level;
      const float covariance = weight_ * sums.level_times_value - sums.level * value_;
      const float scale = variance > 0 && covariance > 0 ? covariance / variance : 0;
      const float offset = (value_ - scale * sums.level) / weight_;
      if (offset <= 0) return {scale, offset};
    }
    return {sums.level_times_value * inverse_of(sums.level_squared)};
  }

  float error(Grid grid, const Moments& sums) const {
    const auto [scale, offset] = grid;
    return scale * (scale * sums.level_squared + 2 * (offset * sums.level - sums.level_times_value)) +
           offset * (offset * weight_ - 2 * value_);
  }

  std::array<Quad, kQuads> values_{};
  std::array<Quad, kQuads> importance_{};
  float weight_ = 0;  ///< The sum of the importances.
  float value_ = 0;   ///< The sum of the values, each times its importance.
};

template <WeightFormat kFormat>
void search_span(const float* values, const float* importance, int span, RowCodes& row) {
  constexpr Coding kCoding = coding_of(kFormat);
  constexpr int kGroups = Coding::kFactorSpan / kCoding.group_columns;
  constexpr float kLowestFactor = -kCoding.factor_zero;
  constexpr float kHighestFactor = (1 << kCoding.factor_bits) - 1 - kCoding.factor_zero;
  const int first = span * Coding::kFactorSpan;
  const int count = std::min(kGroups, divide_up(row.columns - first, kCoding.group_columns));

  std::array<Group<kFormat>, kGroups> groups;
  std::array<Grid, kGroups> wanted;
  Grid largest;
  for (int group = 0; group < count; ++group) {
    const int column = first + group * kCoding.group_columns;
    groups[group] = {values + column, importance + column};
    wanted[group] = groups[group].search();
    largest = {std::max(largest.scale, std::abs(wanted[group].scale)), std::min(largest.offset, wanted[group].offset)};
  }
  row.scales[span] = to_f16(largest.scale / kHighestFactor);
  row.offsets[span] = to_f16(largest.offset / kHighestFactor);
  const Grid unit{from_f16(row.scales[span]), from_f16(row.offsets[span])};

  // A group's grid is a multiple of the span's. Of the multiples around the wanted one, it takes the best.
  const auto factor_below = [&](float value, float step) {
    return static_cast<float>(
        round_to_int(std::min(kHighestFactor - 1, std::max(kLowestFactor, value * inverse_of(step) - 0.5F))));
  };
  std::uint8_t* factors = &row.factors[span * kCoding.factors()];
  for (int group = 0; group < count; ++group) {
    const Grid below{factor_below(wanted[group].scale, unit.scale), factor_below(wanted[group].offset, unit.offset)};
    const auto grid_of = [&](Grid factor) { return Grid{unit.scale * factor.scale, unit.offset * factor.offset}; };
    Grid best = below;
    float least = std::numeric_limits<float>::infinity();
    for (int corner = 0; corner < (kCoding.offsets ? 4 : 2); ++corner) {
      const Grid factor{below.scale + (corner & 1), below.offset + (corner >> 1)};
      const float found = groups[group].error(grid_of(factor));
      if (found < least) best = factor;
      least = std::min(least, found);
    }
    factors[group] = static_cast<int>(best.scale) + kCoding.factor_zero;
    if (kCoding.offsets) factors[kGroups + group] = static_cast<int>(best.offset);
    groups[group].write_codes(grid_of(best), &row.codes[first + group * kCoding.group_columns]);
  }
}

}  // namespace

std::vector<float> estimate_importance(std::span<const StoredRows> parts, int columns) {
  // Beyond this, the other columns' errors would be lost in the rounding of the search's sums.
  constexpr double kMostImportance = 1024;
  std::vector<float> peaks(columns);
  std::vector<float> values(columns);
  for (const StoredRows& part : parts) {
    for (int row = 0; row < part.count; ++row) {
      dequantize_row(part, row, columns, values.data());
      for (int column = 0; column < columns; ++column)
        peaks[column] = std::max(peaks[column], std::abs(values[column]));
    }
  }
  const double usual = std::accumulate(peaks.begin(), peaks.end(), 0.0) / columns;
  for (float& peak : peaks) {
    const double ratio = usual > 0 && std::isfinite(usual) ? peak / usual : 1;
    peak = static_cast<float>(std::min(1 + ratio * ratio * ratio * ratio, kMostImportance));
  }
  return peaks;
}

void search_codes(std::span<const float> values, std::span<const float> importance, RowCodes& row) {
  using enum WeightFormat;
  const auto search = row.format == q4_k   ? search_span<q4_k>
                      : row.format == q5_k ? search_span<q5_k>
                                           : search_span<q6_k>;
  for (int span = 0; span < row.spans(); ++span) search(values.data(), importance.data(), span, row);
}

}  // namespace quire
