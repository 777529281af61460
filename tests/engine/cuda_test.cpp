// What CUDA promises beyond any GPU: the CPU's bits under portable numerics, the CPU's accuracy under native ones, its
// size in advance, and the same bits wherever experts lie.

#include "engine/gpus.h"
#include "engine/reference.h"
#include "engine/setup/planner.h"
#include "engine/setup/search.h"

namespace quire::testing {
namespace {

class CudaEngine : public GpuCellTest {};

TEST_P(CudaEngine, PortableGivesTheBitsOfTheCpuAndEachReadsTheOthersDiskCache) {
  const std::vector<EngineRequest> first_on_cpu = requests_for({40}, 3, 1);
  std::vector<EngineRequest> first_on_cuda = requests_for({3, 67}, 5, 2);
  first_on_cuda.front().sampling.top_p = 0.8F;
  first_on_cuda.front().sampling.repetition_penalty = 1.2F;
  EngineOptions cpu = options_;
  cpu.device = {};
  const std::vector<StreamUpdate> cold = run_cold(model_, cpu, first_on_cuda);

  const ScratchFolder folder;
  cpu.tiers.cache_dir = options_.tiers.cache_dir = folder.path();
  options_.numerics = Numerics::portable;
  std::vector<StreamUpdate> written;
  {
    Engine engine(model_, cpu);
    written = run_one_by_one(engine, first_on_cpu);
  }
  {
    Engine engine(model_, options_);
    expect_equal(run_together(engine, first_on_cuda), cold, "computed by CUDA");
    expect_hits(run_together(engine, first_on_cpu), first_on_cpu, written, "from the CPU's records");
  }
  Engine engine(model_, cpu);
  expect_hits(run_together(engine, first_on_cuda), first_on_cuda, cold, "from CUDA's records");
}

// With the weights as stored and 16-bit KV, since a larger error of both would hide one of CUDA's own.
TEST_P(CudaEngine, NativeIsAsCloseToTheReferenceAsTheCpu) {
  const auto median_errors = [&](const DeviceChoice& device) {
    const EngineOptions options{.device = device, .threads = 1, .cache_memory = 4 << 20};
    if (reference_of(GetParam().model).is_array()) return image_errors(GetParam().model, model_, options);
    return std::vector{compare(GetParam().model, options).median};
  };
  const std::vector<double> cpu = median_errors({});
  const std::vector<double> cuda = median_errors(kCuda);
  for (std::size_t at = 0; at < cpu.size(); ++at) EXPECT_LE(cuda.at(at), cpu[at] + 0.005);
}

TEST_P(CudaEngine, TakesExactlyTheMemoryThatWasPlanned) {
  const StoredModel stored = StoredModel::open(model_);
  Settings settings = settle(options_, stored.model());
  const WeightCount weights = stored.count(settings.load);
  settings.vision = weights.vision;
  settings.pool_blocks = count_blocks(settings.layout, *options_.cache_memory);
  const WeightCatalog& catalog = weights.catalog;
  ThreadPool threads(1);
  for (CudaOptions options :
       {CudaOptions{.device = 0}, CudaOptions{.device = 0, .numerics = Numerics::portable, .expert_bytes = 0}}) {
    std::size_t bytes = 0;
    for (int id = 0; id < catalog.vector_count(); ++id) bytes += cuda_vector_bytes(catalog.vector(VectorId(id)).size());
    for (int id = 0; id < catalog.matrix_count(); ++id) {
      const WeightCatalog::Matrix& matrix = catalog.matrix(MatrixId(id));
      if (matrix.is_expert && options.expert_bytes) continue;
      bytes += cuda_matrix_bytes(catalog.shape(MatrixId(id)), matrix.has_bias);
    }
    options.weight_bytes = bytes;
    options.most_bytes = bytes + settings.pool_blocks * settings.layout.block_bytes +
                         cuda_step_bytes(list_cuda_devices().front(), options, catalog, weights.program,
                                         settings.layout, settings.capacity());
    const auto backend = make_cuda_backend(threads, options);
    backend->prepare(stored.load(*backend, settings.load).program, settings.layout, settings.capacity(), {});
    EXPECT_EQ(backend->device_usage()->bytes, options.most_bytes);
  }
}

class CudaHybridEngine : public GpuCellTest {
 protected:
  /// The least --gpu-memory, roughly, that keeps all layers and two experts on the GPU.
  std::size_t gpu_memory_for_few_experts() const {
    constexpr std::size_t kAmple = std::size_t{1} << 30;
    const StoredModel stored = StoredModel::open(model_);
    const Settings settings = settle(options_, stored.model());
    const WeightCount weights = stored.count(settings.load);
    const Gpu gpu = list_gpus(kCuda.kind).front();
    const auto last_part = [&](std::size_t bytes) {
      return place_model(weights, settings, options_, {kAmple, kAmple, {{gpu, bytes}}}).placement.parts.back();
    };
    const auto spills = [&](std::size_t bytes) { return !last_part(bytes).is_on_gpu(); };
    // A step's buffers grow with the GPU's multiprocessors, so no fixed range would do.
    std::size_t bytes = 1 + largest_such(std::size_t{0}, kAmple, spills);
    for (int experts = 0; experts < 2; ++experts) {
      const std::optional<std::size_t> slots = last_part(bytes).gpu_expert_bytes;
      while (slots && last_part(bytes += 1 << 10).gpu_expert_bytes == slots) continue;
    }
    return bytes;
  }
};

TEST_P(CudaHybridEngine, ExpertsThatStreamOrMoveInMidReplyChangeNoBit) {
  // The first prompt is too short to stream any expert, so whatever goes up meanwhile is a move.
  const std::vector requests{request_for(random_tokens(3, 1), 30), request_for(random_tokens(150, 2), 2)};
  options_.cache_memory = 1 << 20;
  options_.prefill_step_size = 160;
  options_.max_num_seqs = 2;
  options_.speculate = Speculate::off;
  options_.numerics = Numerics::portable;
  EngineOptions cpu = options_;
  cpu.device = {};
  const std::vector<StreamUpdate> cold = run_cold(model_, cpu, requests);

  options_.device.number = 0;
  options_.gpu_memory = gpu_memory_for_few_experts();
  Engine engine(model_, options_);
  ASSERT_GT(engine.info().placement.parts.front().gpu_expert_bytes, 0);
  expect_equal({run(engine, requests[0])}, {cold[0]}, "with moves");
  const WeightUsage moved = engine.stats().weights;
  EXPECT_GT(moved.upload_bytes, 0);
  EXPECT_GT(moved.gpu_experts, 0);
  EXPECT_GT(moved.host_experts, 0);
  expect_equal({run(engine, requests[1])}, {cold[1]}, "streamed");
  EXPECT_GT(engine.stats().weights.upload_bytes, moved.upload_bytes);
  EXPECT_LE(engine.stats().device->bytes, options_.gpu_memory);
}

INSTANTIATE_TEST_SUITE_P(CudaSample, CudaHybridEngine, ::testing::Values(GpuCell{"gpt_oss_mxfp4"}), name_of_cell);
INSTANTIATE_TEST_SUITE_P(CudaFamilies, CudaHybridEngine,
                         ::testing::Values(GpuCell{"nemotron_h_moe", Quantize::q4}, GpuCell{"deepseek_v3"}),
                         name_of_cell);
INSTANTIATE_TEST_SUITE_P(CudaSample, CudaEngine, ::testing::ValuesIn(kSampledCudaCells), name_of_cell);
INSTANTIATE_TEST_SUITE_P(CudaFamilies, CudaEngine, ::testing::ValuesIn(kOtherCudaCells), name_of_cell);

}  // namespace
}  // namespace quire::testing
