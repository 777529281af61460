#include <algorithm>

#include "backend/cuda/device.h"
#include "backend/cuda/kernels/read_memory.h"

namespace quire {

double measure_cuda_bandwidth(const CudaOptions& options) {
  using namespace cuda;
  constexpr std::size_t kBytesPerMultiprocessor = 8 << 20;  // Many times its share of any GPU's cache.
  constexpr int kReadings = 4;                              // In one lap, so that a launch counts for little.

  Device device(options);
  const std::size_t wanted = std::min(
      {kBytesPerMultiprocessor * device.facts().multiprocessors, device.free_bytes() / 2, device.allowed_bytes()});
  const int tiles = static_cast<int>(wanted / kReadMemoryTileBytes);
  const Memory memory = device.allocate_zeros(tiles * kReadMemoryTileBytes);
  const Event start = device.create_event(true);
  const Event stop = device.create_event(true);

  double best = 0;
  for (int lap = 0; lap < 3; ++lap) {
    device.record(start, device.steps());
    for (int reading = 0; reading < kReadings; ++reading) read_memory(device.steps(), memory.data(), tiles);
    device.record(stop, device.steps());
    device.wait(stop);
    best = std::max(best, static_cast<double>(kReadings * memory.bytes()) / to_seconds(device.elapsed(start, stop)));
  }
  return best;
}

}  // namespace quire
