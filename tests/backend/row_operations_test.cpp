// Operations without state, on every backend, against their plain forms in double precision.

#include <deque>
#include <numbers>
#include <numeric>

#include "backend/rig.h"
#include "support/support.h"

namespace quire::testing {
namespace {

constexpr int kTokens = 70;

double plainly_activated(double x, Activation activation) {
  if (activation == Activation::sigmoid) return sigmoid(x);
  if (activation == Activation::silu) return x * sigmoid(x);
  if (activation == Activation::gelu) return x * (1 + std::erf(x / std::numbers::sqrt2)) / 2;
  if (activation == Activation::none) return x;
  return x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2;
}

double plainly_gated(double gate, double up, Gating gating) {
  if (gating.kind == Gating::Kind::silu) return plainly_activated(gate, Activation::silu) * up;
  if (gating.kind == Gating::Kind::gelu_tanh) return plainly_activated(gate, Activation::gelu_tanh) * up;
  gate = std::min<double>(gate, gating.limit);
  return gate * sigmoid(1.702 * gate) * (std::clamp<double>(up, -gating.limit, gating.limit) + 1);
}

/// One matrix with a band of each format.
struct EveryFormat {
  static constexpr int kBandRows = 35;
  static constexpr int kColumns = 512;

  EveryFormat() {
    for (const WeightFormat format : every_format()) {
      const ScaleGrid grid{.format = static_cast<WeightFormat>(stored.size() % 3),
                           .tile_columns = 64,
                           .divides = format == WeightFormat::nvfp4};
      source.parts.push_back(stored.emplace_back(format, kBandRows, kColumns, grid).rows);
      for (int row = 0; row < kBandRows; ++row) rows.push_back(dequantized(source.parts.back(), row, kColumns));
    }
  }

