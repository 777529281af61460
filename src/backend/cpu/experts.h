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
      : kernels_(kernels), threads_(threads), products_(threads, weights, products), choices_(threads.size()) {}

  void run(const op::Experts& operation, const Inputs& inputs, const Rows& out);

 private:
  /// One row's visit to one expert.
  struct Route {
    int expert = 0;
    float weight = 0;
    int place = 0;  ///< Among all routes, once they are grouped by expert.
  };

  /// A thread's room for routing one row.
  struct Choice {
    std::vector<int> order;      ///< The chosen experts come first.
    std::vector<float> weights;  ///< Of those.
    std::vector<float> scores;   ///< What the experts are weighed by,
    std::vector<float> merits;   ///< and chosen by.
    std::vector<std::pair<std::int32_t, int>> groups;

    void reserve(int experts);
    void drop_worse_groups(const Routing& routing);
  };

  void route(const Routing& routing, const Inputs& inputs);
  void choose(const Routing& routing, const float* scores, const float* bias, Choice& choice) const;

  const Kernels& kernels_;
  ThreadPool& threads_;
  ExpertProducts products_;

  std::vector<Choice> choices_;  ///< [threads]
  std::vector<Route> routes_;    ///< [rows][chosen]
  std::vector<int> ends_;
  std::vector<int> sources_;
  std::vector<ExpertVisits> visits_;
  std::vector<float> results_;
};

}  // namespace quire::cpu
