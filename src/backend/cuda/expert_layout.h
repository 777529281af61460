#pragma once

#include <cstddef>
#include <vector>

#include "backend/cuda/weights.h"

namespace quire::cuda {

/// From so many tokens on, sending an expert to the GPU is quicker than multiplying it on the CPU. At 4.5 bits and
/// 10 GB/s a weight travels in 56 ps, and eight cores multiply it by a token in about 4.
inline constexpr int kLeastStreamedTokens = 16;

/// Each once, in the order in which they lie in a slot.
std::vector<MatrixId> matrices_of(const op::Experts::Expert& expert);

bool is_on_host(const op::Experts& experts, const Weights& weights);

/// The layers whose experts the host keeps, and the sizes of all that running them takes. It allocates nothing.
struct ExpertLayout {
  struct Layer {
    const op::Experts* operation = nullptr;
    int first = 0;               ///< The number of its first expert, among those of all layers.
    std::size_t slot_bytes = 0;  ///< Of its largest expert.

    int experts() const { return static_cast<int>(operation->experts.size()); }
  };

  /// The program must outlive it.
  ExpertLayout(const Program& program, const Capacity& capacity, const Weights& weights);

  /// All but the slots in which experts stay.
  std::size_t device_bytes() const;

  std::vector<Layer> layers;
  int experts = 0;
  int most_layer_experts = 0;
  std::size_t most_slot_bytes = 0;

  /// A load is the experts that travel in one copy, as panels and biases. There is a spare slot for each.
  int load_experts = 0;
  std::size_t load_bytes = 0;

  // In one layer of a step.
  std::size_t most_visits = 0;
  std::size_t most_input_bytes = 0;
  std::size_t most_result_bytes = 0;  ///< The CPU's rows, after the numbers of their visits.
};

/// Where the CPU's rows start, after the numbers of so many visits.
constexpr std::size_t result_rows_at(std::size_t visits) {
  return sizeof(int) * padded_width(static_cast<int>(visits));
}

}  // namespace quire::cuda