  std::deque<RandomMatrix> stored;
  MatrixSource source{.columns = kColumns};
  Table rows;
};

TEST_P(Operations, AnEmbeddingHasTheValuesOfEveryFormat) {
  const EveryFormat table;
  Rig rig(GetParam());
  const BufferId out = rig.buffer(EveryFormat::kColumns);
  rig.add(op::Embed{rig.backend->add_matrix(table.source), 2, out});
  rig.prepare(out);
  for (int first = 0; first < std::ssize(table.rows); first += Rig::kMostTokens) {
    Batch batch = rig.batch_for(0, std::min<int>(Rig::kMostTokens, table.rows.size() - first));
    std::iota(batch.tokens.begin(), batch.tokens.end(), first);
    const Table rows = rig.run({batch});
    for (int row = 0; row < std::ssize(rows); ++row) {
      const Floats& expected = table.rows[first + row];
      SCOPED_TRACE(name_of(every_format()[(first + row) / EveryFormat::kBandRows]));
      const double largest = std::abs(std::ranges::max(expected, {}, [](float value) { return std::abs(value); }));
      expect_near({rows[row]}, 1e-6 * largest + 1e-30, [&](int /*row*/, int column) { return 2 * expected[column]; });
    }
  }
}

TEST_P(Operations, AProductWithEveryFormatIsRightAndHasTheSameBitsForAnyNumberOfTokens) {
  EveryFormat weights;
  weights.source.bias = random_floats(weights.rows.size(), 1);
  // Whole numbers up to 127 in each block, which 8-bit activations hold exactly.
  Table in = random_table(18, EveryFormat::kColumns, 2, 127);
  for (Floats& row : in) {
    for (std::size_t column = 0; column < row.size(); ++column)
      row[column] = column % 32 == 0 ? 127 : std::round(row[column]);
  }
  Rig rig(GetParam());
  const BufferId out = rig.buffer(static_cast<int>(weights.rows.size()));
  rig.add(op::MatMul{rig.input(in), rig.backend->add_matrix(weights.source), out});
  rig.prepare(out);
  const Table result = rig.run_exactly(static_cast<int>(in.size()));
  for (int row = 0; row < std::ssize(weights.rows); ++row) {
    const double norm = std::sqrt(dot(weights.rows[row], weights.rows[row]) * dot(in[0], in[0]));
    const double tolerance = 2e-5 * norm + tensor_core_error(GetParam(), norm) + 1e-6;
    for (int token = 0; token < std::ssize(in); ++token) {
      ASSERT_NEAR(result[token][row], dot(in[token], weights.rows[row]) + weights.source.bias[row], tolerance)
          << name_of(every_format()[row / EveryFormat::kBandRows]) << ", row " << row % EveryFormat::kBandRows;
    }
  }
}

TEST_P(Operations, ProductsGateAccumulateAndTakeEachHeadAtOddWidths) {
  const Table in = random_table(kTokens, 301, 1);
  const Table gate = random_table(70, 301, 2, 0.3F);
  const Table up = random_table(70, 301, 3, 0.3F);
  for (const Gating gating : {Gating{}, {Gating::Kind::gelu_tanh}, {Gating::Kind::clamped, 1.5F}}) {
    Rig rig(GetParam());
    const BufferId x = rig.input(in);
    const BufferId out = rig.buffer(70);
    rig.add(op::GatedMatMul{x, rig.matrix(gate), rig.matrix(up), gating, out});
    rig.add(op::MatMul{x, rig.matrix(up), out, true});
    rig.prepare(out);
    expect_near(rig.run_exactly(kTokens), 1e-4 + tensor_core_error(GetParam(), 64), [&](int row, int column) {
      return plainly_gated(dot(in[row], gate[column]), dot(in[row], up[column]), gating) + dot(in[row], up[column]);
    });
  }
  Rig rig(GetParam());
  const std::array heads{random_table(10, 37, 4), random_table(10, 37, 5), random_table(10, 37, 6)};
  const BufferId out = rig.buffer(30);
  rig.add(
      op::HeadMatMul{{rig.input(in), 5, 111}, {rig.matrix(heads[0]), rig.matrix(heads[1]), rig.matrix(heads[2])}, out});
  rig.prepare(out);
  expect_near(rig.run_exactly(kTokens), 1e-5 + tensor_core_error(GetParam(), 16), [&](int row, int column) {
    return dot(heads[column / 10][column % 10], std::span(in[row]).subspan(5 + column / 10 * 37));
  });
}

TEST_P(Operations, NormsWorkOnHeadsAndOnWideRows) {
  for (const auto& [width, is_layer_norm] : {std::pair{25, false}, {600, false}, {600, true}}) {
    const Table in = random_table(9, 600, 1);
    const Floats weights = random_floats(width, 2);
    const Floats biases = is_layer_norm ? random_floats(width, 3) : Floats(width);
    Rig rig(GetParam());
    const ColumnSlice values = rig.whole(rig.input(in));
    const VectorId weight = rig.backend->add_vector(weights);
    rig.add(is_layer_norm ? Operation(op::LayerNorm{values, weight, rig.backend->add_vector(biases), 0.01F, values})
                          : op::Norm{values, weight, 0.01F, values});
    rig.prepare(values.buffer);
    expect_near(rig.run_exactly(9), 1e-5, [&, size = width, centred = is_layer_norm](int row, int column) {
      const std::span<const float> run = std::span(in[row]).subspan(column - column % size, size);
      const double mean = centred ? std::reduce(run.begin(), run.end(), 0.0) / size : 0;
      const double deviation = std::sqrt(dot(run, run) / size - mean * mean + 0.01);
      return (in[row][column] - mean) / deviation * weights[column % size] + biases[column % size];
    });
  }
}

TEST_P(Operations, ElementsAreActivatedMultipliedAddedCappedAndSelected) {
  Table in = random_table(9, 70, 1, 6);
  in[0][0] = -1000;
  const Table others = random_table(9, 70, 2);
  for (const Activation activation : {Activation::sigmoid, Activation::silu, Activation::gelu_tanh, Activation::gelu}) {
    Rig rig(GetParam());
    const BufferId x = rig.input(in);
    const BufferId y = rig.input(others);
    const BufferId selected = rig.buffer(70, Buffer::Rows::outputs);
    rig.add(op::Activate{x, activation});
    rig.add(op::Multiply{rig.whole(y), activation, rig.whole(x), rig.whole(x)});
    rig.add(op::Add{y, x});
    rig.add(op::Multiply{{y, 3, 1}, Activation::sigmoid, rig.whole(x), rig.whole(x)});
    rig.add(op::Scale{x, 3});
    rig.add(op::SoftCap{x, 5});
    rig.add(op::SelectOutputs{x, selected});
    rig.prepare(selected);
    Batch batch = rig.batch_for(0, 9);
    batch.output_rows = {0, 4, 8};
    expect_near(rig.run({batch}), 1e-5, [&](int output, int column) {
      const Floats& other = others[batch.output_rows[output]];
      const double product = plainly_activated(in[batch.output_rows[output]][column], activation) *
                             plainly_activated(other[column], activation);
      return 5 * std::tanh(3 * (product + other[column]) * sigmoid(other[3]) / 5);
    });
  }
}

TEST_P(Operations, RotationTurnsTheStartOfEachHeadAndKeepsTheRest) {
  const Table in = random_table(9, 80, 1);
  const std::array angles{random_floats(std::size_t{9} * 12, 2)};
  Rig rig(GetParam());
  const BufferId out = rig.buffer(60);
  rig.add(op::Rotate{{rig.input(in), 20, 60}, 20, 12, 0, rig.whole(out)});
  rig.prepare(out);
  expect_near(rig.run({rig.batch_for(0, 9), angles}), 1e-6, [&](int row, int column) -> double {
    const int dim = column % 20;
    const float* own = &in[row][20 + column];
    if (dim >= 12) return *own;
    return *own * angles[0][row * 12 + dim % 6] + (dim < 6 ? -own[6] : own[-6]) * angles[0][row * 12 + 6 + dim % 6];
  });
}

/// Each expert's weight for one row, which is 0 unless it is chosen.
std::vector<double> plainly_routed(const Floats& scores, const Routing& routing, const Floats& bias) {
  const int count = static_cast<int>(scores.size());
  const bool is_sigmoid = routing.scoring == Routing::Scoring::sigmoid;
  std::vector<double> shares(count);
  std::ranges::transform(scores, shares.begin(),
                         [&](double score) { return is_sigmoid ? sigmoid(score) : std::exp(score); });
  const auto merit = [&](int expert) { return shares[expert] + (routing.bias ? bias[expert] : 0); };
  std::vector<int> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), merit);
  if (routing.groups == 2) {
    std::array<double, 2> sums{};
    std::array<int, 2> seen{};
    for (const int expert : order) sums[expert * 2 / count] += seen[expert * 2 / count]++ < 2 ? merit(expert) : 0;
    std::erase_if(order, [&](int expert) { return expert * 2 / count != (sums[1] > sums[0] ? 1 : 0); });
  }
  order.resize(routing.chosen);
  double total = is_sigmoid ? 1 : std::reduce(shares.begin(), shares.end());
  if (routing.normalized)
    total = std::accumulate(order.begin(), order.end(), 0.0, [&](double sum, int e) { return sum + shares[e]; });
  std::vector<double> weights(count);
  for (const int expert : order) weights[expert] = shares[expert] / total;
  return weights;
}

