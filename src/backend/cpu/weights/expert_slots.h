#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include "backend/cpu/weights/arena.h"
#include "backend/expert_cache.h"
#include "backend/packing.h"
#include "backend/program.h"

namespace quire::cpu {

/// Where a matrix is, and where it belongs.
struct MatrixHomes {
  std::vector<PackedMatrix> matrices;  ///< Their `data` is null until they are in memory.
  std::vector<std::byte*> homes;       ///< [matrices]: where each goes when it is next read, or null.
};

/// The memory of the experts that can be read from files: slots of each size that they have, with a cache for each.
class ExpertSlots {
 public:
  /// Takes the matrices of `layers` that are not in memory. `where` must outlive it.
  ExpertSlots(MatrixHomes& where, std::span<const op::Experts* const> layers);

  /// Gives each size the same share of its experts, within `bytes`.
  void allocate(std::size_t bytes, WeightArena& arena);

  /// Of the slots that hold no expert.
  std::size_t free_bytes() const;

  /// Counts a step's use of an expert, which then stays until `settle`.
  void use(const op::Experts::Expert& expert, int tokens);

  /// Gives an absent expert's matrices homes, if it is worth a slot.
  void admit(const op::Experts::Expert& expert);

  /// Gives homes in free slots to experts of about so many bytes, evenly over the layers. Gives their matrices.
  std::vector<MatrixId> fill(std::size_t bytes);

  /// Ends the uses. Of the experts that were given homes, those whose matrices have all arrived keep them.
  void settle();

 private:
  struct Size {
    std::size_t bytes = 0;
    std::vector<std::vector<MatrixId>> experts;  ///< Their matrices.
    std::optional<ExpertCache> cache;
    std::byte* memory = nullptr;
  };

  struct Key {
    int size = -1;  ///< Or the expert is always in memory.
    int expert = 0;
  };

  void add(const op::Experts::Expert& expert);
  bool begin_move(Key key);
  void vacate(const std::vector<MatrixId>& matrices);

  MatrixHomes& where_;
  std::vector<Size> sizes_;
  std::vector<Key> keys_;  ///< [matrices], for each expert's `down`.
  std::vector<Key> filling_order_;
  std::size_t next_to_fill_ = 0;
  std::vector<std::pair<int, ExpertCache::Move>> moves_;  ///< With their sizes.
};

}  // namespace quire::cpu
