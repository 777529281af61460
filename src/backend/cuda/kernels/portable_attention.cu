// Attention with the CPU's bits, over heads or latent rows. For each segment a block scores its keys, weighs them, and
// adds its values. An output is one chain of FMAs over the slots, in which one that the query does not see adds zero.

#include "backend/cuda/kernels/portable_scores.cuh"

namespace quire::cuda {
namespace {

/// Turns one query's scores into weights, for all the quads of `slots`. Half a warp works on each query.
template <typename Keys>
QUIRE_DEVICE Softmax weigh(float* scores, Slots slots, Slots seen) {
  const int first = slots.begin / kRunningSums * kRunningSums + lane_index() % kRunningSums;
  const int end = round_up(slots.end, 4);
  Softmax softmax;
  for (int slot = first; slot < end; slot += kRunningSums) {
    if (seen.contains(slot)) softmax.highest = max_number(softmax.highest, scores[slot]);
  }
#pragma unroll
  for (int apart = kRunningSums / 2; apart > 0; apart /= 2) {
    softmax.highest = max_number(softmax.highest, shuffle_xor(softmax.highest, apart));
  }
#pragma unroll 4
  for (int slot = first; slot < end; slot += kRunningSums) {
    scores[slot] = seen.contains(slot) ? exp_of(scores[slot] - softmax.highest) : 0;
    softmax.sum += scores[slot];
  }
  if constexpr (!Keys::kIsLatent) return {softmax.highest, total_of_sixteen(softmax.sum)};
  // The CPU adds the weights of latent rows one by one.
  sync_warp();
  softmax.sum = 0;
  for (int slot = 0; slot < end; slot += 4) {
    for (const float weight : load<Quad>(scores + slot).at) softmax.sum += weight;
  }
  return softmax;
}

/// Four dimensions of a value, and what the CPU multiplies its weight by.
struct ScaledValues {
  Elements<4> values{};
  float scale = 1;
};

template <typename Keys, int kBits>
QUIRE_DEVICE ScaledValues read_values(const AttentionInputs& inputs, const std::byte* place, int slot, int dim) {
  if constexpr (Keys::kIsLatent) {
    return {read_row<kBits, 4>(place, inputs.queries.dims, dim)};
  } else {
    const TileReader<kBits> reader(place, inputs.tile.head_dim);
    return {reader.template values<4>(slot, dim), kBits == 16 ? 1 : reader.value_scale(slot, dim)};
  }
}

template <typename Keys, int kBits>
class PortableBlock {
 public:
  using Tile = PortableTile<Keys::kKeys>;

  QUIRE_DEVICE PortableBlock(const AttendArguments& arguments, const BlockTask& task)
      : inputs_(arguments.inputs),
        task_(task),
        keys_(inputs_, task.piece, task.kv_head),
        tile_(*shared_memory<Tile>()),
        totals_(tile_.queries() + inputs_.block_queries * inputs_.queries.dims),
        value_dims_(arguments.records.dims) {}

  QUIRE_DEVICE void run() {
    const int own = thread_index() / kRunningSums;
    const bool has_query = own < task_.queries;
    const BlockTask::Query query = task_.query(has_query ? own : 0);
    Softmax softmax = task_.first_softmax(query);
    bool was_pinned = false;
    for (int number = task_.piece.first_segment; number < task_.piece.end_segment; ++number) {
      const Segment segment = keys_.segment(number);
      open(segment, number == task_.piece.first_segment || segment.is_pinned != was_pinned);
      was_pinned = segment.is_pinned;
      sync_block();
      score_segment<kBits>(tile_, inputs_, segment.slots, task_.queries);
      sync_block();

      if (2 * warp_index() < task_.queries) {
        const Slots seen = has_query ? keys_.seen_by(query.row, segment) : Slots{};
        const MergeFactors factors = softmax.merge(weigh<Keys>(tile_.weights[own], segment.slots, seen));
        const bool is_recorded = task_.records_after(number);
        if (has_query && lane_index() % kRunningSums == 0) {
          tile_.factors[own] = factors;
          tile_.merged[own] = is_recorded ? task_.record(query, number) : totals_ + own * value_dims_;
          if (is_recorded) store(tile_.merged[own] + value_dims_, softmax);
        }
        if (is_recorded) softmax = {};
      }
      sync_block();
      // Only a task's first piece carries totals from one segment to the next.
      const bool has_totals = task_.piece.first_segment == 0 && number != 0;
      if (task_.queries <= kFewQueries) {
        add_values<1>(segment.slots, has_totals);
      } else {
        add_values<4>(segment.slots, has_totals);
      }
      sync_block();
    }
  }

