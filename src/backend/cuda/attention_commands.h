#pragma once

#include <optional>
#include <vector>

#include "backend/cuda/compile_context.h"
#include "backend/cuda/kernels/attention.h"

namespace quire::cuda {

/// Compiles the operations that write or read pages.
class AttentionCompiler {
 public:
  explicit AttentionCompiler(CompileContext& context) : context_(context) {}

  /// Before each list of operations, since a step runs only one of them, and must make its own plans.
  void forget_plans() { plans_.clear(); }

  /// The norms and the rotation of a layer's heads, and its store, share the launch that prepares its queries.
  std::optional<Fused> fuse();

  Command compile(const op::StoreKv& store) const;
  Command compile(const op::StorePatches& store) const;
  Command compile(const op::AttendPatches& attend);
  Command compile(const op::StoreRow& store) const;
  Command compile(const op::ChooseRows& choose) const;
  Command compile(const op::AttendRows& attend);

 private:
  class Layer;
  struct HeadSteps;

  /// How a step's work is shared out. The first layer that needs a plan makes it, and those like it read it.
  struct Plan {
    Segmentation segmentation;
    int task_rows = 0;
    int wanted_pieces = 0;
    int partial_records = 0;

    bool operator==(const Plan&) const = default;
  };

  struct PlanMemory {
    Plan plan;
    Scratch pieces;
    Scratch trails;
  };

  Command attend_heads(const Layer& layer, const op::Attend& attend, const HeadSteps& steps);
  Command attend_prepared(const Layer& layer, std::optional<VectorId> sinks, BufferId out);

  CompileContext& context_;
  std::vector<PlanMemory> plans_;
};

}  // namespace quire::cuda
