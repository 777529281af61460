#include "backend/cuda/cuda_backend.h"

#include <algorithm>

#include "backend/cuda/compiler.h"
#include "backend/cuda/graph_cache.h"
#include "backend/cuda/hybrid_experts.h"
#include "backend/cuda/sampler.h"
#include "backend/cuda/stopwatch.h"
#include "base/error.h"

namespace quire {
namespace cuda {
namespace {

/// Left to the driver, for the kernels' code, which it loads at their first launch, and for graphs.
constexpr std::size_t kDriverBytes = 256 << 20;

/// A token and its drafts. A longer entry is a prompt that is being scored.
constexpr int kMostDecodeRows = 32;

/// What a step owns until it has been waited for.
struct StepInFlight {
  Stopwatch stopwatch;
  Event done;
  double attention_share = 0;  ///< Of a graph's time, inside which nothing is timed.
  std::span<const HostRows> passed_on;
  std::string failure;
};

/// Whether the step has nothing but decoded tokens and their drafts. Such a step is short, and its shape comes again.
bool only_decodes(const Batch& batch) {
  const auto is_short = [](const BatchEntry& entry) { return entry.tokens.size() <= kMostDecodeRows; };
  const std::size_t outputs = batch.is_draft ? batch.entries.size() : batch.tokens.size();
  return !batch.piece && batch.features.empty() && batch.output_rows.size() == outputs &&
         std::ranges::all_of(batch.entries, is_short);
}

class CudaBackend final : public Backend {
 public:
  CudaBackend(ThreadPool& threads, const CudaOptions& options)
      : options_(options),
        device_(options),
        turns_(device_.watchdog()),
        staging_(device_),
        weights_({device_, staging_, threads}, options.weight_bytes),
        graphs_(device_),
        draft_graphs_(device_) {
    if (options.expert_bytes) host_.emplace(threads, options.host);
  }

  ~CudaBackend() override { device_.drain(); }

  std::string describe() const override {
    return fmt::format("cuda ({}, {} numerics)", device_.facts().name,
                       options_.numerics == Numerics::portable ? "portable" : "native");
  }

  /// Tensor cores differ from one generation to the next in how they round.
  std::string numerics() const override {
    return options_.numerics == Numerics::portable ? std::string(kPortableNumerics)
                                                   : fmt::format("cuda 1 sm_{}", device_.facts().capability);
  }

  std::optional<DeviceUsage> device_usage() const override {
    DeviceUsage usage = device_.usage();
    if (compiled_) usage.token_weight_bytes = compiled_->token_weight_bytes;
    usage.busy_seconds = busy_seconds_;
    return usage;
  }

  std::optional<std::size_t> free_device_bytes() const override {
    return std::min(std::max(device_.free_bytes(), kDriverBytes) - kDriverBytes, device_.allowed_bytes());
  }

  MatrixId add_matrix(const MatrixSource& source) override {
    device_.bind();
    if (!host_ || !source.is_expert) return weights_.add_matrix(source);
    const auto is_exact = [&](const StoredRows& part) { return is_coded(packed_format(part, source.quantize)); };
    if (options_.numerics == Numerics::native && !std::ranges::all_of(source.parts, is_exact)) {
      fail(ErrorKind::bad_setting,
           "experts of floats cannot be shared with the CPU under native numerics; use --numerics portable");
    }
    return weights_.add_host_matrix(source, host_->add_matrix(source));
  }

  VectorId add_vector(const std::vector<float>& values) override {
    device_.bind();
    return weights_.add_vector(values);
  }

  std::size_t weight_bytes() const override { return weights_.bytes() + weights_.host_matrix_bytes(); }

  WeightUsage weight_usage() const override {
    WeightUsage usage = hybrid_ ? hybrid_->usage() : WeightUsage();
    usage.gpu_bytes += weights_.bytes();
    return usage;
  }

  bool load_more() override {
    bool is_there_more = false;
    unless_lost([&] {
      device_.bind();
      is_there_more = hybrid_ && hybrid_->load_more();
    });
    return is_there_more;
  }

