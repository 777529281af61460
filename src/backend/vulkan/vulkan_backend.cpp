#include "backend/vulkan/vulkan_backend.h"

#include <algorithm>
#include <deque>

#include "backend/step_turns.h"
#include "backend/vulkan/compiler.h"
#include "backend/vulkan/context.h"
#include "backend/vulkan/sampler.h"

namespace quire {
namespace vulkan {
namespace {

/// What a forward pass owns until its step has been waited for.
struct ForwardPass {
  Submission submission;
  Stopwatch stopwatch;
  std::span<const HostRows> passed_on;
};

/// A program, ready to be recorded.
struct Compiled {
  std::vector<Command> rows;
  std::vector<Command> draft;
  std::vector<std::vector<Command>> stages;
  Command saves;
  std::size_t token_weight_bytes = 0;
};

/// Of the device's memory, beside the weights and the pool.
std::size_t step_bytes(const Workload& workload, const WorkspacePlan& plan, const Tables& tables) {
  return plan.bytes() + StepTurns::kInFlight * tables.most_bytes() +
         Sampler::device_bytes(workload.width(workload.program.logits), workload.capacity);
}

class VulkanBackend final : public Backend {
 public:
  VulkanBackend(ThreadPool& threads, std::shared_ptr<Context> context)
      : context_(std::move(context)),
        device_(context_->device),
        pipelines_(context_->pipelines),
        earlier_(device_.usage()),
        turns_(device_.watchdog()),
        staging_(device_),
        weights_(device_, staging_, threads),
        scatter_(pipelines_) {}

  ~VulkanBackend() override { device_.drain(); }

  std::string describe() const override { return fmt::format("vulkan ({})", device_.physical().name); }

  /// Drivers differ in their `exp`, their division and their rounding.
  std::string numerics() const override {
    const VkPhysicalDeviceProperties& device = device_.physical().properties;
    return fmt::format("vulkan 2 {:x} {:x} {:x} {}", device.vendorID, device.deviceID, device.driverVersion,
                       device_.physical().name);
  }

  std::optional<DeviceUsage> device_usage() const override {
    DeviceUsage usage = device_.usage();
    usage.token_weight_bytes = compiled_.token_weight_bytes;
    usage.step_upload_bytes -= earlier_.step_upload_bytes;
    usage.rotary_upload_bytes -= earlier_.rotary_upload_bytes;
    usage.step_readback_bytes -= earlier_.step_readback_bytes;
    return usage;
  }

  std::optional<std::size_t> free_device_bytes() const override { return device_.free_bytes(); }

  MatrixId add_matrix(const MatrixSource& source) override { return weights_.add_matrix(source); }
  VectorId add_vector(const std::vector<float>& values) override { return weights_.add_vector(values); }
  std::size_t weight_bytes() const override { return weights_.bytes(); }

  int steps_in_flight() const override { return StepTurns::kInFlight; }

  void prepare(Program program, KvLayout layout, const Capacity& capacity, SuppressedTokens suppressed) override {
    program_ = std::move(program);
    layout_ = std::move(layout);
    const Workload workload{program_, layout_, capacity};
    const WorkspacePlan plan = WorkspacePlan::of(workload, device_.most_buffer_bytes());
    compile(workload, plan);
    tables_.emplace(workload, plan);
    const PagedPool::Size pool_size{capacity.own_blocks(), layout_.block_bytes, capacity.page_tables(layout_).words};
    require_room(device_.physical().name, {.free = device_.free_bytes(),
                                           .weights = weights_.bytes(),
                                           .steps = step_bytes(workload, plan, *tables_),
                                           .pool = pool_size.bytes()});

    workspace_.emplace(device_, staging_, plan);
    pool_.emplace(device_, staging_, pool_size);
    const Rows logits = Rows::padded(workspace_->region(program_.logits).address, vocabulary());
    sampler_.emplace(device_, staging_, pipelines_, logits, capacity, suppressed);
    for (int pass = 0; pass < StepTurns::kInFlight; ++pass) {
      const std::size_t operations = std::max(program_.operations.size(), program_.draft.size());
      passes_.push_back({{device_, tables_->most_bytes()}, {device_, static_cast<int>(operations) + 2}});
    }
    staging_.finish();
  }

  void forward(const Step& step) override {
    ForwardPass& pass = passes_[turns_.forward()];
    pass.passed_on = step.passed_on;
    for (const HostRows& rows : step.received) staging_.upload(regions_of(rows), rows.floats.data());
    if (!step.received.empty()) staging_.finish();
    record(step, pass);
    pass.submission.commands().submit();
  }

  void load_sampler(SequenceSlot slot, const SamplerState& state) override { sampler_->load(slot, state); }

  void sample(const SampleBatch& batch) override {
    turns_.sample();
    sampler_->sample(batch);
    step_end_ = device_.submitted(Lane::steps);
  }

  std::optional<StepResult> wait(Duration longest) override {
    ForwardPass& pass = passes_[turns_.oldest()];
    if (!device_.wait(Lane::steps, step_end_, longest)) {
      turns_.require_answer();
      return std::nullopt;
    }
    const Duration waited = turns_.retire();
    for (const HostRows& rows : pass.passed_on) staging_.download(regions_of(rows), rows.floats.data());
    StepTiming timing = pass.stopwatch.read();
    if (timing.total == Duration()) timing.total = waited;
    device_.pace().learn(pass.submission.commands().spent(), timing.total);
    return StepResult{sampler_->results(), timing};
  }

