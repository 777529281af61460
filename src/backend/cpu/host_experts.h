#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "backend/cpu/expert_visits.h"
#include "backend/cpu/rows.h"
#include "backend/host_weight_limits.h"
#include "backend/packing.h"
#include "backend/program.h"
#include "base/thread_pool.h"
#include "spec/weight_usage.h"

namespace quire::cpu {

/// The CPU's side of a GPU backend's experts: it keeps them in the host's memory or reads them from their files, and
/// multiplies them. Its ids are its own. One thread uses it at a time, and the pool's threads work for that one.
class HostExperts {
 public:
  HostExperts(ThreadPool& threads, const HostWeightLimits& limits);
  ~HostExperts();

  MatrixId add_matrix(const MatrixSource& source);
  VectorId add_vector(const std::vector<float>& values);  ///< For the experts' orders of columns.

  /// After the weights. `layers` are all the operations that will be run, with this object's ids for their matrices
  /// and orders. Where there is no room for all, the last experts of each are loaded first.
  void prepare(std::span<const op::Experts> layers);

  using Visits = ExpertVisits;

  /// Writes each visit's output, not yet weighted, to its row of `results`, which has a row for each of `sources`.
  /// `visits` cover those rows in order, and `sources` gives each one's row of `in`. Throws Error(io) if a read fails.
  void run(const op::Experts& layer, std::span<const Visits> visits, std::span<const int> sources, const Rows& in,
           const Rows& results);

  /// Its `data` may be null, but its bias is there.
  const PackedMatrix& shape(MatrixId matrix) const;

  /// Writes the panels of each matrix, one matrix after another: `shape(matrix).bytes()` for each. Throws Error(io).
  void copy_panels(std::span<const MatrixId> matrices, std::byte* to);

  /// As a Backend's.
  bool load_more();
  WeightUsage usage() const;

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace quire::cpu
