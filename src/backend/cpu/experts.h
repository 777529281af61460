#pragma once

#include <vector>

#include "backend/cpu/products.h"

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

  Experts(const Kernels& kernels, ThreadPool& threads, Products& products,
          const std::vector<std::span<const float>>& vectors)
      : kernels_(kernels), threads_(threads), products_(products), vectors_(vectors) {}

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

  /// A row for each route: its row of `in`, with the columns in the order that `order` gives for its expert.
  using Order = std::optional<VectorId> op::Experts::Expert::*;
  Rows reorder(const op::Experts& operation, Order order, const Rows& in, std::span<const int> sources);

  const Kernels& kernels_;
  ThreadPool& threads_;
  Products& products_;
  const std::vector<std::span<const float>>& vectors_;

  std::vector<Route> routes_;  ///< [rows][chosen]
  std::vector<int> order_;
  std::vector<int> ends_;
  std::vector<float> scores_;  ///< What the experts are weighed by,
  std::vector<float> merits_;  ///< and chosen by.
  std::vector<std::pair<std::int32_t, int>> groups_;
  std::vector<float> weights_;
  std::vector<int> sources_;
  std::vector<Products::Job> jobs_;
  std::vector<float> reordered_;
  std::vector<float> hidden_;
  std::vector<float> results_;
};

}  // namespace quire::cpu
