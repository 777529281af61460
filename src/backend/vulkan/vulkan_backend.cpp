#include "backend/vulkan/vulkan_backend.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <deque>

#include "backend/vulkan/compiler.h"
#include "base/error.h"
#include "base/units.h"

namespace quire {
namespace vulkan {
namespace {

constexpr int kStepSlots = 2;

/// Room for a step's tables. A step that needs more doubles it.
constexpr std::size_t kFirstTableBytes = std::size_t{1} << 20;

/// What a step owns until it has retired: its commands, a frozen copy of its tables, and its logits.
struct StepSlot {
  Commands commands;
  Stopwatch stopwatch;
  Allocation host_tables;
  Allocation tables;
  Allocation host_logits;

  std::optional<Fence> fence;
  std::span<char> logits;
  Duration submitted{};
};

/// A program, ready to be recorded.
struct Compiled {
  std::vector<Command> rows;
  std::vector<std::vector<Command>> stages;
  Command saves;
  std::vector<AttentionShape> shapes;
  std::size_t token_weight_bytes = 0;
};

class VulkanBackend final : public Backend {
 public:
  VulkanBackend(ThreadPool& threads, const VulkanOptions& options)
      : device_(options), staging_(device_), weights_(device_, staging_, threads), pipelines_(device_) {}

  ~VulkanBackend() override { device_.drain(); }

  std::string describe() const override { return fmt::format("vulkan ({})", device_.physical().name); }

  /// Drivers differ in their `exp`, their division and their rounding.
  std::string numerics() const override {
    const VkPhysicalDeviceProperties& device = device_.physical().properties;
    return fmt::format("vulkan 1 {:x} {:x} {:x} {}", device.vendorID, device.deviceID, device.driverVersion,
                       device_.physical().name);
  }

  std::optional<DeviceUsage> device_usage() const override {
    DeviceUsage usage = device_.usage();
    usage.token_weight_bytes = compiled_.token_weight_bytes;
    return usage;
  }

  std::optional<std::size_t> free_device_bytes() const override { return device_.free_bytes(); }

  MatrixId add_matrix(const MatrixSource& source) override { return weights_.add_matrix(source); }
  VectorId add_vector(const std::vector<float>& values) override { return weights_.add_vector(values); }
  std::size_t weight_bytes() const override { return weights_.bytes(); }

  void prepare(Program program, KvLayout layout, const Capacity& capacity) override {
    program_ = std::move(program);
    layout_ = std::move(layout);
    workspace_ = std::make_unique<Workspace>(device_, program_, capacity);
    compile(capacity);
    require_room(capacity.pool_blocks * layout_.block_bytes);
    workspace_->allocate(weights_);
    pool_ = std::make_unique<BlockPool>(device_, capacity.pool_blocks, layout_.block_bytes);
    for (int slot = 0; slot < kStepSlots; ++slot) {
      slots_.push_back({{device_, Lane::steps},
                        {device_, static_cast<int>(program_.operations.size()) + 1},
                        {device_, kFirstTableBytes, Allocation::Side::host},
                        {device_, kFirstTableBytes},
                        {device_, workspace_->region(program_.logits).bytes, Allocation::Side::host}});
    }
    staging_.finish();
  }

  Fence submit(const Step& step) override {
    const auto slot = std::ranges::find(slots_, std::optional<Fence>(), &StepSlot::fence);
    check(slot != slots_.end(), "no more steps are in flight than there are slots");
    slot->submitted = system_clock().elapsed();
    fill_tables(step, *slot);
    record(step, *slot);
    slot->commands.submit();
    return slot->fence.emplace(static_cast<int>(slot - slots_.begin()));
  }

  bool has_retired(Fence fence, Duration longest) override {
    const StepSlot& slot = slots_[fence.value()];
    if (slot.commands.wait(longest)) return true;
    device_.lose_if_silent_since(slot.submitted);
    return false;
  }

  StepTiming wait(Fence fence) override {
    StepSlot& slot = slots_[fence.value()];
    slot.commands.wait();
    std::copy_n(slot.host_logits.mapped(), slot.logits.size(), slot.logits.begin());
    slot.fence.reset();
    StepTiming timing = slot.stopwatch.read();
    timing.total = std::max(system_clock().elapsed() - slot.submitted, timing.attention + timing.encoder);
    return timing;
  }

  bool read_blocks(std::span<const BlockBytes> blocks, char* to) override {
    return unless_lost([&] { staging_.download(regions_of(blocks), to); });
  }

