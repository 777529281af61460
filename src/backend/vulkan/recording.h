#pragma once

#include <functional>
#include <vector>

#include "backend/vulkan/pipelines.h"
#include "backend/vulkan/tables.h"
#include "backend/vulkan/workspace.h"
#include "spec/sampling.h"

namespace quire::vulkan {

/// Some columns of a buffer, as common.glsl has them.
struct Rows {
  VkDeviceAddress data = 0;
  int stride = 0;
  int width = 0;

  static Rows padded(VkDeviceAddress data, int width) { return {data, padded_width(width), width}; }
  Rows columns(int first, int count) const { return {data + sizeof(float) * first, stride, count}; }

  /// For a kernel with an invocation for each element.
  Grid elements(int rows) const { return {divide_up(width, 64), rows}; }
};

/// Times some stretches of a step on the device's own clock.
class Stopwatch {
 public:
  Stopwatch(Device& device, int most_stretches);

  void reset(const Commands& commands);

  /// Calls come in pairs, which may nest. A stretch starts once all earlier work on the lane has ended.
  void start(Duration StepTiming::* counter);
  void stop();

  /// Once the step has retired. A device without a clock gives zeros.
  StepTiming read();

 private:
  void mark(std::size_t query);

  Device& device_;
  Owned<VkQueryPool> pool_;
  std::vector<std::uint64_t> ticks_;
  std::vector<Duration StepTiming::*> counters_;  ///< [stretches]
  std::vector<std::size_t> running_;
  const Commands* commands_ = nullptr;
};

/// One step as it is being recorded.
struct Recording {
  const Program& program;
  const Workspace& workspace;
  const Pipelines& pipelines;
  const Batch& batch;
  const Tables& tables;
  const PagedPool& pool;
  VkDeviceAddress last_tokens;
  Commands& commands;
  Stopwatch& stopwatch;

  VkDeviceAddress at(Scratch kind) const { return workspace.address(kind); }

  /// The rows that this step has of a buffer.
  int count(BufferId id) const { return step_rows(program, program.buffers[id.value()], batch).count; }
  Rows rows(BufferId id) const;
  Rows rows(const ColumnSlice& slice) const { return rows(slice.buffer).columns(slice.offset, slice.width); }

  /// From the start of a tile, whatever the step's piece.
  Rows all_rows(BufferId id) const;

  /// A barrier must follow.
  template <typename Arguments>
  void dispatch(VkPipeline pipeline, const Arguments& arguments, Grid grid) const {
    pipelines.dispatch(commands, pipeline, arguments, grid);
  }

  /// What follows sees what it wrote.
  template <typename Arguments>
  void run(VkPipeline pipeline, const Arguments& arguments, Grid grid) const {
    dispatch(pipeline, arguments, grid);
    commands.barrier();
  }
};

/// Records one operation, whose kernels have been built.
using Command = std::function<void(const Recording&)>;

}  // namespace quire::vulkan
