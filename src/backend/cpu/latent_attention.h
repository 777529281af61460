#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "backend/cpu/kernels.h"
#include "backend/cpu/pool.h"
#include "backend/cpu/rows.h"

namespace quire::cpu {

/// The operations on latent rows. All heads of a token share each pass over its rows.
class LatentAttention {
 public:
  struct Queries {
    Rows plain;
    Rows rotary;
    Rows pinned_rotary;
    float scale = 1;
  };

  LatentAttention(const Kernels& kernels, ThreadPool& threads, const Pool& pool)
      : kernels_(kernels), threads_(threads), pool_(pool), scratch_(threads.size()) {}

  void store(const Batch& batch, int layer, const Rows& plain, const Rows& rotary);

  /// A row of `chosen` holds the bits of integers, in order: places among the rows that its token can see. It is left
  /// alone where they would all be chosen.
  void choose(const Batch& batch, int layer, const Queries& queries, const Rows& weights, const Rows& chosen);
  void attend(const Batch& batch, int layer, const Queries& queries, const std::optional<Rows>& chosen,
              const Rows& out);

 private:
  class Layer;
  class Sight;

  /// One segment of the rows that one token sees.
  struct Piece {
    int row = 0;
    int segment = 0;
    bool last = false;
  };

  struct alignas(128) Scratch {
    std::vector<float> queries;
    std::optional<std::pair<int, bool>> prepared;  ///< The row whose queries those are, and whether its pinned ones.
    std::vector<float> segment;
    std::array<const std::byte*, kSegmentRows> rows{};
    std::vector<float> scores;
    std::vector<std::int32_t> ranking;
  };

  /// Computes the pieces at once, and merges them in order.
  void finish_pieces(const Layer& layer, const Rows& out);

  const Kernels& kernels_;
  ThreadPool& threads_;
  const Pool& pool_;
  std::vector<Scratch> scratch_;  ///< [threads]
  std::vector<Piece> pieces_;
  std::vector<float> partials_;  ///< [pieces][heads]
  std::vector<float> totals_;    ///< [heads], of the row that is being merged.
};

}  // namespace quire::cpu
