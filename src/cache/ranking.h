#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>

namespace quire {

/// What makes a page or a checkpoint go sooner. Each is in halves of a pool.
enum class Penalty {
  none = 0,
  unlikely_point = 1,  ///< It serves only a resume point that is seldom used.
  one_off = 4,         ///< A long prompt left it, and nothing has reused it.
  behind_window = 6,   ///< It serves no resume point.
};

/// Scores for eviction: the time of the last use, plus credit for reuse, minus a penalty. Time passes as the pool
/// fills, so each of these is measured in pools.
class Ranking {
 public:
  /// Reuses beyond these earn nothing more.
  static constexpr int kMostHits = 8;

  explicit Ranking(std::size_t pool_blocks) : pool_(static_cast<std::int64_t>(pool_blocks)) {}

  /// A sequence that leaves more than this in new pages is a long one-off.
  std::size_t one_off_blocks() const { return pool_ / 4; }

  /// Lets time pass for a sequence that has left this much behind.
  void advance(std::size_t blocks) { now_ += 1 + static_cast<std::int64_t>(std::min(blocks, one_off_blocks())); }

  /// The credit is two pools for the first reuse, and again each time that the reuses double.
  std::int64_t score(int hits, Penalty penalty) const {
    const int credit = 2 * static_cast<int>(std::bit_width(static_cast<unsigned>(hits)));
    return now_ + credit * pool_ - static_cast<int>(penalty) * pool_ / 2;
  }

  /// For blocks that take `cost` times as long to compute as a page's: a quarter of a pool for each doubling, up to two
  /// pools.
  std::int64_t credit_for(double cost) const { return std::ilogb(std::clamp(cost, 1.0, 256.0)) * pool_ / 4; }

 private:
  std::int64_t pool_;
  std::int64_t now_ = 0;
};

}  // namespace quire
