#pragma once

#include <bit>
#include <cmath>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include <gtest/gtest.h>

#include "backend/cpu/cpu_backend.h"
#include "backend/cuda/cuda_backend.h"
#include "backend/random_matrix.h"
#include "backend/table_editor.h"
#include "support/cuda.h"
#include "support/vulkan.h"

namespace quire::testing {

using Floats = std::vector<float>;
using Table = std::vector<Floats>;  ///< [rows][columns]

inline Table random_table(int rows, int columns, unsigned seed, float scale = 1) {
  Table table(rows);
  for (int row = 0; row < rows; ++row) {
    table[row] = random_floats(columns, seed * 1000 + row);
    for (float& value : table[row]) value *= scale;
  }
  return table;
}

inline double dot(std::span<const float> left, std::span<const float> right) {
  double sum = 0;
  for (std::size_t at = 0; at < left.size(); ++at) sum += double{left[at]} * right[at];
  return sum;
}

inline double sigmoid(double x) {
  return 1 / (1 + std::exp(-x));
}

/// Under native numerics, CUDA rounds both sides of a float product to 11 bits. `norm` bounds the sum of its terms.
inline double tensor_core_error(std::string_view device, double norm) {
  return device == "cuda_native" ? norm * 0x1p-10 : 0;
}

/// `expected(row, column)` is the plain form of an operation.
inline void expect_near(const Table& actual, double tolerance, const std::function<double(int, int)>& expected) {
  ASSERT_FALSE(actual.empty());
  for (int row = 0; row < std::ssize(actual); ++row) {
    for (int column = 0; column < std::ssize(actual[row]); ++column) {
      ASSERT_NEAR(actual[row][column], expected(row, column), tolerance) << "row " << row << ", column " << column;
    }
  }
}

/// A program on one backend. The token at each index is that index, so that an input is a table.
class Rig {
 public:
  static constexpr int kMostTokens = 320;

  /// The device is cpu, vulkan, cuda (with portable numerics) or cuda_native.
  /// On Vulkan it is validated, and by default buffers are so small that every pool and most matrices are split.
  explicit Rig(const std::string& device, std::size_t most_buffer_bytes = 16 << 10) {
    const auto report = [](std::string_view finding) { ADD_FAILURE() << finding; };
    if (device == "cpu") {
      backend = make_cpu_backend(threads);
    } else if (device == "vulkan") {
      backend =
          make_vulkan_backend(threads, {.most_buffer_bytes = most_buffer_bytes, .on_finding = if_validating(report)});
    } else {
      backend = make_cuda_backend(threads, {.numerics = device == "cuda" ? Numerics::portable : Numerics::native});
    }
  }

  BufferId buffer(int width, Buffer::Rows rows = Buffer::Rows::tokens) {
    program.buffers.push_back({width, rows});
    return BufferId(static_cast<int>(program.buffers.size()) - 1);
  }

  ColumnSlice whole(BufferId id) const { return {id, 0, program.buffers[id.value()].width}; }
  void add(Operation operation) { program.operations.push_back(std::move(operation)); }

  MatrixId matrix(const Table& rows) const {
    Floats flat;
    for (const Floats& row : rows) flat.insert(flat.end(), row.begin(), row.end());
    const StoredRows stored{.data = reinterpret_cast<const std::byte*>(flat.data()),
                            .row_stride = rows.front().size(),
                            .count = static_cast<int>(rows.size())};
    return backend->add_matrix({{stored}, static_cast<int>(stored.row_stride)});
  }

  BufferId input(const Table& rows) {
    const BufferId id = buffer(static_cast<int>(rows.front().size()));
    add(op::Embed{matrix(rows), 1, id});
    return id;
  }

  static KvLayout one_small_head() { return KvLayout::plan(std::array{LayerState{1, 16}}, 16, {}); }

  /// For one sequence, and a page of features.
  void prepare(BufferId result, const KvLayout& chosen = one_small_head()) {
    prepare(result, chosen,
            {chosen.peak_blocks(1) * 2 * kMostTokens / kPageTokens, kMostTokens, kMostTokens, kMostTokens, 64});
  }

  void prepare(BufferId result, const KvLayout& chosen, const Capacity& most, SuppressedTokens suppressed = {}) {
    layout = chosen;
    capacity = most;
    program.logits = result;
    backend->prepare(program, layout, capacity, std::move(suppressed));
    editor.emplace(layout, capacity);
  }

  /// It must be run, since later batches rely on its edits.
  Batch batch_for(int first, int count) {
    Batch batch;
    editor->add_entry(batch, SequenceSlot(0), first, count);
    return batch;
  }

  StepResult wait() const {
    std::optional<StepResult> result;
    while (!result) result = backend->wait(std::chrono::seconds(1));
    return *result;
  }

  /// The step's logits.
  Table run(const Step& step) const {
    backend->forward(step);
    backend->sample({});
    wait();
    return logits();
  }

  Table logits() const {
    const Floats flat = backend->read_logits();
    const int width = program.buffers[program.logits.value()].width;
    Table table;
    for (auto row = flat.begin(); row != flat.end(); row += padded_width(width)) table.emplace_back(row, row + width);
    return table;
  }

  Table run_in_chunks(int tokens, int chunk) {
    Table all;
    for (int first = 0; first < tokens; first += chunk) {
      std::ranges::move(run({batch_for(first, std::min(chunk, tokens - first))}), std::back_inserter(all));
    }
    return all;
  }

  /// The result for so many tokens, which must have the same bits however they are cut into steps.
  Table run_exactly(int tokens) {
    const Table together = run_in_chunks(tokens, tokens);
    for (const int chunk : {1, 7}) EXPECT_EQ(run_in_chunks(tokens, chunk), together) << "in chunks of " << chunk;
    return together;
  }

  ThreadPool threads{1};
  std::unique_ptr<Backend> backend;
  Program program;
  KvLayout layout;
  Capacity capacity;
  std::optional<TableEditor> editor;
};

/// Any NaN equals any other, since processors differ in which they make.
inline void expect_same_bits(const Table& actual, const Table& expected) {
  ASSERT_FALSE(expected.empty());
  ASSERT_EQ(actual.size(), expected.size());
  for (std::size_t row = 0; row < actual.size(); ++row) {
    ASSERT_EQ(actual[row].size(), expected[row].size());
    for (std::size_t column = 0; column < actual[row].size(); ++column) {
      const float found = actual[row][column];
      const float wanted = expected[row][column];
      if (std::bit_cast<int>(found) == std::bit_cast<int>(wanted) || (std::isnan(found) && std::isnan(wanted)))
        continue;
      FAIL() << "row " << row << ", column " << column << ": " << std::hexfloat << found << ", not " << wanted;
    }
  }
}

/// `run` builds a program on the rig that it is given, and gives its result.
inline void expect_cpu_bits(const std::function<Table(Rig&)>& run, const std::string& device = "cuda") {
  Rig cpu("cpu");
  Rig other(device);
  const Table expected = run(cpu);
  expect_same_bits(run(other), expected);
}

inline const auto kBackends = ::testing::Values("cpu", "vulkan", "cuda", "cuda_native");

/// Each test runs on every backend.
class Operations : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (GetParam() == "vulkan" && !why_no_vulkan().empty()) GTEST_SKIP() << why_no_vulkan();
    if (GetParam().starts_with("cuda") && !why_no_cuda().empty()) GTEST_SKIP() << why_no_cuda();
  }
};

}  // namespace quire::testing
