#pragma once

#include <span>
#include <vector>

#include "backend/cpu/kernels.h"
#include "backend/cpu/rows.h"
#include "backend/cpu/thread_pool.h"

namespace quire::cpu {

/// Shares matrix products among the threads. Its scratch memory grows to the largest step, and is then reused.
class Products {
 public:
  Products(const Kernels& kernels, ThreadPool& threads, const std::vector<PackedMatrix>& matrices)
      : kernels_(kernels), threads_(threads), matrices_(matrices) {}

  void run(const op::MatMul& operation, const Rows& in, const Rows& out);
  void run(const op::GatedMatMul& operation, const Rows& in, const Rows& out);
  void run(const op::Experts& operation, const Rows& in, const Rows& scores, const Rows& out);

 private:
  /// A matrix times some consecutive inputs, into the same rows of the output. With a gate, the matrix is its `up`.
  struct Job {
    MatrixId matrix;
    std::optional<MatrixId> gate;
    int first = 0;
    int count = 0;
  };

  /// One row's visit to one expert.
  struct Route {
    int expert = 0;
    float weight = 0;
    int place = 0;  ///< Among all routes, once they are grouped by expert.
  };

  const PackedMatrix& matrix(MatrixId id) const { return matrices_[id.value()]; }

  /// Points `inputs_` at the rows of `in`, in the form that `weights` is multiplied by.
  void prepare(const Rows& in, MatrixId weights);

  /// The jobs' matrices all have one shape.
  void multiply(std::span<const Job> jobs, const Rows& out, PanelProduct::Result result, const Gating& gating = {});

  void route(const Rows& scores, int chosen);

  const Kernels& kernels_;
  ThreadPool& threads_;
  const std::vector<PackedMatrix>& matrices_;

  std::vector<const void*> inputs_;
  std::vector<ActivationBlock> quantized_;

  std::vector<Route> routes_;  ///< [rows][chosen]
  std::vector<int> expert_order_;
  std::vector<int> expert_ends_;
  std::vector<float> route_weights_;
  std::vector<const void*> routed_inputs_;
  std::vector<Job> expert_jobs_;
  std::vector<float> expert_hidden_;
  std::vector<float> expert_out_;
};

}  // namespace quire::cpu
