// The emulation catches the mistakes that a GPU would punish only now and then.

#include <numeric>
#include <ranges>
#include <thread>

#include "backend/cuda/core/probe_rig.h"
#include "backend/cuda/faults/broken_kernels.h"
#include "backend/cuda/faults/emulated_gpu.h"

namespace quire::cuda {
namespace {

using emulation::Fault;
using ::testing::HasSubstr;

class Emulation : public EmulatedGpu {};

/// Counting numbers on their way to the device and back.
struct Reverser {
  static constexpr std::size_t kBytes = kReversed * sizeof(int);

  Device device{CudaOptions()};
  Memory pinned = device.allocate_pinned(kBytes);
  Memory memory = device.allocate(kBytes);

  Reverser() {
    std::iota(pinned.as<int>(), pinned.as<int>() + kReversed, 0);
    device.upload(memory.data(), pinned.data(), kBytes, device.steps(), Traffic::other);
  }

  void reverse(Mistake mistake = Mistake::none) const { reverse_ints(device.steps(), memory.as<int>(), mistake); }

  bool is_reversed(Stream stream) {
    device.download(pinned.data(), memory.data(), kBytes, stream, Traffic::other);
    const Event done = device.create_event();
    device.record(done, stream);
    device.wait(done);
    const bool is_right = std::ranges::equal(std::span(pinned.as<int>(), kReversed),
                                             std::views::iota(0, kReversed) | std::views::reverse);
    device.drain();
    return is_right;
  }
};

bool reverses(Mistake mistake) {
  Reverser reverser;
  reverser.reverse(mistake);
  return reverser.is_reversed(reverser.device.steps());
}

std::string failure_of(const std::function<void(Reverser&)>& misuse) {
  emulation::reset({.is_always_late = true});
  Reverser reverser;
  unless_lost([&] { misuse(reverser); });
  reverser.device.drain();
  return emulation::failure();
}

TEST_F(Emulation, APlantedWrongLaneIsCaught) {
  emulation::plant(Fault::wrong_mma_lane);
  EXPECT_GT((wrong_byte_products<std::int8_t, std::int8_t>(Probe::mma_k32_s8_s8, kBytesK32)), 0);
  EXPECT_EQ(wrong_shuffles(), 0);
  emulation::plant(Fault::wrong_shuffle_lane);
  EXPECT_EQ((wrong_byte_products<std::int8_t, std::int8_t>(Probe::mma_k32_s8_s8, kBytesK32)), 0);
  EXPECT_EQ(wrong_shuffles(), 1);
}

TEST_F(Emulation, AMissingBarrierOrWaitGivesAWrongResultWithEverySeed) {
  for (std::uint64_t seed = 0; seed < 20; ++seed) {
    emulation::reset({.seed = seed});
    EXPECT_TRUE(reverses(Mistake::none));
    for (const Mistake mistake : {Mistake::missing_barrier, Mistake::missing_warp_barrier, Mistake::missing_wait,
                                  Mistake::waits_for_too_few, Mistake::reads_fresh_shared}) {
      EXPECT_FALSE(reverses(mistake)) << "mistake " << static_cast<int>(mistake) << ", seed " << seed;
    }
    emulation::plant(Fault::dropped_barrier);
    EXPECT_FALSE(reverses(Mistake::none));
  }
}

TEST_F(Emulation, ABrokenRuleFailsTheDeviceAndNamesItsPlace) {
  for (const auto& [mistake, report] : {std::pair{Mistake::divergent_barrier, "a block diverges"},
                                        {Mistake::divergent_shuffle, "a warp diverges"},
                                        {Mistake::misaligned_load, "a misaligned access"},
                                        {Mistake::global_overrun, "outside the device's memory"},
                                        {Mistake::shared_overrun, "outside the block's shared memory"}}) {
    EXPECT_THAT(failure_of([made = mistake](Reverser& reverser) { reverser.reverse(made); }),
                ::testing::AllOf(HasSubstr(report), HasSubstr("broken_kernels.cu:")));
  }
  EXPECT_EQ(failure_of([](Reverser& reverser) { reverser.reverse(); }), "");
}

TEST_F(Emulation, AnEarlyFreeIsCaught) {
  EXPECT_THAT(failure_of([](Reverser& reverser) {
                reverser.device.drain();
                reverser.reverse();
                reverser.memory = {};
              }),
              HasSubstr("freed before work that uses it"));
  EXPECT_THAT(failure_of([](Reverser& reverser) { reverser.pinned = {}; }), HasSubstr("freed before"));
  EXPECT_THAT(failure_of([](Reverser& reverser) {
                reverser.device.drain();
                const Graph graph = reverser.device.capture([&] { reverser.reverse(); });
                reverser.memory = {};
                reverser.device.launch(graph);
              }),
              HasSubstr("outside the device's memory"));
}

TEST_F(Emulation, WorkThatNoEventOrdersHappensInTheWrongOrder) {
  emulation::reset({.is_always_late = true});
  Reverser other_stream;
  other_stream.reverse();
  EXPECT_FALSE(other_stream.is_reversed(other_stream.device.copies()));

  Reverser reused_buffer;
  reused_buffer.pinned.as<int>()[3] = 0;
  reused_buffer.reverse();
  EXPECT_FALSE(reused_buffer.is_reversed(reused_buffer.device.steps()));
}

TEST_F(Emulation, ALaunchHasAGpusLimits) {
  const std::size_t shared = kReversingShape.shared_bytes;
  for (const LaunchShape& shape :
       {LaunchShape{{1}, 1056, shared}, {{1, 65'536}, kReversed, shared}, {{1}, kReversed, kMostSharedBytes + 1}}) {
    EXPECT_THAT(failure_of([&](Reverser& reverser) {
                  reverse_ints(reverser.device.steps(), reverser.memory.as<int>(), Mistake::none, shape);
                }),
                HasSubstr("beyond a GPU's limits"));
  }
}

TEST_F(Emulation, EachDeviceHasItsOwnMemoryAndStreams) {
  emulation::reset({.memory_bytes = 1 << 20, .devices = 3, .further_memory_bytes = {2 << 20}});
  {
    Device first({.device = 0});
    const Memory memory = first.allocate(1 << 19);
    EXPECT_EQ(first.free_bytes(), 1 << 19);
    EXPECT_EQ(Device({.device = 1}).free_bytes(), 2 << 20);
    EXPECT_EQ(Device({.device = 2}).free_bytes(), 1 << 20);
  }

  const auto failure_beside = [](const std::function<void(Reverser&, Device&)>& misuse) {
    return failure_of([&](Reverser& reverser) {
      Device second({.device = 1});
      misuse(reverser, second);
      second.drain();
    });
  };
  EXPECT_THAT(failure_beside([](Reverser& first, Device&) { first.reverse(); }), HasSubstr("a stream of another"));
  EXPECT_THAT(failure_beside([](Reverser& first, Device& second) {
                reverse_ints(second.steps(), first.memory.as<int>(), Mistake::none);
              }),
              HasSubstr("outside the device's memory"));
  EXPECT_THAT(failure_beside([](Reverser& first, Device& second) {
                second.upload(first.memory.data(), first.pinned.data(), 4, second.steps(), Traffic::other);
              }),
              HasSubstr("not between pinned memory and the device's"));
}

TEST_F(Emulation, AStreamThatFollowsAnEventSeesTheWorkBeforeIt) {
  emulation::reset({.is_always_late = true});
  Reverser reverser;
  reverser.reverse();
  const Event reversed = reverser.device.create_event();
  reverser.device.record(reversed, reverser.device.steps());
  reverser.device.follow(reverser.device.copies(), reversed);
  EXPECT_TRUE(reverser.is_reversed(reverser.device.copies()));
}

TEST_F(Emulation, TheRuntimesRulesHold) {
  EXPECT_THAT(failure_of([](Reverser& reverser) {
                const int pageable = 0;
                reverser.device.upload(reverser.memory.data(), &pageable, 4, reverser.device.steps(), Traffic::other);
              }),
              HasSubstr("not between pinned memory"));
  EXPECT_THAT(failure_of([](Reverser& reverser) { reverser.device.capture([&] { reverser.device.allocate(4); }); }),
              HasSubstr("a capture forbids"));
  EXPECT_THAT(failure_of([](Reverser& reverser) { std::jthread([&] { reverser.reverse(); }); }),
              HasSubstr("has not chosen its device"));
}

}  // namespace
}  // namespace quire::cuda
