#pragma once

#include <cmath>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include <gtest/gtest.h>

#include "backend/cpu/cpu_backend.h"
#include "backend/random_matrix.h"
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

/// `expected(row, column)` is the plain form of an operation.
inline void expect_near(const Table& actual, double tolerance, const std::function<double(int, int)>& expected) {
  ASSERT_FALSE(actual.empty());
  for (int row = 0; row < std::ssize(actual); ++row) {
    for (int column = 0; column < std::ssize(actual[row]); ++column) {
      ASSERT_NEAR(actual[row][column], expected(row, column), tolerance) << "row " << row << ", column " << column;
    }
  }
}

/// A program on one backend, for one sequence. The token at each index is that index, so that an input is a table.
class Rig {
 public:
  static constexpr int kMostTokens = 320;

  /// On Vulkan it is validated, and buffers are so small that every pool and most matrices are split.
  explicit Rig(const std::string& device) {
    const auto report = [](std::string_view finding) { ADD_FAILURE() << finding; };
    backend = device == "cpu" ? make_cpu_backend(threads)
                              : make_vulkan_backend(threads, {.most_buffer_bytes = 16 << 10, .on_finding = report});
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

  void prepare(BufferId result, const KvLayout& chosen = KvLayout::plan(std::array{LayerState{1, 16}}, 16, {})) {
    layout = chosen;
    program.logits = result;
    backend->prepare(program, layout,
                     {layout.peak_blocks(1) * (kMostTokens / kPageTokens), kMostTokens, kMostTokens, kMostTokens, 64});
  }

  /// The sequence holds all its pages, in blocks that are out of order, and its state after them.
  Batch batch_for(int first, int count) const {
    Batch batch{.entries = {{{TokenIndex(first), TokenIndex(first + count)}}}};
    for (int row = 0; row < count; ++row) batch.tokens.push_back(first + row);
    const int page_blocks = static_cast<int>(layout.page_blocks()) * (kMostTokens / kPageTokens);
    for (const KvGroup& group : layout.groups) {
      batch.tables.push_back({{}, batch.blocks.size()});
      for (int block = 0; block < group.blocks_per_page * (kMostTokens / kPageTokens); ++block) {
        batch.blocks.emplace_back(page_blocks - 1 - static_cast<int>(batch.blocks.size()));
      }
    }
    if (layout.state_blocks == 0) return batch;
    const std::size_t state = batch.blocks.size();
    for (int block = 0; block < layout.state_blocks; ++block) batch.blocks.emplace_back(page_blocks + block);
    batch.runs.push_back({0, count, first == 0 ? std::nullopt : std::optional(state), state});
    batch.entries.front().runs = 1;
    return batch;
  }

  /// The step's logits are its own.
  Table run(Step step) {
    const Batch& batch = step.batch;
    const Buffer& result = program.buffers[program.logits.value()];
    const int rows = step_rows(program, result, batch).count;
    Floats flat(static_cast<std::size_t>(rows) * padded_width(result.width));
    step.logits = flat.data();
    backend->wait(backend->submit(step));
    Table table(rows);
    for (int row = 0; row < rows; ++row) {
      const float* start = &flat[static_cast<std::size_t>(row) * padded_width(result.width)];
      table[row].assign(start, start + result.width);
    }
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
};

/// Each test runs on every backend.
class Operations : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (GetParam() == "vulkan" && !why_no_vulkan().empty()) GTEST_SKIP() << why_no_vulkan();
  }
};

}  // namespace quire::testing
