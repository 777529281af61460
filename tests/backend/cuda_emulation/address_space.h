#pragma once

#include <cstddef>
#include <cstdint>
#include <map>

#include "backend/cuda_emulation/lane.h"

namespace quire::cuda::emulation {

/// As floats of any width these bytes are NaN, and as integers -1.
inline constexpr unsigned char kPoison = 0xFF;

/// Allocations that start as poison, and take memory only where they are written. Each is aligned to 256 bytes, and
/// ends that close to pages which fault, as all of it does once it is released.
class AddressSpace {
 public:
  void* allocate(std::size_t bytes);
  void release(void* memory);

  /// The allocation that holds all of these bytes, or an empty range.
  AddressRange find(const void* pointer, std::size_t bytes) const;

  std::size_t bytes() const { return bytes_; }

 private:
  std::map<std::uintptr_t, std::size_t> sizes_;  ///< By their starts.
  std::size_t bytes_ = 0;
};

}  // namespace quire::cuda::emulation
