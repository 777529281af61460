#pragma once

#include <array>
#include <atomic>
#include <span>
#include <vector>

#include "backend/cpu/host_experts.h"
#include "backend/cuda/expert_layout.h"
#include "backend/cuda/kernels/products.h"

namespace quire::cuda {

/// Brings loads of experts from the host into slots. They travel as the CPU's panels, and a kernel makes tiles of them.
/// Two buffers take turns, so that the host fills one while the link and the GPU work on the other.
class ExpertUploader {
 public:
  struct Transfer {
    const op::Experts::Expert* expert = nullptr;
    ExpertPlace place = 0;
    ExpertPlace* entry = nullptr;  ///< In a table on the device, which is to give that place.
  };

  /// The experts' matrices have been placed in the first of the `slots`.
  ExpertUploader(Device& device, const Weights& weights, cpu::HostExperts& host, const ExpertLayout& layout,
                 std::byte* slots);

  /// Starts a load on the copies' stream, and touches no slot. The load before it has been delivered. If it throws
  /// Error(io), nothing was sent.
  void send(std::span<const Transfer> load);

  /// Writes the latest load's slots and entries, in the order of the steps' stream. So work that is already there
  /// still reads what they held before.
  void deliver();

  /// Any thread may ask.
  std::uint64_t sent_bytes() const { return sent_bytes_; }

 private:
  struct Buffer {
    Memory pinned;
    Memory on_device;
    Event arrived;
    Event emptied;
  };

  void retile(const Matrix& matrix, const std::byte* panels, const float* bias, ExpertPlace place) const;

  Device& device_;
  const Weights& weights_;
  cpu::HostExperts& host_;
  std::byte* slots_;
  std::array<Buffer, 2> buffers_;
  std::size_t turn_ = 0;
  std::vector<Transfer> load_;
  std::size_t biases_at_ = 0;  ///< In the load, after all its panels.
  std::atomic<std::uint64_t> sent_bytes_ = 0;
};

}  // namespace quire::cuda
