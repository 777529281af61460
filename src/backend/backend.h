#pragma once

#include <cstddef>
#include <span>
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

/// The first bytes of a block.
struct BlockBytes {
  BlockId block;
  std::size_t bytes = 0;
};

/// What a model's weights are given to.
class WeightSink {
 public:
  virtual ~WeightSink() = default;

  /// Both copy what they are given.
  virtual MatrixId add_matrix(const MatrixSource& source) = 0;
  virtual VectorId add_vector(const std::vector<float>& values) = 0;
  virtual std::size_t weight_bytes() const = 0;
};

/// A device that holds the weights and the pool's memory, and runs steps. One thread uses it at a time: first to add
/// the weights, then to prepare, then to run steps.
class Backend : public WeightSink {
 public:
  /// The device, for people.
  virtual std::string describe() const = 0;

  /// Backends that give the same text compute the same bits, and so may exchange state. It changes with any change to
  /// the order of a kernel's operations or to the layout of a page.
  virtual std::string numerics() const = 0;

  /// Sets aside all the memory that steps will use.
  virtual void prepare(Program program, KvLayout layout, const Capacity& capacity) = 0;

  /// Starts a step. Until `wait` returns for its fence, the step may read or write its arrays and the blocks they name.
  virtual Fence submit(const Step& step) = 0;
  virtual StepTiming wait(Fence fence) = 0;

  /// Both copy between blocks and bytes that lie one after another, and return when they are done. Any thread may call
  /// them, beside steps, for blocks that it has a lease on. They give false if the device has been lost.
  virtual bool read_blocks(std::span<const BlockBytes> blocks, char* to) = 0;
  virtual bool write_blocks(std::span<const BlockBytes> blocks, const char* from) = 0;
};

}  // namespace quire
