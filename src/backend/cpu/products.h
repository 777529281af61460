#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "backend/cpu/kernels.h"
#include "backend/cpu/rows.h"
#include "backend/cpu/weights/host_weights.h"
#include "base/thread_pool.h"

namespace quire::cpu {

/// Shares matrix products among the threads. Its scratch memory grows to the largest step, and is then reused.
class Products {
 public:
  /// A matrix that makes some consecutive rows of the output. With a gate, the matrix is its `up`.
  struct Job {
    MatrixId matrix;
    std::optional<MatrixId> gate;
    int first = 0;
    int count = 0;
  };

  struct Options {
    std::span<const int> sources;  ///< For each row of the output, its row of the input. Empty for the same row.
    bool accumulate = false;
    Gating gating;
    bool was_read_ahead = false;

    /// Makes a row of the input, in the task that goes on to quantise it. It writes about so many columns.
    std::function<void(int row)> make_row;
    int made_columns = 0;
  };

  Products(const Kernels& kernels, ThreadPool& threads, HostWeights& weights)
      : kernels_(kernels), threads_(threads), weights_(weights) {}

  /// From now on, matrices of bf16 take their inputs rounded to bf16. The kernels must be able to.
  void use_bf16() { uses_bf16_ = true; }

  /// Starts to read those of the jobs' matrices that are not in memory. The jobs must then be multiplied, in the order
  /// of these calls.
  void read_ahead(std::span<const Job> jobs);

  /// The jobs' matrices all have one shape, in any formats. Rows of `in` and `out` are padded by `padded_width`. Throws
  /// Error(io) if a matrix cannot be read.
  void multiply(std::span<const Job> jobs, const Rows& in, const Rows& out, const Options& options);

 private:
  /// One round of tasks, in which each takes a panel of a job's gate, of its matrix, or of both.
  struct Pass {
    bool gates = false;
    bool others = false;
  };

  /// The matrices that a pass takes of a job, in their order.
  struct Turn {
    std::optional<MatrixId> first;
    std::optional<MatrixId> second;
  };

  const PackedMatrix& matrix(MatrixId id) const { return weights_.matrix(id); }

  std::span<const Pass> passes_for(std::span<const Job> jobs) const;
  static Turn turn_of(const Job& job, Pass pass);
  bool is_streamed(const Turn& turn) const { return turn.first && !weights_.is_in_memory(*turn.first); }

  /// A product with the rows of `in` as its inputs, in the forms that the jobs' matrices are multiplied by.
  PanelProduct prepare(std::span<const Job> jobs, const Rows& in, const Options& options);

  const Kernels& kernels_;
  ThreadPool& threads_;
  HostWeights& weights_;
  bool uses_bf16_ = false;

  std::vector<MatrixStream::Request> requests_;
  std::vector<const Job*> at_hand_;
  std::vector<const float*> floats_;
  std::vector<ActivationBlock> quantized_;
  std::vector<Bf16Pair> rounded_;
  std::vector<int> first_places_;  ///< For each row of the input, a row of the output that takes it;
  std::vector<int> next_places_;   ///< and for each of those, another that takes the same.
};

}  // namespace quire::cpu
