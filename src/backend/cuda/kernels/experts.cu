// What lies around the experts' products: routing with the CPU's bits and ties, grouping, the order of columns, the
// CPU's rows, and the weighted sum.

#include <climits>

#include "backend/cuda/kernels/experts.h"
#include "backend/cuda/kernels/math.cuh"
#include "backend/cuda/kernels/vector.cuh"
#include "base/index.h"

namespace quire::cuda {
namespace {

constexpr int kExpertThreads = 256;

/// Below every sort key.
constexpr int kTaken = INT_MIN;

/// One warp routes one row. Lane `l` alone writes elements `l`, `l + 32` and so on of each array.
class RowRouter {
 public:
  static std::size_t shared_bytes(const Router& router) {
    return sizeof(float) * (2 * router.scores.width + router.groups + 2 * router.visits.chosen);
  }

  QUIRE_DEVICE explicit RowRouter(const Router& router)
      : router_(router),
        count_(router.scores.width),
        chosen_(router.visits.chosen),
        scores_(shared_memory<float>()),
        weights_(scores_ + count_),
        merits_(reinterpret_cast<int*>(weights_ + chosen_)),
        group_merits_(merits_ + count_),
        best_(group_merits_ + router.groups) {}

  QUIRE_DEVICE void route(int row) const {
    for (int expert = lane_index(); expert < count_; expert += kWarpLanes) {
      const float score = router_.scores[row][expert];
      scores_[expert] = router_.sigmoid ? times_sigmoid(1, score) : score;
      merits_[expert] = sort_key(merit(expert));
    }
    sync_warp();
    if (router_.chosen_groups < router_.groups) drop_worse_groups();
    choose();
    weigh();
    const Visits& visits = router_.visits;
    for (int rank = lane_index(); rank < chosen_; rank += kWarpLanes) {
      const int visit = row * chosen_ + rank;
      const int expert = best_[rank];
      visits.experts[visit] = expert;
      visits.weights[visit] = weights_[rank] * (router_.scales == nullptr ? 1 : router_.scales[expert]);
      visits.order[visit] = visit;
      visits.jobs[visit] = {expert, visit, 1};
    }
  }

 private:
  QUIRE_DEVICE float merit(int expert) const {
    return router_.bias == nullptr ? scores_[expert] : scores_[expert] + router_.bias[expert];
  }

  QUIRE_DEVICE void drop_worse_groups() const {
    const float never = float_of(0xFF800000);
    const int size = count_ / router_.groups;
    for (int group = lane_index(); group < router_.groups; group += kWarpLanes) {
      float best = never;
      float second = never;
      for (int expert = group * size; expert < (group + 1) * size; ++expert) {
        const float own = merit(expert);
        const float lower = own < best ? own : best;
        if (second < lower) second = lower;
        if (best < own) best = own;
      }
      group_merits_[group] = sort_key(best + second);
    }
    sync_warp();
    for (int expert = lane_index(); expert < size * router_.groups; expert += kWarpLanes) {
      const int group = expert / size;
      int better = 0;
      for (int other = 0; other < router_.groups; ++other) {
        const bool tied = group_merits_[other] == group_merits_[group];
        better += (tied ? other < group : group_merits_[other] > group_merits_[group]) ? 1 : 0;
      }
      if (better >= router_.chosen_groups) merits_[expert] = sort_key(never);
    }
  }

  QUIRE_DEVICE void choose() const {
    for (int rank = 0; rank < chosen_; ++rank) {
      int own_merit = kTaken;
      int own = 0;
      for (int expert = lane_index(); expert < count_; expert += kWarpLanes) {
        if (merits_[expert] > own_merit) own_merit = merits_[expert], own = expert;
      }
      const int highest = greatest_of_lanes(own_merit);
      const int first = -greatest_of_lanes(own_merit == highest ? -own : -count_);
      if (first % kWarpLanes == lane_index()) merits_[first] = kTaken;
      if (rank % kWarpLanes == lane_index()) best_[rank] = first;
    }
  }

  QUIRE_DEVICE void weigh() const {
    if (!router_.sigmoid && !router_.normalized) softmax(scores_, count_);
    for (int rank = lane_index(); rank < chosen_; rank += kWarpLanes) weights_[rank] = scores_[best_[rank]];
    if (!router_.normalized) return;
    router_.sigmoid ? divide_by_total(weights_, chosen_, 1e-20F) : softmax(weights_, chosen_);
  }

  static QUIRE_DEVICE void softmax(float* values, int count) {
    float highest = float_of(0xFF800000);
    for (int at = lane_index(); at < count; at += kWarpLanes) highest = max_number(highest, values[at]);
#pragma unroll
    for (int distance = 1; distance < kWarpLanes; distance *= 2)
      highest = max_number(highest, shuffle_xor(highest, distance));
    for (int at = lane_index(); at < count; at += kWarpLanes) values[at] = exp_of(values[at] - highest);
    divide_by_total(values, count, 0);
  }