  std::vector<float> read_logits() override {
    std::vector<float> logits(static_cast<std::size_t>(logit_rows_) * padded_width(vocabulary()));
    staging_.download(std::array{workspace_->region(program_.logits).part(0, logits.size() * sizeof(float))},
                      logits.data());
    return logits;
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
  int vocabulary() const { return program_.buffers[program_.logits.value()].width; }

  std::vector<Region> regions_of(std::span<const BlockBytes> blocks) const {
    std::vector<Region> regions;
    for (const auto& [block, bytes] : blocks) regions.push_back(pool_->block(block).part(0, bytes));
    return regions;
  }

  std::array<Region, 1> regions_of(const HostRows& rows) const {
    return {workspace_->region(rows.buffer).part(0, rows.floats.size_bytes())};
  }

  void compile(const Workload& workload, const WorkspacePlan& plan) {
    Compiler compiler({workload, plan.shapes, weights_, pipelines_});
    compiled_.rows = compiler.compile(program_.operations);
    compiled_.token_weight_bytes = compiler.token_weight_bytes();
    compiled_.draft = compiler.compile(program_.draft);
    if (program_.encoder) {
      for (const std::vector<Operation>& stage : program_.encoder->stages)
        compiled_.stages.push_back(compiler.compile(stage));
    }
    compiled_.saves = compiler.compile_saves();
  }

  void record(const Step& step, ForwardPass& pass) {
    const Batch& batch = step.batch;
    Submission& submission = pass.submission;
    submission.begin();
    pass.stopwatch.reset(submission.commands());
    pass.stopwatch.start(&StepTiming::total);
    tables_->fill(step, submission);
    for (const auto& [from, to] : batch.copies)
      record_copy(device_, submission.buffer(), pool_->block(from), pool_->block(to));
    scatter_.record(submission, pool_->words(), batch.edits);

    const Recording recording{
        program_,      *workspace_, pipelines_, batch, *tables_, *pool_, sampler_->last_tokens(), submission.commands(),
        pass.stopwatch};
    if (batch.piece) {
      pass.stopwatch.start(&StepTiming::encoder);
      for (const Command& command : compiled_.stages[batch.piece->stage]) command(recording);
      pass.stopwatch.stop();
    }
    compiled_.saves(recording);
    if (batch.rows() > 0) {
      for (const Command& command : batch.is_draft ? compiled_.draft : compiled_.rows) command(recording);
    }
    pass.stopwatch.stop();
    logit_rows_ = recording.count(program_.logits);
  }

  std::shared_ptr<Context> context_;
  Device& device_;
  Pipelines& pipelines_;
  DeviceUsage earlier_;  ///< By the backends before this one.
  StepTurns turns_;
  Staging staging_;
  Weights weights_;
  Scatter scatter_;
  Program program_;
  KvLayout layout_;
  Compiled compiled_;
  std::optional<Workspace> workspace_;
  std::optional<Tables> tables_;
  std::optional<PagedPool> pool_;
  std::optional<Sampler> sampler_;
  std::deque<ForwardPass> passes_;

  std::uint64_t step_end_ = 0;  ///< On the steps' timeline, of the step that was last sampled.
  int logit_rows_ = 0;
};

}  // namespace
}  // namespace vulkan

std::shared_ptr<vulkan::Context> open_vulkan(const VulkanOptions& options) {
  return std::make_shared<vulkan::Context>(options);
}

std::unique_ptr<Backend> make_vulkan_backend(ThreadPool& threads, std::shared_ptr<vulkan::Context> context) {
  return std::make_unique<vulkan::VulkanBackend>(threads, std::move(context));
}

std::unique_ptr<Backend> make_vulkan_backend(ThreadPool& threads, const VulkanOptions& options) {
  return make_vulkan_backend(threads, open_vulkan(options));
}

std::size_t vulkan_matrix_bytes(const PackedMatrix& shape, bool has_bias) {
  return vulkan::Weights::matrix_bytes(shape, has_bias);
}

std::size_t vulkan_vector_bytes(std::size_t floats) {
  // An expert's order of columns is also listed in a table.
  return vulkan::Arena::room_for(floats * sizeof(float)) + vulkan::Arena::room_for(1);
}

std::size_t vulkan_step_bytes(const Program& program, const KvLayout& layout, const Capacity& capacity) {
  using namespace vulkan;
  // For the pools' lists of buffers, and for what a driver adds to align each allocation.
  constexpr std::size_t kSmallChangeBytes = 16 << 10;
  const Workload workload{program, layout, capacity};
  const WorkspacePlan plan = WorkspacePlan::of(workload, VulkanOptions().most_buffer_bytes);
  return step_bytes(workload, plan, Tables(workload, plan)) +
         capacity.page_tables(layout).words * sizeof(std::int32_t) + Weights::fixed_bytes() + kSmallChangeBytes;
}

}  // namespace quire
