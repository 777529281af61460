#pragma once

#include <span>
#include <vector>

#include "backend/cpu/products.h"

namespace quire::cpu {

/// Multiplies rows by the experts that they visit.
class ExpertProducts {
 public:
  using Visits = ExpertVisits;

  ExpertProducts(ThreadPool& threads, HostWeights& weights, Products& products)
      : threads_(threads), weights_(weights), products_(products) {}

  /// Writes each visit's output, not yet weighted, to its row of `results`, which has a row for each of `sources`.
  /// `visits` cover those rows in order, and `sources` gives each one's row of `in`. Throws Error(io) if a read fails.
  void run(const op::Experts& layer, std::span<const Visits> visits, std::span<const int> sources, const Rows& in,
           const Rows& results);

 private:
  using Order = std::optional<VectorId> op::Experts::Expert::*;

  /// A row for each visit: its row of `in`, with the columns in the order that `order` gives for its expert.
  Rows reorder(const op::Experts& layer, std::span<const Visits> visits, Order order, const Rows& in,
               std::span<const int> sources);

  ThreadPool& threads_;
  HostWeights& weights_;
  Products& products_;

  std::vector<Products::Job> ups_;
  std::vector<Products::Job> downs_;
  std::vector<float> reordered_;
  std::vector<float> hidden_;
};

}  // namespace quire::cpu
