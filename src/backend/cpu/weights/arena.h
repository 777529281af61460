#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "base/memory.h"
#include "spec/step.h"

namespace quire::cpu {

/// Weights lie end to end in a few large mappings, which huge pages can cover.
class WeightArena {
 public:
  static std::size_t room_for(std::size_t bytes) { return round_up(bytes, std::size_t{64}); }

  std::byte* allocate(std::size_t bytes) {
    bytes = room_for(bytes);
    if (chunks_.empty() || used_ + bytes > chunks_.back().size()) {
      chunks_.push_back(Mapping::anonymous(std::max(bytes, kChunkBytes)));
      used_ = 0;
    }
    total_ += bytes;
    return chunks_.back().data() + std::exchange(used_, used_ + bytes);
  }

  /// A copy of `values`, followed by zeros up to a whole panel.
  const float* keep(const std::vector<float>& values) {
    auto* kept = reinterpret_cast<float*>(allocate(padded_width(static_cast<int>(values.size())) * sizeof(float)));
    std::ranges::copy(values, kept);
    return kept;
  }

  std::size_t bytes() const { return total_; }

 private:
  static constexpr std::size_t kChunkBytes = std::size_t{512} << 20;

  std::vector<Mapping> chunks_;
  std::size_t used_ = 0;
  std::size_t total_ = 0;
};

}  // namespace quire::cpu