 private:
  /// The loops have few bytes in flight, so this asks for all of the segment's at once.
  QUIRE_DEVICE void open(const Segment& segment, bool needs_queries) {
    if (needs_queries) {
      copy_queries(tile_.queries(), task_.queries, inputs_.queries.dims,
                   [&](int query) { return task_.prepared(task_.query(query), segment.is_pinned); });
    }
    if (thread_index() < Keys::kKeys) {
      const std::byte* place = tile_.places[thread_index()] = keys_.locate(segment, thread_index());
      if (place && Keys::kIsLatent) prefetch_bytes(place, inputs_.row.row_bytes(), 0, 1);
      if (place && !Keys::kIsLatent) prefetch_bytes(place, inputs_.tile.tile_bytes(), lane_index(), kWarpLanes);
    }
    wait_copies<0>();
  }

  /// A thread takes 4 dimensions, and the same ones in every segment.
  template <int kQueries>
  QUIRE_DEVICE void add_values(Slots slots, bool has_totals) {
    const int quads = value_dims_ / 4;
    for (int item = thread_index(); item < quads * divide_up(task_.queries, kQueries); item += kPortableThreads) {
      const int dim = item % quads * 4;
      const int first = item / quads * kQueries;
      Quad sums[kQueries] = {};
#pragma unroll(kQueries == 1 ? 4 : 2)
      for (int quad = slots.begin / 4; 4 * quad < slots.end; ++quad) add_slots(4 * quad, slots, first, dim, sums);

#pragma unroll
      for (int query = 0; query < kQueries; ++query) {
        if (first + query < task_.queries) merge(first + query, dim, sums[query], has_totals);
      }
    }
  }

  /// Adds 4 slots. One that no query sees may hold NaN, so the nearest that is seen stands in for it, with no weight.
  template <int kQueries>
  QUIRE_DEVICE void add_slots(int first_slot, Slots slots, int first, int dim, Quad (&sums)[kQueries]) {
    Quad weights[kQueries];
#pragma unroll
    for (int query = 0; query < kQueries; ++query)
      weights[query] = load<Quad>(&tile_.weights[first + query][first_slot]);
#pragma unroll
    for (int step = 0; step < 4; ++step) {
      const unsigned slot = smaller(larger(first_slot + step, slots.begin), slots.end - 1);
      const std::byte* place = tile_.places[Keys::kIsLatent ? slot : first_slot];
      const auto [values, scale] = read_values<Keys, kBits>(inputs_, place, slot % kPageTokens, dim);
#pragma unroll
      for (int at = 0; at < 4 * kQueries; ++at) {
        float& sum = sums[at / 4].at[at % 4];
        sum = fma_rn(values[at % 4], weights[at / 4].at[step] * scale, sum);
      }
    }
  }

  QUIRE_DEVICE void merge(int query, int dim, const Quad& partial, bool has_totals) {
    Quad total = has_totals ? load<Quad>(totals_ + query * value_dims_ + dim) : Quad{};
#pragma unroll
    for (int at = 0; at < 4; ++at) total.at[at] = tile_.factors[query].merge(total.at[at], partial.at[at]);
    store(tile_.merged[query] + dim, total);
  }

  const AttentionInputs& inputs_;
  const BlockTask& task_;
  Keys keys_;
  Tile& tile_;
  float* totals_;  ///< [queries][value_dims_]
  int value_dims_;
};

template <typename Keys, int kBits>
__global__ __launch_bounds__(kPortableThreads,
                             2) void portable_attention_kernel(const __grid_constant__ AttendArguments a) {
  const BlockTask task(a, block_index().x);
  if (task.queries > 0) PortableBlock<Keys, kBits>(a, task).run();
}

template <typename Keys>
void launch_portable(Stream stream, const AttendArguments& arguments) {
  const AttentionInputs& inputs = arguments.inputs;
  const auto kernel = inputs.bits() == 16  ? portable_attention_kernel<Keys, 16>
                      : inputs.bits() == 8 ? portable_attention_kernel<Keys, 8>
                                           : portable_attention_kernel<Keys, 4>;
  const std::size_t floats = inputs.block_queries * (inputs.queries.dims + arguments.records.dims);
  launch(kernel,
         {{arguments.pieces.count * inputs.kv_heads * inputs.passes()},
          kPortableThreads,
          sizeof(PortableTile<Keys::kKeys>) + sizeof(float) * floats},
         stream, arguments);
}

}  // namespace

int portable_block_queries(int dims) {
  // More than this would not leave room in shared memory for the totals of the widest values.
  constexpr int kMostDims = 896;
  return dims <= kMostDims ? kMostPortableQueries : kMostPortableQueries / 2;
}

void attend_portably(Stream stream, const AttendArguments& arguments) {
  (arguments.inputs.is_latent() ? launch_portable<LatentKeys> : launch_portable<HeadKeys<kLongSegment>>)(stream,
                                                                                                         arguments);
}

}  // namespace quire::cuda
