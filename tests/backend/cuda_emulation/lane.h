#pragma once

#include <cstddef>
#include <cstdint>

#include "backend/cuda/kernels/launch.h"

// What the twin of device.cuh is made of. Every kernel includes it, so it includes little.

namespace quire::cuda::emulation {

/// Where a call stands in a kernel's source.
struct Site {
  const char* file;
  int line;

  /// So `Site site = {}`, as a parameter, is the caller's place.
  Site(const char* in = __builtin_FILE(), int at = __builtin_LINE()) : file(in), line(at) {}
};

struct AddressRange {
  std::uintptr_t start = 0;
  std::size_t bytes = 0;

  bool holds(const void* pointer, std::size_t count) const {
    const std::uintptr_t offset = reinterpret_cast<std::uintptr_t>(pointer) - start;
    return offset < bytes && count <= bytes - offset;
  }
};

struct RunningLane {
  int thread = 0;
  Grid block;
  LaunchShape shape;
  AddressRange shared;
  AddressRange recent;  ///< The allocation that the last access to global memory was in.
};

/// A kernel's functions take no context, and one lane runs at a time.
extern RunningLane running;  // NOLINT(*-non-const-global-variables)

/// Ends the kernel, and fails the device.
[[noreturn]] void trap(const char* what, Site site);

void find_global(const void* pointer, std::size_t bytes, Site site);

enum class Space { any, global, shared };

inline void check_access(const void* pointer, std::size_t bytes, std::size_t alignment, Space space, Site site) {
  if (reinterpret_cast<std::uintptr_t>(pointer) % alignment != 0) trap("a misaligned access", site);
  if (space != Space::global && running.shared.holds(pointer, bytes)) return;
  if (space == Space::shared) trap("an access outside the block's shared memory", site);
  if (!running.recent.holds(pointer, bytes)) find_global(pointer, bytes, site);
}

/// Works on each lane's operands, and leaves its results among them.
using WarpInstruction = void (*)(void* const (&lanes)[kWarpLanes]);

/// Returns when all lanes of the warp have come to this call, and the instruction has been done.
void converge(WarpInstruction instruction, void* operands, Site site);
void block_barrier(Site site);

void start_copy(void* to, const void* from, int bytes);
void commit_copies();
void wait_copies(int pending);

struct ShuffleOperands {
  std::uint64_t value;
  int source;
  std::uint64_t result;
};

struct MatrixLoadOperands {
  const void* row;
  std::uint32_t* out;
  int count;
  bool is_transposed;
};

enum class Element { s8, u8, f16, bf16 };

struct MmaOperands {
  const std::uint32_t* a;
  const std::uint32_t* b;
  const void* c;
  void* d;
  Element a_type;
  Element b_type;
  int b_registers;
};

void do_nothing(void* const (&lanes)[kWarpLanes]);
void do_shuffle(void* const (&lanes)[kWarpLanes]);
void do_ballot(void* const (&lanes)[kWarpLanes]);
void do_matrix_load(void* const (&lanes)[kWarpLanes]);
void do_mma(void* const (&lanes)[kWarpLanes]);

struct KernelCall {
  void (*kernel)();
  void (*call)(void (*kernel)(), const void* arguments);
  const void* arguments;
  std::size_t argument_bytes;
};

void enqueue_kernel(const KernelCall& call, const LaunchShape& shape, Stream stream, Site site);

}  // namespace quire::cuda::emulation
