// The kernels of recurrent and latent layers against slow, obvious twins, on every instruction set that can run.

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include <gtest/gtest.h>

#include "backend/cpu/kernels.h"
#include "random_matrix.h"

namespace quire::cpu {
namespace {

using Floats = std::vector<float>;
using testing::random_floats;

constexpr int kSteps = 9;

double sigmoid(double x) {
  return 1 / (1 + std::exp(-x));
}

/// Runs `kSteps` rows in runs of `run`, each from one copy of the state to the other, and gives outputs, then state.
template <typename Run>
Floats in_runs(int run, std::size_t outputs, std::size_t state_floats, const Run& body) {
  Floats all(outputs);
  Floats before(state_floats);
  for (int first = 0; first < kSteps; first += run) {
    Floats after(state_floats);
    body(first, std::min(run, kSteps - first), PieceStates{before.data(), after.data()}, all.data());
    before = after;
  }
  all.insert(all.end(), before.begin(), before.end());
  return all;
}

struct Convolution {
  static constexpr int kColumns = 21;
  int taps = 4;
  Floats in = random_floats(kSteps * kColumns, 1);
  Floats weights = random_floats(taps * kColumns, 2);
  Floats bias = random_floats(kColumns, 3);

  Floats run(const Kernels& kernels, int run) const {
    return in_runs(run, in.size(), 32 * (taps - 1), [&](int first, int rows, PieceStates states, float* out) {
      kernels.convolve({states,
                        rows,
                        kColumns,
                        32,
                        taps,
                        {weights.data(), kColumns},
                        bias.data(),
                        Activation::silu,
                        {&in[first * kColumns], kColumns},
                        {out + first * kColumns, kColumns}});
    });
  }
};

struct Delta {
  static constexpr int kKeyDim = 6;
  static constexpr int kColumns = 13;
  Floats queries = random_floats(kSteps * kKeyDim, 1);
  Floats keys = random_floats(kSteps * kKeyDim, 2);
  Floats values = random_floats(kSteps * kColumns, 3);
  Floats decays = random_floats(kSteps, 4);
  Floats strengths = random_floats(kSteps, 5);

  Floats run(const Kernels& kernels, int run) const {
    return in_runs(run, values.size(), kKeyDim * 16, [&](int first, int rows, PieceStates states, float* out) {
      kernels.delta_rule({states,
                          rows,
                          kKeyDim,
                          kColumns,
                          {&queries[first * kKeyDim], kKeyDim},
                          {&keys[first * kKeyDim], kKeyDim},
                          {&values[first * kColumns], kColumns},
                          {&decays[first], 1},
                          {&strengths[first], 1},
                          {out + first * kColumns, kColumns}});
    });
  }
};

/// Its keys fill the 16 running sums twice, and some of them again.
struct Scan {
  static constexpr int kKeyDim = 37;
  static constexpr int kColumns = 13;
  static constexpr float kRate = -0.7F;
  static constexpr float kTimeBias = 0.25F;
  static constexpr float kSkip = 1.5F;
  static constexpr float kLeastStep = 0.6F;
  static constexpr float kMostStep = 1.1F;
  Floats queries = random_floats(kSteps * kKeyDim, 1);
  Floats keys = random_floats(kSteps * kKeyDim, 2);
  Floats values = random_floats(kSteps * kColumns, 3);
  Floats times = random_floats(kSteps, 4);

  Floats run(const Kernels& kernels, int run) const {
    return in_runs(run, values.size(), kKeyDim * 16, [&](int first, int rows, PieceStates states, float* out) {
      kernels.selective_scan({.states = states,
                              .rows = rows,
                              .key_dim = kKeyDim,
                              .columns = kColumns,
                              .queries = {&queries[first * kKeyDim], kKeyDim},
                              .keys = {&keys[first * kKeyDim], kKeyDim},
                              .values = {&values[first * kColumns], kColumns},
                              .times = {&times[first], 1},
                              .rate = kRate,
                              .time_bias = kTimeBias,
                              .skip = kSkip,
                              .least_step = kLeastStep,
                              .most_step = kMostStep,
                              .out = {out + first * kColumns, kColumns}});
    });
  }
};

/// Some heads of one token against some stored rows.
struct Latent {
  static constexpr int kCount = 23;
  const Kernels& kernels;
  RowFormat format;
  int heads = 0;
  Floats plain = random_floats(kCount * format.value_dim, 1);
  Floats rotary = random_floats(kCount * format.key_only_dim, 2);
  Floats plain_queries = random_floats(heads * format.value_dim, 3);
  Floats rotary_queries = random_floats(heads * format.key_only_dim, 4);
  Floats weights = random_floats(heads, 5);

