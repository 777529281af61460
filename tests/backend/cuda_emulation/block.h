#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <random>
#include <string>

#include "backend/cuda/kernels/launch.h"
#include "backend/cuda_emulation/emulation.h"

namespace quire::cuda::emulation {

class AddressSpace;

/// Runs a kernel to its end, or to the first rule that it breaks, which it describes. One thread calls it at a time.
///
/// Each lane is a fiber. Blocks run one after another, and between two barriers so do a block's warps, and between two
/// warp instructions a warp's lanes, all in shuffled order. So each runs as far ahead of the others as a GPU may let
/// it.
std::optional<std::string> run_grid(const LaunchShape& shape, const std::function<void()>& kernel,
                                    const AddressSpace& memory, Fault fault, std::mt19937_64& random);

/// For warp instructions.
Fault planted_fault();

}  // namespace quire::cuda::emulation
