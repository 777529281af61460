// Memory that work in flight uses is not reused: the real loop on a GPU that is made to lag.

#include <atomic>
#include <deque>
#include <mutex>
#include <thread>

#include <gmock/gmock.h>

#include "backend/cuda/cuda_backend.h"
#include "backend/vulkan/commands.h"
#include "backend/vulkan/memory.h"
#include "engine/engine_thread.h"
#include "engine/gpus.h"
#include "engine/setup/stored_model.h"
#include "support/vulkan.h"

namespace quire::testing {
namespace {

using namespace std::chrono_literals;

/// Starts each step, with its sampler, and each read late, so that much happens to their pages first.
class LaggingBackend final : public Backend {
 public:
  explicit LaggingBackend(std::unique_ptr<Backend> device) : device_(std::move(device)) {}

  std::string describe() const override { return device_->describe(); }
  std::string numerics() const override { return device_->numerics(); }
  MatrixId add_matrix(const MatrixSource& source) override { return device_->add_matrix(source); }
  VectorId add_vector(const std::vector<float>& values) override { return device_->add_vector(values); }
  std::size_t weight_bytes() const override { return device_->weight_bytes(); }

  int steps_in_flight() const override { return device_->steps_in_flight(); }
  std::vector<float> read_logits() override { return device_->read_logits(); }

  void prepare(Program program, KvLayout layout, const Capacity& capacity, SuppressedTokens suppressed) override {
    device_->prepare(std::move(program), std::move(layout), capacity, std::move(suppressed));
  }

  void forward(const Step& step) override {
    late_.push_back({step.batch, {step.rotations.begin(), step.rotations.end()}});
  }

  void load_sampler(SequenceSlot /*slot*/, const SamplerState& /*state*/) override {
    panic("no request has penalties");
  }

  void sample(const SampleBatch& batch) override {
    sample_ = batch;
    waits_ = 0;
  }

  std::optional<StepResult> wait(Duration longest) override {
    if (++waits_ < kLateBy) {
      std::this_thread::sleep_for(longest);
      return std::nullopt;
    }
    if (waits_ == kLateBy) {
      device_->forward({late_.front().batch, late_.front().rotations});
      device_->sample(sample_);
      late_.pop_front();
    }
    return device_->wait(longest);
  }

  bool read_blocks(std::span<const BlockBytes> blocks, char* to) override {
    std::this_thread::sleep_for(25ms);
    return device_->read_blocks(blocks, to);
  }

  bool write_blocks(std::span<const BlockBytes> blocks, const char* from) override {
    return device_->write_blocks(blocks, from);
  }

 private:
  static constexpr int kLateBy = 2;

  struct LateStep {
    Batch batch;
    std::vector<std::vector<float>> rotations;
  };

  std::unique_ptr<Backend> device_;
  std::deque<LateStep> late_;
  SampleBatch sample_;
  int waits_ = 0;
};

class Findings {
 public:
  VulkanOptions options() {
    return {.on_finding = if_validating([this](std::string_view finding) {
              const std::lock_guard lock(mutex_);
              text_.append(finding).append("\n");
            })};
  }

  /// Once the device has been closed.
  const std::string& text() const { return text_; }