TEST_P(Operations, ExpertsAreChosenAndWeighedByEveryRouting) {
  const Table in = random_table(kTokens, 40, 1);
  Table scores = random_table(kTokens, 6, 2, 3);
  scores[0].assign(6, 1);
  const Floats bias = random_floats(6, 3);
  for (int kind = 0; kind < 4; ++kind) {
    Rig rig(GetParam());
    Routing routing{2, kind < 2 ? Routing::Scoring::softmax : Routing::Scoring::sigmoid, kind % 2 == 0};
    if (kind == 2)
      routing = {2, routing.scoring, true, rig.backend->add_vector(Floats(6, 2)), rig.backend->add_vector(bias), 2, 1};
    op::Experts experts{rig.input(in), rig.input(scores), routing, 20, {}, {}, rig.input(in), kind == 3};
    std::vector<std::array<Table, 3>> matrices;
    for (unsigned seed = 10; seed < 28; seed += 3) {
      const auto& [gate, up, down] = matrices.emplace_back(
          std::array{random_table(20, 40, seed), random_table(20, 40, seed + 1), random_table(40, 20, seed + 2)});
      experts.experts.push_back({rig.matrix(gate), rig.matrix(up), rig.matrix(down)});
    }
    rig.add(experts);
    rig.prepare(experts.out);
    Table expected(kTokens, Floats(40));
    for (int row = 0; row < kTokens; ++row) {
      if (experts.accumulate) expected[row] = in[row];
      const std::vector<double> weights = plainly_routed(scores[row], routing, bias);
      for (int unit = 0; unit < 6 * 20; ++unit) {
        const auto& [gate, up, down] = matrices[unit / 20];
        const double value =
            weights[unit / 20] * plainly_gated(dot(in[row], gate[unit % 20]), dot(in[row], up[unit % 20]), {});
        for (int column = 0; column < 40; ++column)
          expected[row][column] += (kind == 2 ? 2 : 1) * value * down[column][unit % 20];
      }
    }
    expect_near(rig.run_exactly(kTokens), 2e-4 + tensor_core_error(GetParam(), 256),
                [&](int row, int column) { return expected[row][column]; });
  }
}

TEST_P(Operations, MoreExpertsThanSharedMemoryHoldsAreRefusedOnVulkan) {
  const auto error_with = [](int count) {
    Rig rig(GetParam());
    const MatrixId matrix = rig.matrix(random_table(8, 8, 1));
    const BufferId out = rig.buffer(8);
    rig.add(op::Experts{rig.buffer(8),
                        rig.buffer(count),
                        {2},
                        8,
                        std::vector(count, op::Experts::Expert{matrix, matrix, matrix}),
                        {},
                        out});
    return error_of([&] { rig.prepare(out); });
  };
  EXPECT_EQ(error_with(2048), "no error");
  EXPECT_EQ(error_with(2049), GetParam() != "vulkan"
                                  ? "no error"
                                  : "a layer has 2049 experts, but on Vulkan the limit is 2048; use --device cpu");
}

INSTANTIATE_TEST_SUITE_P(Backends, Operations, testing::kBackends, [](const auto& test) { return test.param; });

}  // namespace
}  // namespace quire::testing
