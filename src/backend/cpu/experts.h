#pragma once

#include <span>
#include <vector>

#include "backend/cpu/products.h"

namespace quire::cpu {

/// Routes rows to experts, and groups them so that each expert's weights are read once in a step.
class Experts {
 public:
  Experts(const Kernels& kernels, ThreadPool& threads, Products& products)
      : kernels_(kernels), threads_(threads), products_(products) {}

  void run(const op::Experts& operation, const Rows& in, const Rows& scores, const Rows& out);

 private:
  /// One row's visit to one expert.
  struct Route {
    int expert = 0;
    float weight = 0;
    int place = 0;  ///< Among all routes, once they are grouped by expert.
  };

  void route(const Rows& scores, int chosen);

  const Kernels& kernels_;
  ThreadPool& threads_;
  Products& products_;

  std::vector<Route> routes_;  ///< [rows][chosen]
  std::vector<int> order_;
  std::vector<int> ends_;
  std::vector<float> weights_;
  std::vector<int> sources_;
  std::vector<Products::Job> jobs_;
  std::vector<float> hidden_;
  std::vector<float> results_;
};

}  // namespace quire::cpu