 private:
  std::mutex mutex_;
  std::string text_;
};

struct StormReport {
  int changed = 0;
  int survived = 0;
  int cancelled = 0;
  EngineStats stats;
};

/// Rounds of requests, of which some are cancelled, in a pool that holds two. Every freed block is poisoned. It ends
/// early with the first reply that has changed.
StormReport run_storm(const DeviceChoice& device, int rounds, bool ignores_leases, const VulkanOptions& vulkan) {
  const std::filesystem::path model = tiny_model("llama");
  const ScratchFolder folder;
  EngineOptions options{.device = device, .threads = 1, .max_context = 110};
  std::vector<EngineRequest> requests(12);
  for (int at = 0; at < std::ssize(requests); ++at) requests[at] = request_for(random_tokens(60 + 3 * at, at), 3, at);
  const std::vector<StreamUpdate> cold = run_cold(model, options, requests);

  options.cache_memory = smallest_pool(model, options) * 3 / 2;
  options.tiers.cache_dir = folder.path();
  const StoredModel stored = StoredModel::open(model);
  Settings settings = settle(options, stored.model());
  settings.pool_blocks = count_blocks(settings.layout, *options.cache_memory);
  settle_context(settings, options);
  ThreadPool threads(1);
  auto backend = std::make_unique<LaggingBackend>(device.kind == kCuda.kind ? make_cuda_backend(threads)
                                                                            : make_vulkan_backend(threads, vulkan));
  LoadedModel loaded = stored.load(*backend, settings.load);
  const std::string poison(settings.layout.block_bytes, 'Z');
  std::atomic<bool> is_open = true;
  settings.limits.steps_in_flight = 2;
  settings.probe = {[&, gpu = backend.get()](std::span<const BlockId> freed) {
                      for (const BlockId block : freed) {
                        if (is_open) gpu->write_blocks(std::array{BlockBytes{block, poison.size()}}, poison.data());
                      }
                    },
                    ignores_leases};
  const EngineInfo info{.max_context = 110};
  EngineThread loop(std::move(backend), std::move(loaded), settings, options, threads,
                    std::make_unique<ModelIdentity>(stored, NumericSettings(), 1));

  StormReport report;
  std::mt19937 random(1);
  for (int round = 0; round < rounds && report.changed == 0; ++round) {
    std::vector<std::size_t> numbers(5);
    std::vector<std::unique_ptr<Request>> arrivals;
    for (std::size_t& number : numbers) {
      number = random() % requests.size();
      arrivals.push_back(std::make_unique<Request>(requests[number], info));
    }
    std::vector<Stream> streams = loop.submit(std::move(arrivals), {});
    for (int cancels = 0; cancels < 2; ++cancels) {
      std::this_thread::sleep_for(std::chrono::microseconds(random() % 20'000));
      streams[random() % streams.size()].cancel();
    }
    for (std::size_t at = 0; at < streams.size(); ++at) {
      const StreamUpdate reply = streams[at].drain();
      ++(reply.finish == FinishReason::cancelled    ? report.cancelled
         : reply.tokens == cold[numbers[at]].tokens ? report.survived
                                                    : report.changed);
    }
  }
  report.stats = loop.stats();
  is_open = false;
  return report;
}

class InFlight : public GpuTest {};

TEST_P(InFlight, AStormOfCancelsEvictionsAndTierWritesChangesNoReplyAndValidationFindsNothing) {
  Findings findings;
  const StormReport report = run_storm(GetParam(), long_tests() ? 200 : 15, false, findings.options());
  fmt::print("{} replies survived, and {} were cancelled\n", report.survived, report.cancelled);
  EXPECT_EQ(report.changed, 0);
  EXPECT_GT(std::min(report.survived, report.cancelled), 0);
  EXPECT_GT(report.stats.evicted_bytes, 0);
  EXPECT_GT(report.stats.overlapped_steps, 0);
  EXPECT_GT(std::min(report.stats.tiers.at(0).written_bytes, report.stats.tiers.at(0).read_bytes), 0);
  EXPECT_EQ(findings.text(), "");
}

TEST_P(InFlight, TheSameStormWithoutLeasesChangesAReply) {
  EXPECT_GT(run_storm(GetParam(), 200, true, {}).changed, 0);
}

INSTANTIATE_TEST_SUITE_P(Devices, InFlight, ::testing::Values(kVulkan, kCuda), name_of_device);

class InFlightOnVulkan : public ::testing::Test {
 protected:
  void SetUp() override {
    if (const std::string why = why_no_gpu(kVulkan); !why.empty()) GTEST_SKIP() << why;
  }
};

TEST_F(InFlightOnVulkan, ValidationDoesFindACopyThatLacksItsBarrier) {
  Findings findings;
  {
    vulkan::Device device(findings.options());
    const vulkan::Allocation memory(device, 300);
    vulkan::Commands commands(device, vulkan::Lane::steps);
    VkCommandBuffer buffer = commands.begin();
    for (const std::size_t from : {0, 100}) {
      record_copy(device, buffer, memory.whole().part(from, 100), memory.whole().part(from + 100, 100));
    }
  }
  EXPECT_THAT(findings.text(), ::testing::HasSubstr("SYNC-HAZARD"));
}

TEST_F(InFlightOnVulkan, ADeviceThatNeverAnswersCountsAsLost) {
  vulkan::Device device({.longest_wait = 1ms});
  EXPECT_EQ(error_of([&] { device.wait(vulkan::Lane::steps, 1); }), kDeviceLost);
  EXPECT_EQ(error_of([&] { device.wait(vulkan::Lane::copies, 0); }), kDeviceLost);
}

}  // namespace
}  // namespace quire::testing
