#include "backend/cuda/kernels/device.cuh"
#include "backend/cuda/kernels/read_memory.h"

namespace quire::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kLoads = kReadMemoryTileBytes / sizeof(uint4) / kThreads;

struct Reading {
  uint4* memory = nullptr;
};

__global__ void __launch_bounds__(kThreads) read_memory_kernel(const Reading reading) {
  uint4* first = reading.memory + static_cast<std::size_t>(block_index().x) * kLoads * kThreads + thread_index();
  unsigned bits = 0;
#pragma unroll
  for (int index = 0; index < kLoads; ++index) {
    const uint4 words = load_read_only<uint4>(first + index * kThreads);
    bits |= words.x | words.y | words.z | words.w;
  }
  // It never happens, but keeps the compiler from dropping the loads.
  if (bits != 0) store(first, bits);
}

}  // namespace

void read_memory(Stream stream, void* memory, int tiles) {
  launch(read_memory_kernel, {{tiles}, kThreads}, stream, {static_cast<uint4*>(memory)});
}

}  // namespace quire::cuda
