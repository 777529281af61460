#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "backend/capacity.h"
#include "backend/program.h"
#include "spec/device_usage.h"
#include "spec/kv_layout.h"
#include "spec/step.h"
#include "spec/weight_format.h"

namespace quire {

/// Names a submitted step.
using Fence = Index<struct FenceTag>;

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

  /// Neither is given by a backend that works in the host's memory. Any thread may ask, once it has been prepared.
  virtual std::optional<std::size_t> free_device_bytes() const { return std::nullopt; }
  virtual std::optional<DeviceUsage> device_usage() const { return std::nullopt; }

  /// Sets aside all the memory that steps will use. Throws Error(bad_setting) if it does not fit.
  virtual void prepare(Program program, KvLayout layout, const Capacity& capacity) = 0;

  /// Starts a step. Until `wait` returns for its fence, the step may read or write its arrays and the blocks they name.
  /// Two may be in flight. These three throw Error(unavailable) if the device has been lost.
  virtual Fence submit(const Step& step) = 0;

  /// Waits no longer than `longest` for a yes.
  virtual bool has_retired(Fence fence, Duration longest) = 0;
  virtual StepTiming wait(Fence fence) = 0;

  /// Both copy between blocks and bytes that lie one after another, and return when they are done. Any thread may call
  /// them, beside steps, for blocks that it has a lease on. They give false if the device has been lost.
  virtual bool read_blocks(std::span<const BlockBytes> blocks, char* to) = 0;
  virtual bool write_blocks(std::span<const BlockBytes> blocks, const char* from) = 0;
};

}  // namespace quire
