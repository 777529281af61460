#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace quire::cuda::emulation {

enum class Fault {
  none,
  no_driver,
  old_driver,
  no_device,
  old_gpu,             ///< Compute capability 7.5.
  no_kernel_image,     ///< The build has no code for the GPU.
  lost,                ///< A kernel fails, and so does every later call.
  hang,                ///< A kernel never ends.
  wrong_mma_lane,      ///< Two lanes of each `mma` change places.
  wrong_shuffle_lane,  ///< One lane of each shuffle reads the neighbour of the lane that it names.
  dropped_barrier,     ///< Barriers of a block hold back no warp.
};

/// A process starts with the values of the environment variables that are named here. A fault is of all devices.
struct Settings {
  Fault fault = Fault::none;                        ///< QUIRE_EMULATED_FAULT, by its name.
  std::uint64_t fault_after = 0;                    ///< QUIRE_EMULATED_FAULT_AFTER: kernels that run before it starts.
  std::string fault_file;                           ///< QUIRE_EMULATED_FAULT_FILE: if set, it waits for this to exist.
  std::size_t memory_bytes = std::size_t{4} << 30;  ///< QUIRE_EMULATED_MEMORY
  std::uint64_t seed = 1;                           ///< QUIRE_EMULATED_SEED, for every order that a GPU leaves open.
  bool is_always_late = false;                      ///< Otherwise some work runs as soon as it is given.
  int devices = 2;                                  ///< QUIRE_EMULATED_DEVICES

  /// Of cuda:1 and so on, which otherwise have `memory_bytes`. In QUIRE_EMULATED_MEMORY, they follow it after commas.
  std::vector<std::size_t> further_memory_bytes;
};

/// Starts afresh, as after a reset of the devices: their failure, the counts and all unfinished work are forgotten.
void reset(const Settings& settings = {});

/// Plants a fault from the next kernel on.
void plant(Fault fault);

struct Counts {
  std::uint64_t kernels = 0;  ///< That have run.
  std::uint64_t captures = 0;
  std::uint64_t graph_launches = 0;
};

Counts counts();

/// The first rule that was broken, which failed all devices; or empty.
std::string failure();

}  // namespace quire::cuda::emulation
