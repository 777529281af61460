#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <utility>
#include <vector>

namespace quire {

/// Decides which experts a number of equal slots hold, in the host's memory or a GPU's. It sees only integers: its
/// owner moves the bytes. It keeps the most used, with older uses counting for less. One thread uses it at a time.
///
/// Recency would not do: steps visit the layers in a cycle, so the least recently used expert is among the next to be
/// needed. An expert's use, its release and its move each take logarithmic time.
class ExpertCache {
 public:
  ExpertCache(int experts, int slots);

  int experts() const { return static_cast<int>(experts_.size()); }
  int slots() const { return slots_; }
  int free_slots() const { return static_cast<int>(free_slots_.size()); }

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
  /// used, if there is one. One step's uses never make that much difference. The slot is the mover's until `finish`
  /// or `cancel`. Free slots are first given out in order.
  std::optional<Move> begin_move(int expert);

  /// The same, for the most used of those that have no slot.
  std::optional<Move> begin_best_move();

  void finish(const Move& move);

  /// For a move that failed or was given up. Its slot, which may hold anything, is free again.
  void cancel(const Move& move);

 private:
  /// Finds the expert with the least key, of those that have one.
  class Tournament {
   public:
    explicit Tournament(int experts) : nodes_(2 * static_cast<std::size_t>(experts), kNobody) {}

    void set(int expert, std::optional<std::int64_t> key);
    std::optional<int> winner() const;

   private:
    using Entry = std::pair<std::int64_t, int>;  ///< A key and its expert.
    static constexpr Entry kNobody{std::numeric_limits<std::int64_t>::max(), -1};

    std::vector<Entry> nodes_;  ///< Node i has the lesser of 2i and 2i + 1. The second half are the leaves.
  };

  struct Expert {
    std::int64_t score = 0;   ///< Its uses, each worth less as it ages.
    std::optional<int> slot;  ///< From the start of its move.
    bool is_moving = false;
    bool is_held = false;
  };

  /// After any change to an expert.
  void rank(int expert);

  int slots_;
  std::vector<Expert> experts_;
  std::vector<int> free_slots_;
  std::vector<int> held_;
  Tournament victims_;     ///< Those that may be evicted, least used first.
  Tournament candidates_;  ///< Those that have no slot, most used first.
  int next_to_age_ = 0;
};

}  // namespace quire