  /// The total is summed in order, so every lane sums it all.
  static QUIRE_DEVICE void divide_by_total(float* values, int count, float total) {
    sync_warp();
    for (int at = 0; at < count; ++at) total += values[at];
    sync_warp();
    for (int at = lane_index(); at < count; at += kWarpLanes) values[at] /= total;
    sync_warp();
  }

  const Router& router_;
  int count_;
  int chosen_;
  float* scores_;      ///< [experts]
  float* weights_;     ///< [chosen]
  int* merits_;        ///< [experts], as sort keys.
  int* group_merits_;  ///< [groups], likewise.
  int* best_;          ///< [chosen]
};

__global__ void __launch_bounds__(kWarpLanes) route_kernel(const __grid_constant__ Router router) {
  RowRouter(router).route(block_index().x);
}

/// A counting sort in one block. No bit of a result depends on a visit's place, so places go to whoever asks first.
__global__ void __launch_bounds__(kExpertThreads) group_visits_kernel(const Grouping grouping) {
  const Visits& visits = grouping.visits;
  int* counts = shared_memory<int>();
  int* places_taken = counts + grouping.experts;
  int* jobs_taken = places_taken + 1;
  for (int at = thread_index(); at < grouping.experts + 2; at += kExpertThreads) counts[at] = 0;
  sync_block();
  for (int visit = thread_index(); visit < grouping.visit_count; visit += kExpertThreads) {
    atomic_add(&counts[visits.experts[visit]], 1);
  }
  sync_block();
  // Each count becomes the expert's next place.
  for (int expert = thread_index(); expert < grouping.experts; expert += kExpertThreads) {
    const int count = counts[expert];
    const int first = counts[expert] = atomic_add(places_taken, count);
    ExpertJob* job = visits.jobs + atomic_add(jobs_taken, divide_up(count, grouping.job_visits));
    for (int done = 0; done < count; done += grouping.job_visits) {
      *job++ = {expert, first + done, lesser(count - done, grouping.job_visits)};
    }
  }
  sync_block();
  for (int job = *jobs_taken + thread_index(); job < grouping.job_count; job += kExpertThreads) visits.jobs[job] = {};
  for (int visit = thread_index(); visit < grouping.visit_count; visit += kExpertThreads) {
    visits.order[atomic_add(&counts[visits.experts[visit]], 1)] = visit;
  }
}

__global__ void __launch_bounds__(kExpertThreads) reorder_columns_kernel(const Reordering reordering) {
  const auto& [visits, orders, in, out] = reordering;
  const int visit = block_index().x;
  const int column = block_index().y * kExpertThreads + thread_index();
  if (column >= out.width) return;
  const int row = in.count == out.count ? visit : visit / visits.chosen;
  out[visit][column] = in[row][round_to_int(orders[visits.experts[visit]][column])];
}

__global__ void __launch_bounds__(kExpertThreads) scatter_results_kernel(const Scattering scattering) {
  const auto& [visits, rows, results] = scattering;
  const int row = block_index().x;
  const int column = block_index().y * kExpertThreads + thread_index();
  if (column < rows.width) results[visits[row]][column] = rows[row][column];
}

__global__ void __launch_bounds__(kWarpLanes) set_place_kernel(const PlaceEdit edit) {
  if (thread_index() == 0) *edit.entry = edit.place;
}

__global__ void __launch_bounds__(kExpertThreads) sum_experts_kernel(const ExpertSum sum) {
  const int row = block_index().x;
  const int column = block_index().y * kExpertThreads + thread_index();
  if (column >= sum.out.width) return;
  float total = sum.accumulate ? sum.out[row][column] : 0;
#pragma unroll 4
  for (int visit = row * sum.visits.chosen; visit < (row + 1) * sum.visits.chosen; ++visit) {
    total += sum.results[visit][column] * sum.visits.weights[visit];
  }
  sum.out[row][column] = total;
}

}  // namespace

void launch_route(Stream stream, const Router& router) {
  launch(route_kernel, {{router.scores.count}, kWarpLanes, RowRouter::shared_bytes(router)}, stream, router);
}

void launch_group_visits(Stream stream, const Grouping& grouping) {
  launch(group_visits_kernel, {{}, kExpertThreads, sizeof(int) * (grouping.experts + 2)}, stream, grouping);
}

void launch_reorder_columns(Stream stream, const Reordering& reordering) {
  const Grid grid{reordering.out.count, divide_up(reordering.out.width, kExpertThreads)};
  launch(reorder_columns_kernel, {grid, kExpertThreads}, stream, reordering);
}

void launch_scatter_results(Stream stream, const Scattering& scattering) {
  const Grid grid{scattering.rows.count, divide_up(scattering.rows.width, kExpertThreads)};
  launch(scatter_results_kernel, {grid, kExpertThreads}, stream, scattering);
}

void launch_set_place(Stream stream, const PlaceEdit& edit) {
  launch(set_place_kernel, {{}, kWarpLanes}, stream, edit);
}

void launch_sum_experts(Stream stream, const ExpertSum& sum) {
  launch(sum_experts_kernel, {{sum.out.count, divide_up(sum.out.width, kExpertThreads)}, kExpertThreads}, stream, sum);
}

}  // namespace quire::cuda
