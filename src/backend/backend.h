#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "backend/program.h"
#include "base/kv_layout.h"
#include "base/step.h"
#include "base/weight_format.h"

namespace quire {

/// Names a submitted step.
using Fence = Index<struct FenceTag>;

struct Capacity {
  std::size_t pool_blocks = 0;
  int rows = 0;         ///< The most tokens in a step.
  int view_tokens = 0;  ///< The most in one view of a picture.
};

/// A device that holds the weights and the pool's memory, and runs steps. One thread uses it at a time: first to add
/// the weights, then to prepare, then to run steps.
class Backend {
 public:
  virtual ~Backend() = default;

  /// The device, for people.
  virtual std::string describe() const = 0;

  /// Both copy what they are given.
  virtual MatrixId add_matrix(const MatrixSource& source) = 0;
  virtual VectorId add_vector(const std::vector<float>& values) = 0;
  virtual std::size_t weight_bytes() const = 0;

  /// Sets aside all the memory that steps will use.
  virtual void prepare(Program program, KvLayout layout, const Capacity& capacity) = 0;

  /// Starts a step. Until `wait` returns for its fence, the step may read or write its arrays and the blocks they name.
  virtual Fence submit(const Step& step) = 0;
  virtual StepTiming wait(Fence fence) = 0;
};

}  // namespace quire
