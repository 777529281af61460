#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace quire {

/// Decides which experts a number of equal slots hold, in the host's memory or a GPU's. It sees only integers: its
/// owner moves the bytes. It keeps the most used, with older uses counting for less. One thread uses it at a time.
class ExpertCache {
 public:
  ExpertCache(int experts, int slots);

  int experts() const { return static_cast<int>(experts_.size()); }
  int slots() const { return static_cast<int>(owners_.size()); }
  int free_slots() const;

  /// Only once the expert has arrived there.
  std::optional<int> slot_of(int expert) const;
  bool is_moving(int expert) const;

  /// Counts one step's use of an expert, by so many tokens. Until `release`, it is not evicted.
  void use(int expert, int tokens);

  /// No work that is still to run reads the experts that have been used so far.
  void release();

  struct Move {
    int expert = 0;
    int slot = 0;
    std::optional<int> evicted;  ///< It has no slot from now on.
  };

  /// Gives an expert that has no slot and is not moving a free one, or else that of an expert that is clearly less
  /// used, if there is one. The slot is the mover's until `finish` or `cancel`.
  std::optional<Move> begin_move(int expert);

  /// The same, for the most used of those that have no slot.
  std::optional<Move> begin_best_move();

  void finish(const Move& move);

  /// For a move that failed or was given up. Its slot, which may hold anything, is free again.
  void cancel(const Move& move);

 private:
  struct Expert {
    std::uint32_t uses = 0;
    int slot = -1;
    bool is_moving = false;
    bool is_held = false;
  };

  std::vector<Expert> experts_;
  std::vector<int> owners_;  ///< [slots]: an expert, or -1.
};

}  // namespace quire
