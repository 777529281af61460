// What goes wrong with a GPU is a clear error, and never a result.

#include "backend/cuda/faults/emulated_gpu.h"
#include "backend/rig.h"

namespace quire::cuda {
namespace {

using emulation::Fault;
using testing::Rig;

class CudaErrors : public EmulatedGpu {};

auto fails_with(ErrorKind kind, const std::string& text) {
  using ::testing::Property;
  return ::testing::Throws<Error>(
      ::testing::AllOf(Property(&Error::kind, kind), Property(&Error::what, ::testing::HasSubstr(text))));
}

TEST_F(CudaErrors, AStartThatCannotWorkNamesTheCause) {
  for (const auto& [fault, cause] : {std::pair{Fault::no_driver, "there is no NVIDIA driver"},
                                     {Fault::old_driver, "driver is too old"},
                                     {Fault::no_device, "there is no NVIDIA GPU"},
                                     {Fault::old_gpu, "lacks compute capability 8.0 (it has 7.5)"},
                                     {Fault::no_kernel_image, "no code for the GPU"}}) {
    emulation::reset({.fault = fault});
    EXPECT_THAT([] { Rig("cuda"); }, fails_with(ErrorKind::bad_setting, cause));
  }
  emulation::reset();
  ThreadPool threads(1);
  EXPECT_THAT([&] { make_cuda_backend(threads, {.device = 2}); },
              fails_with(ErrorKind::bad_setting, "no device cuda:2"));
}

TEST_F(CudaErrors, TooLittleMemoryNamesTheWayOut) {
  emulation::reset({.memory_bytes = 1 << 20});
  EXPECT_THAT([] { Rig("cuda").matrix(testing::Table(1024, testing::Floats(512))); },
              fails_with(ErrorKind::bad_setting, "is out of memory"));
  EXPECT_EQ(emulation::failure(), "");

  emulation::reset({.memory_bytes = 1 << 30});
  Rig rig("cuda");
  const BufferId result = rig.input(testing::random_table(8, 8, 1));
  EXPECT_THAT([&] { rig.prepare(result, Rig::one_small_head(), {1 << 20, 8, 8, 8}); },
              fails_with(ErrorKind::bad_setting, "lower --cache-memory"));
}

TEST_F(CudaErrors, ALostOrSilentDeviceGivesNoResultAndStaysLost) {
  for (const Fault fault : {Fault::lost, Fault::hang}) {
    emulation::reset();
    Rig rig("cpu");
    rig.backend = make_cuda_backend(rig.threads, {.longest_wait = std::chrono::milliseconds(300)});
    rig.prepare(rig.input(testing::random_table(8, 8, 1)));
    rig.run({rig.batch_for(0, 4)});

    emulation::plant(fault);
    const auto is_lost = fails_with(ErrorKind::unavailable, std::string(kDeviceLost));
    EXPECT_THAT([&] { rig.run({rig.batch_for(4, 1)}); }, is_lost);
    emulation::reset();
    EXPECT_THAT([&] { rig.run({rig.batch_for(5, 1)}); }, is_lost);
    EXPECT_THAT([&] { rig.wait(); }, is_lost);
    char byte = 0;
    EXPECT_FALSE(rig.backend->read_blocks(std::array{BlockBytes{BlockId(0), 1}}, &byte));
    EXPECT_FALSE(rig.backend->write_blocks(std::array{BlockBytes{BlockId(0), 1}}, &byte));
  }
}

TEST_F(CudaErrors, ABackendThatEndsWithStepsInFlightFreesNothingEarlyAndAllInTheEnd) {
  const auto free_bytes = [] { return Rig("cuda").backend->free_device_bytes(); };
  const std::optional<std::size_t> before = free_bytes();
  {
    Rig rig("cuda");
    rig.prepare(rig.input(testing::random_table(8, 8, 1)));
    EXPECT_LT(free_bytes(), before);
    rig.backend->forward({rig.batch_for(0, 4)});
    rig.backend->sample({});
    rig.backend->forward({rig.batch_for(4, 4)});
  }
  EXPECT_EQ(emulation::failure(), "");
  EXPECT_EQ(free_bytes(), before);
}

}  // namespace
}  // namespace quire::cuda
