// Experts that lie on the GPU, in the host's memory or in their file, and move between them, with no bit changed.

#include "backend/cuda/hybrid_experts.h"

#include <limits>

#include <gmock/gmock.h>

#include "backend/cuda/products/mixture.h"
#include "base/mapped_file.h"
#include "support/support.h"

namespace quire::testing {
namespace {

using enum WeightFormat;

constexpr int kHybridTokens = 80;

/// With two of six experts to a token, the third has some multiplied on the CPU and others streamed.
constexpr std::array kHybridSteps{1, 5, 44, kHybridTokens};

/// Room for two of a Mixture's usual experts, and for all.
constexpr std::size_t kTwoSlots = 34'000;
constexpr std::size_t kAllSlots = std::numeric_limits<std::size_t>::max();

struct HybridRig : Rig {
  explicit HybridRig(const CudaOptions& options) : Rig("cpu") { backend = make_cuda_backend(threads, options); }

  WeightUsage usage() const { return backend->weight_usage(); }
};

/// Layers that all add to one result.
void prepare_mixtures(Rig& rig, std::vector<Mixture> layers, const Table& scores) {
  const BufferId out = rig.input(random_table(static_cast<int>(scores.size()), kMixtureOutputs, 3));
  for (Mixture& layer : layers) {
    layer.accumulate = true;
    add_mixture(rig, layer, scores, out);
  }
  rig.prepare(out);
}

Table cpu_result(const std::vector<Mixture>& layers, const Table& scores) {
  Rig cpu("cpu");
  prepare_mixtures(cpu, layers, scores);
  return cpu.run({cpu.batch_for(0, static_cast<int>(scores.size()))});
}

/// Every token chooses the same two experts.
Table scores_for(int first, int second, int tokens = kHybridTokens, int experts = 6) {
  Floats row(experts);
  row[first] = 2;
  row[second] = 1;
  return Table(tokens, row);
}

Table decode_token(Rig& rig, int token) {
  Batch batch = rig.batch_for(token, 1);
  batch.output_rows = {0};
  return rig.run({batch});
}

void expect_cpu_bits_with_any_slots(const std::vector<Mixture>& layers, Numerics numerics = Numerics::native) {
  const Table scores = tied_scores(kHybridTokens, layers.front().count);
  const Table expected = cpu_result(layers, scores);
  for (const std::size_t bytes : {std::size_t{0}, layers.size() * kTwoSlots * 3 / 2, kAllSlots}) {
    SCOPED_TRACE(bytes);
    HybridRig rig({.numerics = numerics, .expert_bytes = bytes});
    prepare_mixtures(rig, layers, scores);
    expect_same_bits(run_invariantly(rig, kHybridSteps), expected);
    EXPECT_EQ(rig.usage().gpu_experts > 0, bytes > 0);
    EXPECT_EQ(rig.usage().host_experts > 0, bytes < kAllSlots);
    EXPECT_EQ(rig.usage().upload_bytes > 0, bytes < kAllSlots);
  }
}

TEST(CudaHybrid, LayersOfTwoSizesHaveTheCpusBitsWithAnySlots) {
  expect_cpu_bits_with_any_slots({{.ups = {{{mxfp4, 64}}}}, {.ups = {{{q5_1, 64}}}}});
}

TEST(CudaHybrid, SeveralExpertsTravelInOneLoad) {
  expect_cpu_bits_with_any_slots({{.count = 24, .routing = {.chosen = 5}}});
}

TEST(CudaHybrid, ExpertsMayHaveOrdersOfColumnsOrNoGates) {
  expect_cpu_bits_with_any_slots({{.ups = {{{uint4, 64}}}, .downs = {{{uint8, 40}}}, .orders = true},
                                  {.ups = {{{int4, 64}}, {{nvfp4, 40}, {q8_0, 24}}}, .gates = false}});
}

TEST(CudaHybrid, ExpertsOfFloatsAndMixedFormatsNeedPortableNumerics) {
  const Mixture mixture{.ups = {{{q4_0, 64}}, {{bf16, 50}, {q4_0, 14}}, {{q8_0, 5}, {q5_1, 40}, {fp8, 19}}},
                        .downs = {{{f16, 40}}, {{iq4_nl, 23}, {q8_0, 17}}}};
  expect_cpu_bits_with_any_slots({mixture}, Numerics::portable);
  HybridRig native({.expert_bytes = 0});
  EXPECT_THAT(error_of([&] { prepare_mixtures(native, {mixture}, scores_for(0, 1)); }),
              ::testing::HasSubstr("--numerics portable"));
}

TEST(CudaHybrid, AProductThatSharesTheExpertsInputFindsItQuantizedThoughTheGpuMultipliedNone) {
  const auto result = [](Rig&& rig) {
    const BufferId out = rig.buffer(kMixtureOutputs);
    add_mixture(rig, {}, tied_scores(3, 6), out);
    const BufferId in = std::get<op::Experts>(rig.program.operations.back()).in;
    rig.add(op::MatMul{in, add_random_matrix(rig, {{q8_0, kMixtureOutputs}}, 96), out, true});
    rig.prepare(out);
    return rig.run({rig.batch_for(0, 3)});
  };
  expect_same_bits(result(HybridRig({.expert_bytes = 0})), result(Rig("cpu")));
}

TEST(CudaHybrid, AGpuThatChoosesAnExpertThatDoesNotExistIsLost) {
  ThreadPool threads(1);
  cuda::Device device({});
  cuda::Staging staging(device);
  cuda::Weights weights({device, staging, threads}, {});
  cpu::HostExperts host(threads, {});
  const RandomMatrix stored(q8_0, 32, 32);
  const MatrixSource source{.parts = {stored.rows}, .columns = 32, .is_expert = true};
  const auto matrix = [&] { return weights.add_host_matrix(source, host.add_matrix(source)); };
  const Program program{
      .buffers = {{32}},
      .operations = {op::Experts{.routing = {.chosen = 1}, .inner = 32, .experts = {{matrix(), matrix(), matrix()}}}}};
  cuda::HybridExperts hybrid(device, staging, weights, host, {program, {.rows = 1}, weights}, {});

  const cuda::Memory ones = device.allocate(sizeof(float) * 32);
  device.fill(ones.data(), 1, ones.bytes(), device.steps());
  const cuda::Rows row{ones.as<float>(), 1, 32, 32};
  const auto& layer = std::get<op::Experts>(program.operations.front());
  EXPECT_THAT(error_of([&] { hybrid.run(layer, {ones.as<int>(), row, row}); }),
              ::testing::HasSubstr("the GPU has failed"));
}

TEST(CudaHybrid, MuchUsedExpertsMoveUpInMidReply) {
  // The slots start with the first two experts, and the reply changes its topic twice.
  Table scores = scores_for(0, 1, 2);
  for (const Table& part : {scores_for(4, 5, 20), scores_for(2, 4, 40)}) {
    scores.insert(scores.end(), part.begin(), part.end());
  }
  const Table expected = cpu_result({{}}, scores);
  HybridRig rig({.expert_bytes = kTwoSlots});
  prepare_mixtures(rig, {{}}, scores);
  EXPECT_EQ(rig.backend->steps_in_flight(), 1);

  std::vector<std::uint64_t> on_cpu;
  for (int token = 0; token < std::ssize(scores); ++token) {
    const std::uint64_t before = rig.usage().host_experts;
    expect_same_bits(decode_token(rig, token), {expected[token]});
    on_cpu.push_back(rig.usage().host_experts - before);
  }
  EXPECT_EQ((std::array{on_cpu[1], on_cpu[2], on_cpu[21], on_cpu[22], on_cpu.back()}),
            (std::array<std::uint64_t, 5>{0, 2, 0, 1, 0}));
  EXPECT_GT(rig.usage().upload_bytes, 0);
}

TEST(CudaHybrid, AStepWhoseExpertsAreAllOnTheGpuSendsNoRowsAndCreatesNothing) {
  const auto sent_by_a_step = [](const Table& scores) {
    HybridRig rig({.expert_bytes = kTwoSlots});
    prepare_mixtures(rig, {{}}, scores);
    for (const int token : {0, 1}) decode_token(rig, token);
    const DeviceUsage before = *rig.backend->device_usage();
    decode_token(rig, 2);
    EXPECT_EQ(rig.backend->device_usage()->created_objects, before.created_objects);
    return rig.backend->device_usage()->step_upload_bytes - before.step_upload_bytes;
  };
  EXPECT_EQ(sent_by_a_step(scores_for(0, 5)) - sent_by_a_step(scores_for(0, 1)),
            cuda::result_rows_at(1) + sizeof(float) * padded_width(kMixtureOutputs));
}

TEST(CudaHybrid, APromptStreamsEachBusyExpertOnceAndLeavesTheOthersToTheCpu) {
  HybridRig rig({.expert_bytes = 0});
  prepare_mixtures(rig, {{}}, scores_for(2, 3));
  rig.run({rig.batch_for(0, cuda::kLeastStreamedTokens - 1)});
  EXPECT_EQ(rig.usage().upload_bytes, 0);
  rig.run({rig.batch_for(0, kHybridTokens)});
  const std::size_t panels = 2 * (64 * 96 / 32 * 18) + 64 * 64 / 32 * 34;
  EXPECT_EQ(rig.usage().upload_bytes, 2 * (panels + sizeof(float) * (64 + 64 + 40)));
}

TEST(CudaHybrid, LargeSlotsAreFilledWhenIdleWithEachLayersFirstExperts) {
  const Table scores = scores_for(0, 1);
  HybridRig rig({.expert_bytes = 2 * kTwoSlots, .host = {.load_at_once_bytes = 0}});
  prepare_mixtures(rig, {{}, {}}, scores);
  const WeightUsage empty = rig.usage();
  EXPECT_GT(empty.loading_bytes, kTwoSlots);
  EXPECT_LE(empty.loading_bytes, 2 * kTwoSlots);
  while (rig.backend->load_more()) {
  }
  EXPECT_EQ(rig.usage().loading_bytes, 0);
  EXPECT_EQ(rig.usage().gpu_bytes, empty.gpu_bytes + empty.loading_bytes);
  expect_same_bits(rig.run({rig.batch_for(0, kHybridTokens)}), cpu_result({{}, {}}, scores));
  EXPECT_EQ(rig.usage().host_experts, 0);
}

/// Experts of q8_0 that lie in one file.
class CudaHybridFile : public ::testing::Test {
 protected:
  static constexpr int kMatrixColumns = 64 * 96;
  static constexpr std::size_t kMatrixBytes = kMatrixColumns / 32 * 34;

