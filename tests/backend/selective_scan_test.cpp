// Mamba-2's scan, on every backend, against its plain form in double precision.

#include "backend/rig.h"

namespace quire::testing {
namespace {

/// Six heads. A row has queries, keys, values and times.
struct ScanCase {
  static constexpr int kHeads = 6;
  static constexpr int kRows = 37;

  int groups = 0;
  int key_dim = 0;
  int value_dim = 0;
  float least_step = 0;
  float most_step = std::numeric_limits<float>::max();

  int key_width = groups * key_dim;
  int first_time = 2 * key_width + kHeads * value_dim;
  Table in = random_table(kRows, first_time + kHeads, 1);
  Floats rates{-0.02F, -0.3F, -1, -2, -16, -200};
  Floats time_bias{-3, 0.5F, -1, 2, 0, 1};
  Floats skips = random_floats(kHeads, 2);

  Table run(Rig& rig) const {
    const BufferId x = rig.input(in);
    const BufferId out = rig.buffer(kHeads * value_dim);
    rig.add(op::SelectiveScan{.key_dim = key_dim,
                              .queries = {x, 0, key_width},
                              .keys = {x, key_width, key_width},
                              .values = {x, 2 * key_width, kHeads * value_dim},
                              .times = {x, first_time, kHeads},
                              .rates = rig.backend->add_vector(rates),
                              .time_bias = rig.backend->add_vector(time_bias),
                              .skips = rig.backend->add_vector(skips),
                              .least_step = least_step,
                              .most_step = most_step,
                              .out = out});
    rig.prepare(out, KvLayout::plan({}, 16, {}, std::array{op::SelectiveScan::state_for(kHeads, key_dim, value_dim)}));
    return rig.run_exactly(kRows);
  }

  /// With no state: each token so far adds its value, as attention would, weighted by how much of it has not decayed.
  double plainly(int row, int column) const {
    const int head = column / value_dim;
    const int key_column = head / (kHeads / groups) * key_dim;
    const std::span<const float> query = std::span(in[row]).subspan(key_column, key_dim);
    double sum = double{skips[head]} * in[row][2 * key_width + column];
    double elapsed = 0;
    for (int source = row; source >= 0; --source) {
      const double time = double{in[source][first_time + head]} + time_bias[head];
      const double step = std::clamp<double>(std::log1p(std::exp(time)), least_step, most_step);
      const double score = dot(query, std::span(in[source]).subspan(key_width + key_column));
      sum += score * std::exp(rates[head] * elapsed) * step * in[source][2 * key_width + column];
      elapsed += step;
    }
    return sum;
  }
};

TEST_P(Operations, TheSelectiveScanFollowsItsFormulaForAnyGroupsSizesAndLimits) {
  for (const ScanCase& scan : {ScanCase{1, 5, 7}, ScanCase{3, 40, 20, 0.3F, 0.9F}, ScanCase{2, 128, 16}}) {
    SCOPED_TRACE(scan.key_dim);
    Rig rig(GetParam());
    expect_near(scan.run(rig), 3e-5, [&](int row, int column) { return scan.plainly(row, column); });
  }
}

}  // namespace
}  // namespace quire::testing
