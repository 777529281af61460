// What CUDA promises beyond any GPU: the CPU's bits under portable numerics, and the CPU's accuracy under native ones.

#include "engine/gpus.h"
#include "engine/reference.h"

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
  const auto median_errors = [&](DeviceChoice device) {
    const EngineOptions options{.device = device, .threads = 1, .cache_memory = 4 << 20};
    if (reference_of(GetParam().model).is_array()) return image_errors(GetParam().model, model_, options);
    return std::vector{compare(GetParam().model, options).median};
  };
  const std::vector<double> cpu = median_errors({});
  const std::vector<double> cuda = median_errors(kCuda);
  for (std::size_t at = 0; at < cpu.size(); ++at) EXPECT_LE(cuda.at(at), cpu[at] + 0.005);
}

INSTANTIATE_TEST_SUITE_P(CudaSample, CudaEngine, ::testing::ValuesIn(kSampledCudaCells), name_of_cell);
INSTANTIATE_TEST_SUITE_P(CudaFamilies, CudaEngine, ::testing::ValuesIn(kOtherCudaCells), name_of_cell);

}  // namespace
}  // namespace quire::testing