  CudaHybridFile() {
    const RandomMatrix all(q8_0, 20, kMatrixColumns);
    path_ = folder_.write("experts", {reinterpret_cast<const char*>(all.rows.data), 20 * kMatrixBytes});
    const auto files = std::make_shared<const MappedFiles>(MappedFiles{std::make_shared<const MappedFile>(path_)});
    mixture_.add_matrix = [files](const Rig& rig, const Stack& stack, int columns, unsigned seed) {
      const StoredRows rows{.format = q8_0,
                            .data = files->front()->mapping().data() + (2 + seed) * kMatrixBytes,
                            .row_stride = static_cast<std::size_t>(columns),
                            .count = stack.front().second};
      return rig.backend->add_matrix({.parts = {rows}, .columns = columns, .files = files, .is_expert = true});
    };
  }

  static constexpr std::size_t kTwoFileSlots = 48'000;

  ScratchFolder folder_;
  std::filesystem::path path_;
  Mixture mixture_;
};

TEST_F(CudaHybridFile, HasTheCpusBitsWithAnyLimitOnTheHost) {
  const Table scores = tied_scores(kHybridTokens, 6);
  const Table expected = cpu_result({mixture_}, scores);
  for (const std::size_t host_bytes : {std::size_t{0}, kTwoFileSlots}) {
    HybridRig rig({.expert_bytes = kTwoFileSlots, .host = {.bytes = host_bytes}});
    prepare_mixtures(rig, {mixture_}, scores);
    expect_same_bits(run_invariantly(rig, kHybridSteps), expected);
    EXPECT_GT(rig.usage().gpu_experts, 0);
    EXPECT_GT(rig.usage().file_experts, 0);
    EXPECT_LE(rig.usage().host_bytes, host_bytes);
  }
}

TEST_F(CudaHybridFile, AFailedReadFailsItsStepOrCancelsItsMoveAndTheBackendGoesOn) {
  // The first tokens choose the two experts that the GPU has.
  Table scores = scores_for(4, 5);
  std::fill_n(scores.begin(), 20, scores_for(0, 1).front());
  const Table expected = cpu_result({mixture_}, scores);
  HybridRig rig({.expert_bytes = kTwoFileSlots, .host = {.bytes = 0}});
  prepare_mixtures(rig, {mixture_}, scores);
  std::filesystem::resize_file(path_, 10);

  const auto failure_of = [&](int first, int count) {
    rig.backend->forward({rig.batch_for(first, count)});
    rig.backend->sample({});
    return std::string(rig.wait().failure);
  };
  for (const int count : {1, 40}) {
    EXPECT_THAT(failure_of(20, count), ::testing::HasSubstr("has been cut")) << count << " tokens";
    EXPECT_EQ(failure_of(0, 20), "");
    expect_same_bits(rig.logits(), {expected.begin(), expected.begin() + 20});
  }

  // The experts that cannot be read earn the slots, and never arrive.
  for (int step = 0; step < 40; ++step) EXPECT_NE(failure_of(20, 2), "");
  EXPECT_GT(rig.usage().loading_bytes, 0);
  EXPECT_FALSE(rig.backend->load_more());
  EXPECT_EQ(rig.usage().upload_bytes, 0);
  EXPECT_TRUE(rig.usage().file_has_changed);
}

}  // namespace
}  // namespace quire::testing