  /// The heads' outputs, then the rows' index scores.
  Floats run() const {
    std::vector<std::byte> memory(kCount * format.row_bytes());
    std::vector<const std::byte*> rows;
    for (int row = 0; row < kCount; ++row) {
      rows.push_back(&memory[row * format.row_bytes()]);
      kernels.store_row(format, plain.data() + row * format.value_dim, &rotary[row * format.key_only_dim],
                        &memory[row * format.row_bytes()]);
    }
    RowsJob job{.format = format, .heads = heads, .rows = rows};
    Floats queries(job.query_floats());
    Floats scratch(job.scratch_floats());
    kernels.prepare_row_queries(job, plain_queries.data(), rotary_queries.data(), 0.5F, queries.data());
    job.queries = queries.data();
    job.scratch = scratch.data();
    Floats partials(heads * job.partial_floats());
    kernels.attend_rows(job, partials.data());
    Floats out(heads * format.value_dim + kCount);
    for (int head = 0; head < heads; ++head) {
      kernels.finish_row(format, &partials[head * job.partial_floats()], &out[head * format.value_dim]);
    }
    kernels.index_rows(job, weights.data(), &out[heads * format.value_dim]);
    return out;
  }

  double score(int head, int row) const {
    const auto dot = [&](const Floats& queries, const Floats& keys, int dims) {
      const auto query = queries.begin() + head * dims;
      return std::inner_product(query, query + dims, keys.begin() + row * dims, 0.0);
    };
    return (dot(plain_queries, plain, format.value_dim) + dot(rotary_queries, rotary, format.key_only_dim)) / 2;
  }
};

class StateKernel : public ::testing::TestWithParam<const Kernels*> {
 protected:
  const Kernels& kernels_ = *GetParam();
};

TEST_P(StateKernel, AConvolutionMatchesItsFormulaHoweverItsRowsAreCut) {
  for (const int taps : {2, 4}) {
    const Convolution job{taps};
    const Floats out = job.run(kernels_, kSteps);
    for (int at = 0; at < std::ssize(job.in); ++at) {
      constexpr int kColumns = Convolution::kColumns;
      double sum = job.bias[at % kColumns];
      for (int back = 0; back < taps && back <= at / kColumns; ++back) {
        sum += job.in[at - back * kColumns] * job.weights[(taps - 1 - back) * kColumns + at % kColumns];
      }
      ASSERT_NEAR(out[at], sum * sigmoid(sum), 1e-5);
    }
    for (const int run : {1, 2, 5}) EXPECT_EQ(job.run(kernels_, run), out);
  }
}

TEST_P(StateKernel, TheDeltaRuleMatchesItsFormulaHoweverItsRowsAreCut) {
  const Delta job;
  const Floats out = job.run(kernels_, kSteps);
  for (int column = 0; column < Delta::kColumns; ++column) {
    std::array<double, Delta::kKeyDim> state{};
    for (int row = 0; row < kSteps; ++row) {
      const float* key = &job.keys[row * Delta::kKeyDim];
      for (double& value : state) value *= job.decays[row];
      const double error =
          job.values[row * Delta::kColumns + column] - std::inner_product(state.begin(), state.end(), key, 0.0);
      for (int dim = 0; dim < Delta::kKeyDim; ++dim) state[dim] += key[dim] * job.strengths[row] * error;
      ASSERT_NEAR(out[row * Delta::kColumns + column],
                  std::inner_product(state.begin(), state.end(), &job.queries[row * Delta::kKeyDim], 0.0), 1e-5);
    }
  }
  for (const int run : {1, 2, 5}) EXPECT_EQ(job.run(kernels_, run), out);
}

TEST_P(StateKernel, TheSelectiveScanMatchesItsFormulaHoweverItsRowsAreCut) {
  const Scan job;
  const Floats out = job.run(kernels_, kSteps);
  for (int column = 0; column < Scan::kColumns; ++column) {
    std::array<double, Scan::kKeyDim> state{};
    for (int row = 0; row < kSteps; ++row) {
      const double time = std::log1p(std::exp(double{job.times[row]} + Scan::kTimeBias));
      const double step = std::clamp<double>(time, Scan::kLeastStep, Scan::kMostStep);
      const double value = job.values[row * Scan::kColumns + column];
      for (int dim = 0; dim < Scan::kKeyDim; ++dim) {
        state[dim] = state[dim] * std::exp(Scan::kRate * step) + job.keys[row * Scan::kKeyDim + dim] * step * value;
      }
      ASSERT_NEAR(
          out[row * Scan::kColumns + column],
          std::inner_product(state.begin(), state.end(), &job.queries[row * Scan::kKeyDim], Scan::kSkip * value), 1e-5);
    }
  }
  for (const int run : {1, 2, 5}) EXPECT_EQ(job.run(kernels_, run), out);
}

TEST_P(StateKernel, DecaysMatchTheirFormulaAtAnyTime) {
  const Floats times{-200, -20, -3, -0.5F, 0, 0.1F, 2, 30, 500};
  const Floats bias(times.size(), 0.25F);
  const Floats rates(times.size(), -0.3F);
  Floats out(times.size());
  kernels_.delta_decays(times.data(), bias.data(), rates.data(), static_cast<int>(times.size()), out.data());
  for (std::size_t at = 0; at < out.size(); ++at) {
    EXPECT_NEAR(out[at], std::exp(-0.3 * std::log1p(std::exp(times[at] + 0.25))), 2e-7) << times[at];
  }
}

TEST_P(StateKernel, RowOperationsMatchTheirFormulas) {
  constexpr int kWidth = 27;
  const Floats in = random_floats(kWidth, 1);
  const Floats other = random_floats(kWidth, 2);
  Floats normed(kWidth);
  Floats gated(kWidth);
  Floats capped = in;
  kernels_.layer_norm(in.data(), other.data(), in.data(), kWidth, 0.01F, normed.data());
  kernels_.activate(in.data(), Activation::gelu_tanh, other.data(), kWidth, gated.data());
  kernels_.soft_cap(capped.data(), 0.5F, kWidth);
  const double mean = std::reduce(in.begin(), in.end(), 0.0) / kWidth;
  const double variance = std::inner_product(in.begin(), in.end(), in.begin(), 0.0) / kWidth - mean * mean;
  for (int at = 0; at < kWidth; ++at) {
    const double x = in[at];
    EXPECT_NEAR(normed[at], (x - mean) / std::sqrt(variance + 0.01) * other[at] + x, 1e-5);
    EXPECT_NEAR(gated[at], x / 2 * (1 + std::tanh(std::sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))) * other[at], 1e-6);
    EXPECT_NEAR(capped[at], 0.5 * std::tanh(2 * x), 1e-6);
  }
}

TEST_P(StateKernel, LatentAttentionAndIndexScoresMatchTheirFormulas) {
  for (const auto& [bits, tolerance] : {std::pair{16, 0.001}, {8, 0.015}, {4, 0.12}}) {
    for (const auto& [value_dim, heads] : {std::pair{0, 2}, {40, 3}, {96, 20}}) {
      SCOPED_TRACE(::testing::Message() << bits << " bits, " << value_dim << " dims");
      const Latent job{kernels_, {value_dim, 6, bits}, heads};
      std::vector<double> expected(heads * value_dim + Latent::kCount);
      for (int head = 0; head < heads; ++head) {
        double total = 0;
        for (int row = 0; row < Latent::kCount; ++row) total += std::exp(job.score(head, row));
        for (int row = 0; row < Latent::kCount; ++row) {
          const double score = job.score(head, row);
          expected[heads * value_dim + row] += job.weights[head] * std::max(score, 0.0);
          for (int dim = 0; dim < value_dim; ++dim) {
            expected[head * value_dim + dim] += std::exp(score) / total * job.plain[row * value_dim + dim];
          }
        }
      }
      const Floats out = job.run();
      for (int at = 0; at < std::ssize(out); ++at) {
        ASSERT_NEAR(out[at], expected[at], at < heads * value_dim ? tolerance : 3 * tolerance) << at;
      }
    }
  }
}

/// One number for every processor. A change that alters it alters users' replies, and must be meant.
TEST_P(StateKernel, EveryInstructionSetGivesTheSameBits) {
  std::uint64_t hash = 0;
  const auto add = [&](const Floats& values) {
    for (const float value : values)
      hash = (hash ^ std::bit_cast<std::uint32_t>(value)) * 0x100000001B3U + (hash >> 40);
  };
  add(Convolution().run(kernels_, 4));
  add(Delta().run(kernels_, 4));
  for (const int bits : {16, 8, 4}) add(Latent{kernels_, {96, 6, bits}, 20}.run());
  Floats row = random_floats(100, 9);
  const Floats other = random_floats(100, 10);
  kernels_.layer_norm(row.data(), other.data(), other.data(), 100, 1e-5F, row.data());
  kernels_.activate(row.data(), Activation::gelu_tanh, other.data(), 100, row.data());
  kernels_.delta_decays(row.data(), other.data(), other.data(), 100, row.data());
  kernels_.soft_cap(row.data(), 2, 100);
  add(row);
  EXPECT_EQ(hash, 6464317295197483923U);
  add(Scan().run(kernels_, 4));
  EXPECT_EQ(hash, 15601046015240825148U);
}

INSTANTIATE_TEST_SUITE_P(Sets, StateKernel, ::testing::ValuesIn(supported_kernels()),
                         [](const auto& test) { return std::string(test.param->name); });

}  // namespace
}  // namespace quire::cpu
