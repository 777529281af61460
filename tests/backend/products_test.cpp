#include "backend/cpu/products.h"

#include <deque>

#include <gtest/gtest.h>

#include "backend/cpu/cpu_backend.h"
#include "random_matrix.h"

namespace quire::cpu {
namespace {

using testing::Packed;
using testing::random_floats;
using testing::RandomMatrix;
using Floats = std::vector<float>;
using Parts = std::vector<std::pair<WeightFormat, int>>;
using enum WeightFormat;

constexpr int kRows = 90;
constexpr int kColumns = 256;
constexpr int kTokens = 5;

/// Matrices stacked from parts of different formats, against each of their rows as a matrix of its own.
class MixedFormats : public ::testing::Test {
 protected:
  struct Stack {
    MatrixId whole;
    std::vector<MatrixId> rows;
  };

  MatrixId add(const MatrixSource& source) {
    packed_.emplace_back(source);
    return weights_.add_matrix(source);
  }

  Stack stack(const Parts& parts) {
    MatrixSource source{.columns = kColumns, .bias = random_floats(kRows, stored_.size())};
    Stack made;
    for (const auto& [format, count] : parts) {
      const StoredRows& rows = stored_.emplace_back(format, count, kColumns, ScaleGrid{}, stored_.size()).rows;
      source.parts.push_back(rows);
      for (int row = 0; row < count; ++row) {
        made.rows.push_back(add({{rows.take(row, 1)}, kColumns, {}, {source.bias[made.rows.size()]}}));
      }
    }
    made.whole = add(source);
    return made;
  }

  /// One output, with nothing shared.
  float alone(MatrixId matrix, std::optional<MatrixId> gate, int token) {
    Floats out(kPanelRows);
    const Products::Job job{matrix, gate, 0, 1};
    products_.multiply({&job, 1}, {in_[token], 1, kColumns, kColumns}, Rows::in(out, 1, 1), {});
    return out[0];
  }

  std::deque<RandomMatrix> stored_;
  std::deque<Packed> packed_;
  ThreadPool threads_{3};
  HostWeights weights_{threads_, {}};
  Products products_{*supported_kernels().front(), threads_, weights_};
  Floats inputs_ = random_floats(kTokens * kColumns, 2);
  Rows in_ = Rows::in(inputs_, kTokens, kColumns);
  Floats outputs_ = Floats(8 * padded_width(kRows), 7);

  const Parts mixed_{{q4_k, 33}, {q4_k, 2}, {bf16, 1}, {q6_k, 37}, {fp8, 14}, {affine4, 3}};
  const Parts other_{{q8_0, 1}, {f16, 57}, {q5_k, 32}};
};

TEST_F(MixedFormats, AStackGivesItsRowsAndZeroPadding) {
  for (const Parts& parts : {mixed_, other_, Parts{{q4_0, 63}, {f32, 27}}}) {
    const Stack weights = stack(parts);
    const Products::Job job{.matrix = weights.whole, .count = kTokens};
    std::ranges::fill(outputs_, 7);
    const Rows out = Rows::in(outputs_, kTokens, kRows);
    products_.multiply({&job, 1}, in_, out, {});
    const Floats once = outputs_;
    products_.multiply({&job, 1}, in_, out, {.accumulate = true});
    for (int token = 0; token < kTokens; ++token) {
      for (int row = 0; row < padded_width(kRows); ++row) {
        const float expected = row < kRows ? alone(weights.rows[row], {}, token) : 0;
        ASSERT_EQ(once[token * out.stride + row], expected) << row;
        ASSERT_EQ(out[token][row], 2 * expected) << row;
      }
    }
    EXPECT_EQ(out[kTokens][0], 7);
    for (int row = 0; row < kRows; ++row) {
      ASSERT_EQ(packed_[weights.whole.value()].row(row), packed_[weights.rows[row].value()].row(0));
    }
  }
}

TEST_F(MixedFormats, ExpertsAndTheirGatesMayAllDiffer) {
  const std::vector<int> sources{4, 0, 2, 2, 1, 3, 0};
  const std::array<Stack, 3> plain{stack({{f16, kRows}}), stack({{q4_k, kRows}}), stack({{q6_k, kRows}})};
  const std::array<Stack, 3> stacked{plain[1], stack(mixed_), stack(other_)};
  for (const auto& stacks : {plain, stacked}) {
    const std::array<Products::Job, 3> jobs{{{stacks[0].whole, stacks[0].whole, 0, 1},
                                             {stacks[1].whole, stacks[2].whole, 1, 4},
                                             {stacks[0].whole, stacks[1].whole, 5, 2}}};
    const auto rows_of = [&](MatrixId id) { return std::ranges::find(stacks, id, &Stack::whole)->rows; };
    const Rows out = Rows::in(outputs_, 7, kRows);
    products_.multiply(jobs, in_, out, {.sources = sources});
    for (const Products::Job& job : jobs) {
      for (int place = job.first; place < job.first + job.count; ++place) {
        for (int row = 0; row < kRows; ++row) {
          ASSERT_EQ(out[place][row], alone(rows_of(job.matrix)[row], rows_of(*job.gate)[row], sources[place]));
        }
      }
    }
  }
}

TEST(CpuBackend, KnowsWhatAMatrixWillTakeWithoutItsWeights) {
  ThreadPool backend_threads(2);
  const auto backend = make_cpu_backend(backend_threads);
  const RandomMatrix other(q6_k, 3, 256);
  for (const WeightFormat format : testing::every_format()) {
    const RandomMatrix stored(format, 7, 256);
    for (MatrixSource source : {MatrixSource{{stored.rows}, 256},
                                {{stored.rows, other.rows}, 256, {}, Floats(10)},
                                {{stored.rows}, 256, q4_0}}) {
      const std::size_t before = backend->weight_bytes();
      backend->add_matrix(source);
      for (StoredRows& part : source.parts) part.data = part.grid.scales = part.grid.offsets = nullptr;
      EXPECT_EQ(cpu_matrix_bytes(source), backend->weight_bytes() - before) << name_of(format);
    }
  }
}

}  // namespace
}  // namespace quire::cpu
