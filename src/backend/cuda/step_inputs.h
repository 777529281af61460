#pragma once

#include <array>
#include <vector>

#include "backend/cuda/paged_pool.h"
#include "backend/step_turns.h"

namespace quire::cuda {

/// Where a step's arrays lie on the device.
struct StepArrays {
  BatchArrays batch;
  std::vector<const float*> rotations;  ///< As Step has them, each aligned to 16 bytes.

  DeviceArray<IndexPair> edits;
  DeviceArray<IndexPair> copies;
  DeviceArray<FeatureRunInfo> features;
  DeviceArray<FeatureSaveInfo> saves;

  // Of the encoder's piece.
  BatchArrays patches;   ///< As the rows of one entry, in slot 0.
  int tile_patches = 0;  ///< All of the tile's, which each of them sees outside windowed layers.
  DeviceArray<IndexPair> windows;
  DeviceArray<BlendInfo> blends;
  float* pixels = nullptr;
};

/// Sends each step's arrays to the device, in one copy. The stream orders that copy after the step before, so one
/// buffer there serves all steps, and steps of one shape find their batch and rotations at the same addresses.
class StepInputs {
 public:
  static std::size_t device_bytes(const Program& program, const Capacity& capacity, const PageTableLayout& tables);

  StepInputs(Device& device, const Program& program, const Capacity& capacity, const PageTableLayout& tables);

  std::size_t bytes() const { return most_bytes_; }
  void allocate(const int* last_tokens);

  /// The last step that had this place among those in flight must be over. The result lasts until the next call.
  const StepArrays& send(const Step& step, int place);

 private:
  /// Adds `count` elements, each `make(its index)`.
  template <typename Element, typename Make>
  DeviceArray<Element> add(std::size_t count, const Make& make);
  float* add_floats(std::span<const float> floats);

  /// Takes room in both buffers, and gives its offset.
  std::size_t take(std::size_t bytes, std::size_t alignment);

  BatchArrays add_batch(const Batch& batch);
  void add_images(const Step& step);

  Device& device_;
  const int* last_tokens_ = nullptr;
  int token_patches_ = 0;
  std::size_t pixel_floats_ = 0;  ///< For each patch.
  std::size_t most_bytes_ = 0;
  std::array<Memory, StepTurns::kInFlight> pinned_;
  Memory on_device_;
  std::byte* host_ = nullptr;  ///< The pinned buffer that is being filled.
  std::size_t used_ = 0;
  StepArrays arrays_;
};

}  // namespace quire::cuda
