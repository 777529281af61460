#pragma once

#include <optional>
#include <span>
#include <vector>

#include "backend/cpu/kernels.h"
#include "backend/cpu/rows.h"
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
  };

  Products(const Kernels& kernels, ThreadPool& threads, const std::vector<PackedMatrix>& matrices)
      : kernels_(kernels), threads_(threads), matrices_(matrices) {}

  /// The jobs' matrices all have one shape, in any formats. Rows of `in` and `out` are padded by `padded_width`.
  void multiply(std::span<const Job> jobs, const Rows& in, const Rows& out, const Options& options);

 private:
  const PackedMatrix& matrix(MatrixId id) const { return matrices_[id.value()]; }

  /// A product with the rows of `in` as its inputs, in the forms that the jobs' matrices are multiplied by.
  PanelProduct prepare(std::span<const Job> jobs, const Rows& in, std::span<const int> sources);

  const Kernels& kernels_;
  ThreadPool& threads_;
  const std::vector<PackedMatrix>& matrices_;

  std::vector<const float*> floats_;
  std::vector<ActivationBlock> quantized_;
  std::vector<ActivationBlock> gathered_;
};

}  // namespace quire::cpu
