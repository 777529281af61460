#include "backend/cuda_emulation/block.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>
#include <vector>

#include <boost/context/detail/fcontext.hpp>
#include <fmt/core.h>
#include <sanitizer/asan_interface.h>

#include "backend/cuda_emulation/address_space.h"

namespace quire::cuda::emulation {

RunningLane running;  // NOLINT(*-non-const-global-variables)

namespace {

namespace context = boost::context::detail;

constexpr int kMostThreads = 1024;
constexpr std::size_t kStackBytes = 256 << 10;

struct Fiber {
  context::fcontext_t resume = nullptr;
  void* stack = nullptr;
  std::size_t stack_bytes = 0;
};

struct AsyncCopy {
  void* to;
  const void* from;  ///< Null for zeros.
  int bytes;
  int group;
};

struct Lane {
  Fiber fiber;
  int thread = 0;
  Lane* next = nullptr;  ///< In its warp's ring.
  std::vector<AsyncCopy> copies;
  int committed_groups = 0;
};

/// What a lane waits at.
struct Stop {
  enum Kind { instruction, barrier, end };

  Kind kind = end;
  Site site{"the kernel's end", 0};

  bool operator==(const Stop& other) const {
    return kind == other.kind && site.line == other.site.line &&
           (site.file == other.site.file || std::strcmp(site.file, other.site.file) == 0);
  }

  std::string describe() const { return kind == end ? site.file : fmt::format("{}:{}", site.file, site.line); }
};

/// The one block that runs at a time. Its fibers last from one block to the next.
class Multiprocessor {
 public:
  std::optional<std::string> run(const LaunchShape& shape, const std::function<void()>& kernel,
                                 const AddressSpace& memory, Fault fault, std::mt19937_64& random) {
    kernel_ = &kernel;
    memory_ = &memory;
    fault_ = fault;
    failure_.reset();
    start_lanes(shape.threads, random);
    void* shared = shared_for(shape.shared_bytes);
    running = {.shape = shape, .shared = {reinterpret_cast<std::uintptr_t>(shared), shape.shared_bytes}};

    const auto [width, height, depth] = shape.grid;
    blocks_.resize(static_cast<std::size_t>(width) * height * depth);
    std::iota(blocks_.begin(), blocks_.end(), 0);
    std::ranges::shuffle(blocks_, random);
    for (const int block : blocks_) {
      running.block = {block % width, block / width % height, block / width / height};
      std::fill_n(static_cast<unsigned char*>(shared), shape.shared_bytes, kPoison);
      run_block(random);
      if (failure_) break;
    }
    // Lanes that a failure left inside the kernel start afresh.
    if (failure_) started_ = 0;
    return failure_;
  }

  Fault fault() const { return fault_; }
  const AddressSpace& memory() const { return *memory_; }
  Lane& lane() { return *lane_; }

  /// The last lane of a warp to come does the instruction, or hands the warp back.
  void arrive(const Stop& stop, WarpInstruction instruction, void* operands) {
    if (arrived_ == 0) stop_ = stop;
    if (!(stop == stop_)) diverge("a warp", stop_, stop);
    operands_[running.thread % kWarpLanes] = operands;
    if (++arrived_ < kWarpLanes) return enter(lane_->fiber, *lane_->next);
    arrived_ = 0;
    if (instruction != nullptr) return instruction(operands_);
    jump(lane_->fiber, scheduler_);
  }

  [[noreturn]] void abandon(std::string why) {
    fail(std::exchange(why, {}));
    jump(lane_->fiber, scheduler_);
    __builtin_unreachable();
  }

 private:
  static void lane_main(context::transfer_t from);

  static std::string divergence(const char* among, const Stop& one, const Stop& other) {
    return fmt::format("{} diverges: some wait at {}, others at {}", among, one.describe(), other.describe());
  }

  [[noreturn]] __attribute__((noinline)) void diverge(const char* among, const Stop& one, const Stop& other) {
    abandon(divergence(among, one, other));
  }

  void fail(const std::string& why) {
    const auto [x, y, z] = running.block;
    failure_ = fmt::format("{}, in thread {} of block ({}, {}, {})", why, running.thread, x, y, z);
  }

  void* shared_for(std::size_t bytes) {
    void*& memory = shared_[bytes];
    if (memory == nullptr) memory = own_memory_.allocate(std::max<std::size_t>(bytes, 1));
    return memory;
  }

  void start_lanes(int threads, std::mt19937_64& random) {
    for (; started_ < threads; ++started_) {
      Lane& lane = lanes_[started_];
      lane.thread = started_;
      // Stacks of one size would all have their tops in the same few sets of the cache.
      lane.fiber.stack_bytes = kStackBytes - std::size_t{320} * (started_ % 64);
      if (lane.fiber.stack == nullptr) lane.fiber.stack = own_memory_.allocate(kStackBytes);
      ASAN_UNPOISON_MEMORY_REGION(lane.fiber.stack, kStackBytes);
      lane.fiber.resume = context::make_fcontext(static_cast<std::byte*>(lane.fiber.stack) + lane.fiber.stack_bytes,
                                                 lane.fiber.stack_bytes, lane_main);
    }
    std::array<int, kWarpLanes> order{};
    std::iota(order.begin(), order.end(), 0);
    for (int first = 0; first < threads; first += kWarpLanes) {
      std::ranges::shuffle(order, random);
      for (int at = 0; at < kWarpLanes; ++at) {
        lanes_[first + order[at]].next = &lanes_[first + order[(at + 1) % kWarpLanes]];
      }
    }
    warps_.resize(threads / kWarpLanes);
    std::iota(warps_.begin(), warps_.end(), 0);
    arrived_ = 0;
  }

