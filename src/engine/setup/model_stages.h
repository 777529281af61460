#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "backend/self_check/self_check.h"
#include "executor/program_cuts.h"
#include "quire/options.h"

namespace quire {

/// The weights of some layers, as one kind of device keeps them.
struct WeightSizes {
  std::size_t dense = 0;  ///< All but the experts.
  std::size_t experts = 0;
  std::size_t largest_expert = 0;

  // What decoding one token reads of them.
  std::size_t token_dense = 0;
  std::size_t token_experts = 0;

  // What the CPU cannot stream from the files.
  std::size_t unstreamable_dense = 0;
  std::size_t unstreamable_experts = 0;
};

/// Stages [first, end).
struct StageRange {
  int first = 0;
  int end = 0;
};

/// A model as a row of stages, each of which must lie on one device: about half a layer, or the output head.
class ModelStages {
 public:
  /// For the CPU alone there is one stage.
  ModelStages(const ModelShape& model, DeviceChoice::Kind device);

  int count() const { return finest_.devices; }
  int first_operation(int stage) const { return stage == 0 ? 0 : cuts_[stage - 1]; }

  WeightSizes on_host(StageRange stages) const { return on_host_.of(stages); }
  WeightSizes on_device(StageRange stages) const { return on_device_.of(stages); }

  /// With a device for each of the `parts`, which follow one another and cover all stages.
  KvLayout layout(std::span<const StageRange> parts) const;

  /// With a device for each stage. No other layout has larger pages.
  const KvLayout& finest_layout() const { return finest_; }

  /// Their products have other bits on the CPU than under a GPU's native numerics.
  bool has_float_experts() const { return has_float_experts_; }

 private:
  class Weights {
   public:
    Weights() = default;
    Weights(std::span<const ProgramPart> stages, const WeightCatalog& catalog, DeviceChoice::Kind device);

    WeightSizes of(StageRange stages) const;

   private:
    /// A matrix that several stages use, as tied embeddings are. A device keeps it once.
    struct Tied {
      std::size_t bytes = 0;
      std::vector<int> stages;
    };

    std::vector<WeightSizes> stages_;
    std::vector<Tied> tied_;
  };

  std::vector<int> cuts_;
  KvLayout finest_;
  Weights on_host_;
  Weights on_device_;
  bool has_float_experts_ = false;
};

}  // namespace quire
