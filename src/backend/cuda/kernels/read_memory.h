#pragma once

#include <cstddef>

#include "backend/cuda/runtime.h"

namespace quire::cuda {

/// What one thread block of `read_memory` reads.
inline constexpr std::size_t kReadMemoryTileBytes = 32 << 10;

/// Reads so many tiles once, as fast as the GPU can. They must hold zeros.
void read_memory(Stream stream, void* memory, int tiles);

}  // namespace quire::cuda
