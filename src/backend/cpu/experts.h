#pragma once

#include <vector>

#include "backend/cpu/expert_products.h"

namespace quire::cpu {

/// Routes rows to experts, and groups them so that each expert's weights are read once in a step.
class Experts {
 public:
  struct Inputs {
    Rows in;
    Rows scores;
    const float* bias = nullptr;  ///< These two are the routing's, or null.
    const float* scales = nullptr;
  };

  Experts(const Kernels& kernels, ThreadPool& threads, HostWeights& weights, Products& products)
      : kernels_(kernels), threads_(threads), products_(threads, weights, products) {}

  void run(const op::Experts& operation, const Inputs& inputs, const Rows& out);

 private:
  /// One row's visit to one expert.
  struct Route {
    int expert = 0;
    float weight = 0;
    int place = 0;  ///< Among all routes, once they are grouped by expert.
  };

  void route(const Routing& routing, const Inputs& inputs);

  /// Leaves one row's chosen experts first in `order_`, and their weights in `weights_`.
  void choose(const Routing& routing, const float* scores, const float* bias);
  void drop_worse_groups(const Routing& routing);

  const Kernels& kernels_;
  ThreadPool& threads_;
  ExpertProducts products_;

  std::vector<Route> routes_;  ///< [rows][chosen]
  std::vector<int> order_;
  std::vector<int> ends_;
  std::vector<float> scores_;  ///< What the experts are weighed by,
  std::vector<float> merits_;  ///< and chosen by.
  std::vector<std::pair<std::int32_t, int>> groups_;
  std::vector<float> weights_;
  std::vector<int> sources_;
  std::vector<ExpertVisits> visits_;
  std::vector<float> results_;
};

}  // namespace quire::cpu
