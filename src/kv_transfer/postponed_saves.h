#pragma once

#include <atomic>
#include <deque>
#include <span>
#include <vector>

#include "kv_transfer/saver.h"

namespace quire {

/// What sequences leave in the pool before the model's digests are known, to be saved once they are. It holds no page,
/// and only the latest sequences. Its members are for the engine's thread, but for `pending`.
class PostponedSaves {
 public:
  /// `parts` are all that a sequence which stops would need in order to resume.
  void add(const tiers::KeyChain& keys, std::span<const StatePart> parts);

  void forget(const tiers::TenantTag& tenant);

  /// Each of these two leaves it empty.
  void hand_to(Saver& saver, const tiers::ModelDigests& model);
  void clear();

  std::size_t pending() const { return pending_; }

 private:
  struct Save {
    tiers::KeyChain keys;
    std::vector<StatePart> parts;

    /// In proportion to its memory, and to the time that its keys will take.
    std::size_t cost() const { return parts.size() + pages_before(keys.end()); }
  };

  std::deque<Save>::iterator drop(const std::deque<Save>::iterator& save);

  std::deque<Save> saves_;  ///< The oldest first.
  std::size_t cost_ = 0;
  std::atomic<std::size_t> pending_ = 0;
};

}  // namespace quire