  /// A host that multiplies experts has no time to plan ahead.
  int steps_in_flight() const override { return host_ ? 1 : StepTurns::kInFlight; }

  void prepare(Program program, KvLayout layout, const Capacity& capacity, SuppressedTokens suppressed) override {
    device_.bind();
    program_ = std::move(program);
    capacity_ = capacity;
    pool_ = std::make_unique<PagedPool>(std::move(layout), capacity);
    workspace_ = std::make_unique<Workspace>(program_, capacity);
    inputs_ = std::make_unique<StepInputs>(device_, program_, capacity, pool_->tables());
    if (ExpertLayout experts(program_, capacity, weights_); !experts.layers.empty()) {
      hybrid_ = std::make_unique<HybridExperts>(device_, staging_, weights_, *host_, std::move(experts), options_);
    }
    compiled_ = std::make_unique<CompiledProgram>(CompileContext{
        program_, capacity_, device_.facts(), options_.numerics, weights_, *pool_, *workspace_, hybrid_.get()});
    const int vocabulary = program_.buffers[program_.logits.value()].width;
    require_room(device_.facts().name,
                 {.free = free_device_bytes().value_or(0),
                  .weights = weights_.bytes(),
                  .steps = workspace_->bytes() + inputs_->bytes() + Sampler::device_bytes(vocabulary, capacity),
                  .pool = pool_->bytes()});

    workspace_->allocate(device_, staging_);
    pool_->allocate(device_);
    inputs_->allocate(workspace_->last_tokens());
    sampler_ = std::make_unique<Sampler>(device_, staging_, workspace_->whole(program_.logits),
                                         workspace_->last_tokens(), capacity, suppressed);
    const std::size_t laps = 3 + std::max(std::ranges::count_if(compiled_->rows, &CompiledCommand::attends),
                                          std::ranges::count_if(compiled_->draft, &CompiledCommand::attends));
    for (int place = 0; place < StepTurns::kInFlight; ++place) {
      in_flight_.push_back({{device_, laps}, device_.create_event()});
    }
    device_.drain();
    device_.watchdog().require_alive();
  }

  void forward(const Step& step) override {
    const int place = turns_.forward();
    device_.bind();
    StepInFlight& own = in_flight_[place];
    own.stopwatch.reset();
    own.attention_share = 0;
    own.passed_on = step.passed_on;
    own.failure.clear();
    for (const HostRows& rows : step.received) staging_.upload(regions_of(rows), rows.floats.data());
    if (!step.received.empty()) staging_.finish();
    const Recording recording(program_, *workspace_, step.batch, inputs_->send(step, place), device_.steps());
    own.stopwatch.time(&StepTiming::total, [&] {
      try {
        launch_pass(step.batch, recording, own);
      } catch (const Error& error) {
        if (error.kind() != ErrorKind::io) throw;
        own.failure = error.what();
      }
    });
    logits_ = recording.rows(program_.logits);
  }

  void load_sampler(SequenceSlot slot, const SamplerState& state) override {
    device_.bind();
    sampler_->load(slot, state);
  }

  void sample(const SampleBatch& batch) override {
    StepInFlight& own = in_flight_[turns_.sample()];
    device_.bind();
    own.stopwatch.time(&StepTiming::sampler, [&] { sampler_->sample(own.failure.empty() ? batch : SampleBatch()); });
    device_.record(own.done, device_.steps());
    if (hybrid_) hybrid_->end_step();
  }

  std::optional<StepResult> wait(Duration longest) override {
    const StepInFlight& own = in_flight_[turns_.oldest()];
    device_.bind();
    if (!device_.wait(own.done, longest)) {
      turns_.require_answer();
      return std::nullopt;
    }
    turns_.retire();
    for (const HostRows& rows : own.passed_on) staging_.download(regions_of(rows), rows.floats.data());
    StepTiming timing = own.stopwatch.read();
    timing.attention += std::chrono::duration_cast<Duration>(timing.total * own.attention_share);
    busy_seconds_ += to_seconds(timing.total + timing.sampler);
    return StepResult{sampler_->results(), timing, own.failure};
  }

