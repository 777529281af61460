#include "backend/cuda/kernels/device.cuh"
#include "backend/cuda/kernels/step.h"
#include "base/index.h"

namespace quire::cuda {
namespace {

constexpr int kThreads = 256;

/// What a thread block copies of one of the pool's blocks.
constexpr std::size_t kCopyBytes = 16 << 10;

struct PoolChanges {
  PoolView pool;
  DeviceArray<IndexPair> pairs;
};

__global__ void __launch_bounds__(kThreads) edit_tables_kernel(const PoolChanges changes) {
  const int edit = block_index().x * kThreads + thread_index();
  if (edit >= changes.pairs.count) return;
  const auto [word, value] = changes.pairs[edit];
  changes.pool.words[word] = value;
}

__global__ void __launch_bounds__(kThreads) copy_blocks_kernel(const PoolChanges changes) {
  const auto [from, to] = changes.pairs[block_index().x];
  const std::size_t bytes = changes.pool.block_bytes;
  const std::size_t stride = sizeof(uint4) * kThreads * grid_size().y;
  for (std::size_t at = sizeof(uint4) * (block_index().y * kThreads + thread_index()); at < bytes; at += stride) {
    store(changes.pool.blocks + to * bytes + at, load_read_only<uint4>(changes.pool.blocks + from * bytes + at));
  }
}

}  // namespace

void edit_tables(Stream stream, const PoolView& pool, DeviceArray<IndexPair> edits) {
  launch(edit_tables_kernel, {{divide_up(edits.count, kThreads)}, kThreads}, stream, {pool, edits});
}

void copy_blocks(Stream stream, const PoolView& pool, DeviceArray<IndexPair> copies) {
  const Grid grid{copies.count, static_cast<int>(divide_up(pool.block_bytes, kCopyBytes))};
  launch(copy_blocks_kernel, {grid, kThreads}, stream, {pool, copies});
}

}  // namespace quire::cuda