  void run_block(std::mt19937_64& random) {
    for (Stop common{Stop::barrier}; common.kind != Stop::end;) {
      std::ranges::shuffle(warps_, random);
      for (const int warp : warps_) {
        enter(scheduler_, lanes_[warp * kWarpLanes + static_cast<int>(random() % kWarpLanes)]);
        if (warp == warps_.front()) common = stop_;
        if (!failure_ && !(stop_ == common)) fail(divergence("a block", common, stop_));
        if (failure_) return;
      }
    }
  }

  void enter(Fiber& from, Lane& lane) {
    lane_ = &lane;
    running.thread = lane.thread;
    jump(from, lane.fiber);
  }

  static void jump(Fiber& from, Fiber& to) {
    void* fake_stack = nullptr;
#ifdef __SANITIZE_ADDRESS__
    __sanitizer_start_switch_fiber(&fake_stack, to.stack, to.stack_bytes);
#endif
    land(context::jump_fcontext(to.resume, &from), fake_stack);
  }

  static void land(context::transfer_t transfer, [[maybe_unused]] void* fake_stack) {
    Fiber& from = *static_cast<Fiber*>(transfer.data);
    from.resume = transfer.fctx;
#ifdef __SANITIZE_ADDRESS__
    __sanitizer_finish_switch_fiber(fake_stack, const_cast<const void**>(&from.stack), &from.stack_bytes);
#endif
  }

  const std::function<void()>* kernel_ = nullptr;
  const AddressSpace* memory_ = nullptr;
  Fault fault_ = Fault::none;
  std::optional<std::string> failure_;

  AddressSpace own_memory_;
  std::map<std::size_t, void*> shared_;  ///< By size, so that each ends where the launch says.
  Fiber scheduler_;
  std::array<Lane, kMostThreads> lanes_;
  int started_ = 0;
  std::vector<int> blocks_;
  std::vector<int> warps_;

  // Of the warp that runs.
  Lane* lane_ = nullptr;
  int arrived_ = 0;
  Stop stop_;
  void* operands_[kWarpLanes]{};
};

Multiprocessor multiprocessor;  // NOLINT(*-non-const-global-variables)

void Multiprocessor::lane_main(context::transfer_t from) {
  land(from, nullptr);
  for (;;) {
    multiprocessor.lane().copies.clear();
    multiprocessor.lane().committed_groups = 0;
    (*multiprocessor.kernel_)();
    multiprocessor.arrive({}, nullptr, nullptr);
  }
}

}  // namespace

std::optional<std::string> run_grid(const LaunchShape& shape, const std::function<void()>& kernel,
                                    const AddressSpace& memory, Fault fault, std::mt19937_64& random) {
  return multiprocessor.run(shape, kernel, memory, fault, random);
}

Fault planted_fault() {
  return multiprocessor.fault();
}

void trap(const char* what, Site site) {
  multiprocessor.abandon(fmt::format("{} at {}:{}", what, site.file, site.line));
}

void find_global(const void* pointer, std::size_t bytes, Site site) {
  running.recent = multiprocessor.memory().find(pointer, bytes);
  if (running.recent.bytes == 0) trap("an access outside the device's memory", site);
}

void converge(WarpInstruction instruction, void* operands, Site site) {
  multiprocessor.arrive({Stop::instruction, site}, instruction, operands);
}

void block_barrier(Site site) {
  multiprocessor.arrive({Stop::barrier, site}, planted_fault() == Fault::dropped_barrier ? do_nothing : nullptr,
                        nullptr);
}

/// A copy may land at any time up to its wait. So what it replaces is gone at once, and what it brings comes last.
void start_copy(void* to, const void* from, int bytes) {
  Lane& lane = multiprocessor.lane();
  std::memset(to, kPoison, bytes);
  lane.copies.push_back({to, from, bytes, lane.committed_groups});
}

void commit_copies() {
  ++multiprocessor.lane().committed_groups;
}

void wait_copies(int pending) {
  Lane& lane = multiprocessor.lane();
  auto copy = lane.copies.begin();
  for (; copy != lane.copies.end() && copy->group < lane.committed_groups - pending; ++copy) {
    copy->from != nullptr ? std::memcpy(copy->to, copy->from, copy->bytes) : std::memset(copy->to, 0, copy->bytes);
  }
  lane.copies.erase(lane.copies.begin(), copy);
}

}  // namespace quire::cuda::emulation