  std::vector<float> read_logits() override {
    std::vector<float> logits(static_cast<std::size_t>(logits_.count) * logits_.stride);
    staging_.download(std::array{std::as_writable_bytes(std::span(logits_.data, logits.size()))}, logits.data());
    return logits;
  }

  // A block's lease begins after the last step that wrote it has been waited for, and no step names it for writing
  // until the lease ends. So these need not wait for the steps in flight.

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
  /// Blocks that follow one another make one region, and so one copy.
  std::vector<Staging::Region> regions_of(std::span<const BlockBytes> blocks) const {
    std::vector<Staging::Region> regions;
    for (const auto& [block, bytes] : blocks) {
      std::byte* start = pool_->block(block);
      if (!regions.empty() && std::to_address(regions.back().end()) == start) {
        regions.back() = {regions.back().data(), start + bytes};
      } else {
        regions.emplace_back(start, bytes);
      }
    }
    return regions;
  }

  std::array<Staging::Region, 1> regions_of(const HostRows& rows) const {
    return {std::as_writable_bytes(std::span(workspace_->whole(rows.buffer).data, rows.floats.size()))};
  }

  void launch_pass(const Batch& batch, const Recording& recording, StepInFlight& own) {
    edit_tables(recording.stream, pool_->view(), recording.arrays.edits);
    if (batch.piece) {
      own.stopwatch.time(&StepTiming::encoder, [&, stage = batch.piece->stage] {
        for (const CompiledCommand& command : compiled_->stages[stage]) command.run(recording);
      });
    }
    if (!batch.saves.empty()) compiled_->save_features(recording);
    copy_blocks(recording.stream, pool_->view(), recording.arrays.copies);
    if (batch.rows() == 0) return;

    const std::vector<CompiledCommand>& commands = batch.is_draft ? compiled_->draft : compiled_->rows;
    if (only_decodes(batch) && (batch.is_draft ? draft_graphs_ : graphs_).replay(commands, recording)) {
      own.attention_share = attention_share(batch);
      return;
    }
    for (const CompiledCommand& command : commands) {
      if (command.attends) {
        own.stopwatch.time(&StepTiming::attention, [&] { command.run(recording); });
      } else {
        command.run(recording);
      }
    }
  }

  /// Decoding is bound by memory, so attention's share of the time is about its share of the bytes that are read.
  double attention_share(const Batch& batch) const {
    const KvLayout& layout = pool_->layout();
    double bytes = 0;
    for (const KvGroup& group : layout.groups) {
      const double token_bytes = static_cast<double>(layout.block_bytes) * group.blocks_per_page / kPageTokens;
      for (const BatchEntry& entry : batch.entries) {
        const TokenIndex last = entry.tokens.end - 1;
        bytes += token_bytes * (group.attention_span.recent(last).size() + group.attention_span.pinned(last).size());
      }
    }
    if (capacity_.part_blocks) bytes *= static_cast<double>(*capacity_.part_blocks) / capacity_.pool_blocks;
    return bytes / (bytes + static_cast<double>(compiled_->token_weight_bytes) + 1);
  }

  CudaOptions options_;
  Device device_;
  StepTurns turns_;
  Staging staging_;
  Weights weights_;
  std::optional<cpu::HostExperts> host_;
  Program program_;
  Capacity capacity_;
  std::unique_ptr<PagedPool> pool_;
  std::unique_ptr<Workspace> workspace_;
  std::unique_ptr<StepInputs> inputs_;
  std::unique_ptr<HybridExperts> hybrid_;
  std::unique_ptr<CompiledProgram> compiled_;
  std::unique_ptr<Sampler> sampler_;
  GraphCache graphs_;
  GraphCache draft_graphs_;
  std::vector<StepInFlight> in_flight_;
  std::atomic<double> busy_seconds_ = 0;
  Rows logits_;  ///< Of the latest forward pass.
};

}  // namespace
}  // namespace cuda

std::unique_ptr<Backend> make_cuda_backend(ThreadPool& threads, const CudaOptions& options) {
  return std::make_unique<cuda::CudaBackend>(threads, options);
}

}  // namespace quire
