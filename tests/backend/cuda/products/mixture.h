#pragma once

#include <functional>

#include "backend/cuda/products/matrices.h"

namespace quire::testing {

inline constexpr int kMixtureOutputs = 40;

inline MatrixId add_random_expert(const Rig& rig, const Stack& stack, int columns, unsigned seed) {
  return add_random_matrix(rig, stack, columns, {.seed = seed, .bias = true, .is_expert = true});
}

struct Mixture {
  int count = 6;
  Routing routing{.chosen = 2};
  std::vector<Stack> ups{{{WeightFormat::q4_0, 64}}};  ///< Experts take these by turns, as they do the next.
  std::vector<Stack> downs{{{WeightFormat::q8_0, kMixtureOutputs}}};
  bool accumulate = false;
  bool gates = true;
  bool orders = false;
  std::function<MatrixId(const Rig&, const Stack&, int columns, unsigned seed)> add_matrix = add_random_expert;
};

/// Scores have few values, so that many tie.
inline Table tied_scores(int tokens, int experts) {
  Table scores = random_table(tokens, experts, 2, 4);
  for (Floats& row : scores) {
    for (float& score : row) score = std::round(score) / 3;
  }
  return scores;
}

/// A layer of experts, with random inputs for as many tokens as have scores.
inline void add_mixture(Rig& rig, const Mixture& mixture, const Table& scores, BufferId out) {
  op::Experts experts{.in = rig.input(random_table(static_cast<int>(scores.size()), 96, 1, 0.05F)),
                      .scores = rig.input(scores),
                      .routing = mixture.routing,
                      .inner = 64,
                      .gating = {mixture.gates ? Gating::Kind::clamped : Gating::Kind::relu, 7},
                      .out = out,
                      .accumulate = mixture.accumulate};
  for (int expert = 0; expert < mixture.count; ++expert) {
    const auto matrix = [&](const std::vector<Stack>& stacks, int columns, unsigned seed) {
      return mixture.add_matrix(rig, stacks[expert % stacks.size()], columns, 3 * expert + seed);
    };
    op::Experts::Expert& own = experts.experts.emplace_back();
    own.gate = matrix(mixture.ups, 96, 0);
    own.up = mixture.gates ? matrix(mixture.ups, 96, 1) : own.gate;
    own.down = matrix(mixture.downs, 64, 2);
    if (!mixture.orders) continue;
    own.in_order = rig.backend->add_vector(random_order(96, expert));
    own.inner_order = rig.backend->add_vector(random_order(64, expert));
  }
  rig.add(experts);
}

}  // namespace quire::testing
