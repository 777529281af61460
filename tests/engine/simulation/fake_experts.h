#pragma once

#include <cstdint>
#include <vector>

#include "backend/expert_cache.h"
#include "engine/simulation/simulation.h"
#include "engine/simulation/world.h"
#include "spec/weight_usage.h"

namespace quire::testing {

/// A model's experts, in a GPU's slots, in the host's, or only in a file. Reads fill the host's slots and moves fill
/// the GPU's; either may end in a later step, fail or be cancelled. It throws std::logic_error if a step finds anything
/// but its expert in a slot.
class FakeExperts {
 public:
  FakeExperts(const World::Experts& shape, Dice& dice, SimulationReport& report);

  /// Gives false if a read that the step needs has failed.
  bool run(const Batch& batch);

  /// As a Backend's. An expert counts as one byte.
  bool load_more();
  WeightUsage usage() const;

  /// Once all has been loaded: every slot holds an expert of its own.
  void audit() const;

 private:
  struct Transfer {
    ExpertCache::Move move;
    int first_step = 0;
  };

  struct Memory {
    ExpertCache cache;
    Event late;
    Event failed;
    Event cancelled;
    std::vector<std::optional<int>> contents = std::vector<std::optional<int>>(cache.slots());
    std::vector<Transfer> transfers;

    std::size_t loading() const { return cache.free_slots() + transfers.size(); }
  };

  /// For each of a layer's experts, the rows that choose it.
  std::vector<int> route(const Batch& batch, int layer) const;
  bool run_layer(const Batch& batch, int layer);

  void begin(Memory& memory, const std::optional<ExpertCache::Move>& move);

  /// Ends one transfer or none, in any way.
  void advance(Memory& memory);

  World::Experts shape_;
  Dice& dice_;
  SimulationReport& report_;
  Memory gpu_;
  Memory host_;
  int steps_ = 0;
};

}  // namespace quire::testing
