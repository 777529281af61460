// The check of a device at start-up, and the choice of a device, against the emulated GPU and its planted faults.

#include "backend/self_check/self_check.h"

#include <gmock/gmock.h>

#include "backend/cpu/cpu_backend.h"
#include "backend/cuda_emulation/emulation.h"
#include "backend/vulkan/vulkan_backend.h"
#include "engine/gpus.h"
#include "engine/setup/settings.h"
#include "engine/setup/stored_model.h"

namespace quire::testing {
namespace {

using cuda::emulation::Fault;
using ::testing::AllOf;
using ::testing::HasSubstr;

constexpr DeviceChoice kAutomatic{DeviceChoice::Kind::automatic};

/// The CPU, but for one change to the program that it is given.
class TamperedBackend final : public Backend {
 public:
  using Change = std::function<void(Operation&)>;

  TamperedBackend(ThreadPool& threads, Change change) : cpu_(make_cpu_backend(threads)), change_(std::move(change)) {}

  void prepare(Program program, KvLayout layout, const Capacity& capacity, SuppressedTokens suppressed) override {
    std::ranges::for_each(program.operations, change_);
    for (std::size_t stage = 0; program.encoder && stage < program.encoder->stages.size(); ++stage) {
      std::ranges::for_each(program.encoder->stages[stage], change_);
    }
    cpu_->prepare(std::move(program), std::move(layout), capacity, std::move(suppressed));
  }

  /// It also forgets every penalty.
  void load_sampler(SequenceSlot slot, const SamplerState& /*state*/) override { cpu_->load_sampler(slot, {}); }

  std::string describe() const override { return cpu_->describe(); }
  std::string numerics() const override { return cpu_->numerics(); }
  MatrixId add_matrix(const MatrixSource& source) override { return cpu_->add_matrix(source); }
  VectorId add_vector(const std::vector<float>& values) override { return cpu_->add_vector(values); }
  std::size_t weight_bytes() const override { return cpu_->weight_bytes(); }
  int steps_in_flight() const override { return 1; }
  void forward(const Step& step) override { cpu_->forward(step); }
  void sample(const SampleBatch& batch) override { cpu_->sample(batch); }
  std::optional<StepResult> wait(Duration longest) override { return cpu_->wait(longest); }
  std::vector<float> read_logits() override { return cpu_->read_logits(); }
  bool read_blocks(std::span<const BlockBytes> blocks, char* to) override { return cpu_->read_blocks(blocks, to); }
  bool write_blocks(std::span<const BlockBytes> blocks, const char* from) override {
    return cpu_->write_blocks(blocks, from);
  }

 private:
  std::unique_ptr<Backend> cpu_;
  Change change_;
};

class SelfCheck : public ::testing::Test {
 protected:
  void SetUp() override { cuda::emulation::reset(); }

  std::string check(const std::string& name, const OpenBackend& open, SameBits promised,
                    const EngineOptions& options = {}) {
    const StoredModel stored = StoredModel::open(tiny_model(name));
    const Settings settings = settle(options, stored.model());
    const WeightCount weights = stored.count(settings.load);
    return self_check({weights.program, weights.catalog, settings.layout}, open, promised, threads_).value_or("passed");
  }

  /// The CPU with a change to each operation of one kind.
  template <typename Kind>
  OpenBackend with_wrong(void (*change)(Kind&)) {
    return [this, change] {
      return std::make_unique<TamperedBackend>(threads_, [change](Operation& operation) {
        if (Kind* own = std::get_if<Kind>(&operation)) change(*own);
      });
    };
  }

