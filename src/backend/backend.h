#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "backend/capacity.h"
#include "backend/program.h"
#include "spec/device_usage.h"
#include "spec/kv_layout.h"
#include "spec/sampling.h"
#include "spec/step.h"
#include "spec/weight_format.h"
#include "spec/weight_usage.h"

namespace quire {

/// The `Backend::numerics` of the CPU, and of any device that gives its bits.
inline constexpr std::string_view kPortableNumerics = "cpu 1";

/// The first bytes of a block.
struct BlockBytes {
  BlockId block;
  std::size_t bytes = 0;
};

/// What a model's weights are given to.
class WeightSink {
 public:
  virtual ~WeightSink() = default;

  /// Neither needs its argument afterwards, but for the files that a source names.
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

  /// Any thread may ask, once the backend has been prepared.
  virtual WeightUsage weight_usage() const { return {.gpu_bytes = weight_bytes()}; }

  /// With no step in flight: spends some milliseconds on weights that have room in a memory and are not there yet.
  /// Gives whether there is more of that to do.
  virtual bool load_more() { return false; }

  /// Two if the device works beside the host, which can then plan a step while the one before it runs.
  virtual int steps_in_flight() const = 0;

  /// Sets aside all the memory that steps will use. Throws Error(bad_setting) if it does not fit.
  virtual void prepare(Program program, KvLayout layout, const Capacity& capacity, SuppressedTokens suppressed) = 0;

  // A step is a `forward`, any calls of `load_sampler`, a `sample`, and a `wait` that gives its result. On a backend
  // of one device the next step's `forward` may come before that `wait`, but its `sample` only after it. The device
  // does all that it is given in order. None of these reads its arguments after it has returned, but for
  // `Step::passed_on`. They throw Error(unavailable) if the device has been lost.

  /// Starts a step, which may read and write the blocks that it names until its result has been given.
  virtual void forward(const Step& step) = 0;

  /// Between a `forward` and its `sample`: replaces a slot's state.
  virtual void load_sampler(SequenceSlot slot, const SamplerState& state) = 0;

  /// Ends the latest step.
  virtual void sample(const SampleBatch& batch) = 0;

  /// The result of the oldest step, which lasts until the next `sample` or `wait`; or nothing after `longest`.
  virtual std::optional<StepResult> wait(Duration longest) = 0;

  /// Samples the only step in flight, and waits for it. A device that does not answer is given up by its watchdog.
  StepResult finish(const SampleBatch& batch) {
    sample(batch);
    while (true) {
      if (const std::optional<StepResult> result = wait(std::chrono::seconds(1))) return *result;
    }
  }

  /// For checks of a backend, with no step in flight: the last one's [output rows][`padded_width(vocabulary)`].
  virtual std::vector<float> read_logits() = 0;

  /// Both copy between blocks and bytes that lie one after another, and return when they are done. Any thread may call
  /// them, beside steps, for blocks that it has a lease on. They give false if the device has been lost.
  virtual bool read_blocks(std::span<const BlockBytes> blocks, char* to) = 0;
  virtual bool write_blocks(std::span<const BlockBytes> blocks, const char* from) = 0;
};

}  // namespace quire
