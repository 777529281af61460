#pragma once

#include <deque>
#include <ostream>
#include <utility>
#include <vector>

#include "backend/rig.h"

namespace quire::testing {

/// Formats, and their rows.
using Stack = std::vector<std::pair<WeightFormat, int>>;

/// Among these, each of the streamed kernel, the small tile and the large one has its turn, on any device.
inline constexpr std::array kTokensForEachKernel{3, 11, 40, 70, 200};

struct MatrixOptions {
  unsigned seed = 1;
  bool bias = false;
  ScaleGrid grid{.tile_columns = 64};
  std::optional<WeightFormat> quantize;
  bool is_expert = false;
};

inline MatrixId add_random_matrix(const Rig& rig, const Stack& stack, int columns, const MatrixOptions& options = {}) {
  std::deque<RandomMatrix> stored;
  MatrixSource source{.columns = columns, .quantize = options.quantize, .is_expert = options.is_expert};
  std::size_t rows = 0;
  for (const auto& [format, count] : stack) {
    source.parts.push_back(stored.emplace_back(format, count, columns, options.grid, options.seed + 1000 * rows).rows);
    rows += count;
  }
  if (options.bias) source.bias = random_floats(rows, options.seed);
  return rig.backend->add_matrix(source);
}

/// One step of each size, one under another.
inline Table run_steps(Rig& rig, std::span<const int> sizes) {
  Table all;
  for (const int tokens : sizes) std::ranges::move(rig.run({rig.batch_for(0, tokens)}), std::back_inserter(all));
  return all;
}

/// Every step must repeat the first rows of the last, to the bit. Gives the last.
inline Table run_invariantly(Rig& rig, std::span<const int> sizes) {
  const Table whole = run_steps(rig, sizes.last(1));
  for (const int tokens : sizes.first(sizes.size() - 1)) {
    SCOPED_TRACE(std::to_string(tokens) + " tokens");
    expect_same_bits(run_steps(rig, {&tokens, 1}), {whole.begin(), whole.begin() + tokens});
  }
  return whole;
}

/// Each row's error is small beside that row's size.
inline void expect_close_rows(const Table& actual, const Table& expected, double tolerance) {
  ASSERT_EQ(actual.size(), expected.size());
  for (std::size_t row = 0; row < actual.size(); ++row) {
    Floats error = actual[row];
    for (std::size_t column = 0; column < error.size(); ++column) error[column] -= expected[row][column];
    ASSERT_LE(std::sqrt(dot(error, error)), tolerance * std::sqrt(dot(expected[row], expected[row]))) << "row " << row;
  }
}

}  // namespace quire::testing