  ThreadPool threads_{1};
};

TEST_F(SelfCheck, NamesTheOperationThatIsWrong) {
  const auto expect_named = [&](const char* model, const OpenBackend& open, const char* name) {
    EXPECT_THAT(check(model, open, SameBits::outside_float_sums, {.quantize = Quantize::q8_0, .max_kv_size = 500}),
                HasSubstr(name));
  };
  expect_named("qwen3", with_wrong<op::Norm>([](auto& norm) { norm.epsilon *= 2; }), "Norm gave");
  expect_named("qwen3", with_wrong<op::GatedMatMul>([](auto& product) { product.up = product.gate; }),
               "Norm + GatedMatMul (q8_0) gave");
  expect_named("llama", with_wrong<op::Attend>([](auto& attend) { attend.pinned_queries = attend.queries; }),
               "StoreKv + Attend (16-bit heads of 32) gave");
  expect_named("gpt_oss", with_wrong<op::Attend>([](auto& attend) { attend.sinks.reset(); }), "Attend");
  expect_named("gemma4_moe", with_wrong<op::Experts>([](auto& experts) { experts.routing.scales.reset(); }), "Experts");
  expect_named("gemma4", with_wrong<op::SoftCap>([](auto& cap) { cap.cap *= 2; }), "SoftCap");
  expect_named("glm_moe_dsa", with_wrong<op::AttendRows>([](auto& attend) { attend.chosen.reset(); }),
               "ChooseRows + AttendRows");
  expect_named("qwen3_5", with_wrong<op::DeltaRule>([](auto& rule) { rule.times = rule.strengths; }), "DeltaRule");
  expect_named("nemotron_h", with_wrong<op::SelectiveScan>([](auto& scan) { scan.keys = scan.queries; }),
               "SelectiveScan");
  expect_named("gemma4_vision", with_wrong<op::Gather>([](auto& gather) { gather.in = gather.out.buffer; }), "Gather");
  expect_named("gemma4_vision", with_wrong<op::Clamp>([](auto& clamp) { clamp.most = 1; }), "Clamp");
  expect_named("gemma4_vision", with_wrong<op::Standardize>([](auto& one) { one.means = one.scales; }), "Standardize");
  expect_named("gemma4_vision", with_wrong<op::PoolPatches>([](auto& pool) { pool.in = pool.out; }), "PoolPatches");
  expect_named("lfm2", with_wrong<op::Convolve>([](auto& convolve) { convolve.activation = Activation::silu; }),
               "Convolve");
  expect_named("smolvlm", with_wrong<op::AttendPatches>([](auto& attend) { attend.scale *= -1; }), "AttendPatches");
  expect_named("llama", with_wrong<op::Scale>([](auto& /*scale*/) {}), "the sampler (a mask, bias and penalties)");
}

TEST_F(SelfCheck, AllowsRoundingOnlyWhereNoBitsArePromised) {
  const OpenBackend nearly = with_wrong<op::Attend>([](auto& attend) { attend.scale *= 1.0001F; });
  EXPECT_THAT(check("llama", nearly, SameBits::everywhere), HasSubstr("Attend"));
  EXPECT_THAT(check("llama", nearly, SameBits::outside_float_sums), ::testing::StartsWith("the sampler"));
}

TEST_F(SelfCheck, WithoutPromisedBitsPassesRoundingButNotAMistakeOfAFewPercent) {
  const OpenBackend nearly = with_wrong<op::Attend>([](auto& attend) { attend.scale *= 1.0001F; });
  EXPECT_THAT(check("llama", nearly, SameBits::nowhere), ::testing::StartsWith("the sampler"));
  const OpenBackend wrong = with_wrong<op::Attend>([](auto& attend) { attend.scale *= 1.03F; });
  EXPECT_THAT(check("llama", wrong, SameBits::nowhere), HasSubstr("Attend"));
  const OpenBackend unchosen = with_wrong<op::AttendRows>([](auto& attend) { attend.chosen.reset(); });
  EXPECT_THAT(check("glm_moe_dsa", unchosen, SameBits::nowhere), HasSubstr("ChooseRows + AttendRows"));
}

TEST_F(SelfCheck, FindsVulkanCloseToTheCpuButNotEqual) {
  if (const std::string why = why_no_gpu(kVulkan); !why.empty()) GTEST_SKIP() << why;
  const OpenBackend vulkan = [&, context = open_vulkan()] { return make_vulkan_backend(threads_, context); };
  EXPECT_EQ(check("gpt_oss_mxfp4", vulkan, SameBits::nowhere), "passed");
  EXPECT_NE(check("gpt_oss_mxfp4", vulkan, SameBits::everywhere), "passed");
}

TEST_F(SelfCheck, CatchesAWrongLaneAndAutoThenTakesTheCpu) {
  const std::filesystem::path model = tiny_model("qwen3");
  for (const auto& [fault, quantize, numerics, culprit] :
       {std::tuple{Fault::wrong_mma_lane, Quantize::q4, Numerics::portable, "MatMul (q4_k"},
        {Fault::wrong_mma_lane, Quantize::as_stored, Numerics::native, "MatMul (bf16)"},
        {Fault::wrong_shuffle_lane, Quantize::as_stored, Numerics::native, ": Norm gave"}}) {
    cuda::emulation::reset({.fault = fault});
    EngineOptions options{.device = kCuda, .quantize = quantize, .cache_memory = 1 << 20, .numerics = numerics};
    EXPECT_THAT(error_of([&] { Engine engine(model, options); }),
                AllOf(HasSubstr("cuda failed its self-check"), HasSubstr(culprit), HasSubstr("--device cpu")));
    options.device = kAutomatic;
    EXPECT_EQ(name_of(Engine(model, options).info().placement.device), "cpu");
  }
}

TEST_F(SelfCheck, AutoTakesAGpuThatPassesAndHasRoom) {
  const auto placement = [](std::size_t cache_memory) {
    const Engine engine(tiny_model("llama"), {.device = kAutomatic, .cache_memory = cache_memory});
    return fmt::format("{} {}", name_of(engine.info().placement.device), name_of(engine.info().placement.numerics));
  };
  cuda::emulation::reset({.memory_bytes = 512 << 20});
  EXPECT_EQ(placement(1 << 20), "cuda:0 native");
  EXPECT_EQ(placement(400 << 20), "cuda:0 portable");
  EXPECT_EQ(placement(600 << 20), "cpu portable");
}

}  // namespace
}  // namespace quire::testing