  bool write_blocks(std::span<const BlockBytes> blocks, const char* from) override {
    return unless_lost([&] {
      staging_.upload(regions_of(blocks), from);
      staging_.finish();
    });
  }

 private:
  static bool unless_lost(const std::function<void()>& copy) {
    try {
      copy();
      return true;
    } catch (const Error&) {
      return false;
    }
  }

  std::vector<Region> regions_of(std::span<const BlockBytes> blocks) const {
    std::vector<Region> regions;
    for (const auto& [block, bytes] : blocks) regions.push_back(pool_->block(block).part(0, bytes));
    return regions;
  }

  void compile(const Capacity& capacity) {
    Compiler compiler({program_, layout_, capacity, weights_, pipelines_, *workspace_});
    compiled_.rows = compiler.compile(program_.operations);
    compiled_.token_weight_bytes = compiler.token_weight_bytes();
    if (program_.encoder) {
      for (const std::vector<Operation>& stage : program_.encoder->stages)
        compiled_.stages.push_back(compiler.compile(stage));
    }
    compiled_.saves = compiler.compile_saves();
    compiled_.shapes = compiler.shapes();
  }

  void require_room(std::size_t pool_bytes) const {
    if (const std::size_t free = device_.free_bytes(); workspace_->bytes() + pool_bytes > free) {
      fail(ErrorKind::bad_setting,
           "{} has {} free beside {} of weights, but a step's buffers take {} and the cache {}; lower --cache-memory, "
           "--max-context or --prefill-step-size, or use --quantize",
           device_.physical().name, format_size(free), format_size(weights_.bytes()), format_size(workspace_->bytes()),
           format_size(pool_bytes));
    }
  }

  void fill_tables(const Step& step, StepSlot& slot) {
    Tables::Setup setup{layout_, *pool_, compiled_.shapes, workspace_->floats(Scratch::partials)};
    if (program_.encoder) {
      setup.token_patches = program_.encoder->token_patches;
      setup.pixel_floats = padded_width(program_.buffers[program_.encoder->pixels.value()].width);
    }
    tables_.fill(setup, step);
    const std::span<const std::byte> bytes = tables_.bytes();
    if (bytes.size() > slot.tables.whole().bytes) {
      slot.host_tables = Allocation(device_, std::bit_ceil(bytes.size()), Allocation::Side::host);
      slot.tables = Allocation(device_, std::bit_ceil(bytes.size()));
    }
    std::memcpy(slot.host_tables.mapped(), bytes.data(), bytes.size());
  }

  void record(const Step& step, StepSlot& slot) {
    const Batch& batch = step.batch;
    VkCommandBuffer buffer = slot.commands.begin();
    slot.stopwatch.reset(buffer);
    record_copy(device_, buffer, slot.host_tables.whole().part(0, tables_.bytes().size()), slot.tables.whole());
    for (const auto& [from, to] : batch.copies) record_copy(device_, buffer, pool_->block(from), pool_->block(to));
    slot.commands.barrier();

    const Recording recording{program_,      *workspace_, pipelines_,    batch, tables_, slot.tables.whole().address,
                              slot.commands, buffer,      slot.stopwatch};
    if (batch.piece) {
      slot.stopwatch.start(&StepTiming::encoder);
      for (const Command& command : compiled_.stages[batch.piece->stage]) command(recording);
      slot.stopwatch.stop();
    }
    compiled_.saves(recording);
    if (batch.rows() > 0) {
      for (const Command& command : compiled_.rows) command(recording);
    }
    const std::size_t bytes = sizeof(float) * recording.rows(program_.logits).stride * recording.count(program_.logits);
    slot.logits = {reinterpret_cast<char*>(step.logits), bytes};
    record_copy(device_, buffer, workspace_->region(program_.logits).part(0, bytes), slot.host_logits.whole());
  }

  Device device_;
  Staging staging_;
  Weights weights_;
  Pipelines pipelines_;
  Program program_;
  KvLayout layout_;
  std::unique_ptr<Workspace> workspace_;
  std::unique_ptr<BlockPool> pool_;
  Compiled compiled_;
  Tables tables_;
  std::deque<StepSlot> slots_;
};

}  // namespace
}  // namespace vulkan

std::unique_ptr<Backend> make_vulkan_backend(ThreadPool& threads, const VulkanOptions& options) {
  return std::make_unique<vulkan::VulkanBackend>(threads, options);
}

}  // namespace quire
