// The indexer, with the CPU's bits and ties: one kernel scores the keys of each row, and one picks the highest.

#include "backend/cuda/kernels/portable_scores.cuh"

namespace quire::cuda {
namespace {

QUIRE_DEVICE LatentKeys keys_of(const ChooseArguments& a, int row) {
  const RowInfo info = a.rows[row];
  return {a.inputs, {info.slot, row, info.index, 1}};
}

/// The grid's y is the row, and its x strides over the segments.
template <int kBits>
__global__ __launch_bounds__(kPortableThreads, 2) void index_scores_kernel(const __grid_constant__ ChooseArguments a) {
  const int row = a.first_row + block_index().y;
  const LatentKeys keys = keys_of(a, row);
  if (keys.count() <= a.out.width) return;
  auto& tile = *shared_memory<PortableTile<kShortSegment>>();
  const PreparedQueries& queries = a.inputs.queries;
  const int slot = thread_index();
  for (int number = block_index().x; number < keys.segments(); number += grid_size().x) {
    const Segment segment = keys.segment(number);
    if (slot < kShortSegment) tile.places[slot] = keys.locate(segment, slot);
    float sum = 0;
    for (int first = 0; first < queries.heads; first += a.inputs.block_queries) {
      const int count = smaller(a.inputs.block_queries, queries.heads - first);
      copy_queries(tile.queries(), count, queries.dims,
                   [&](int head) { return queries.at(segment.is_pinned, row, first + head); });
      wait_copies<0>();
      sync_block();
      score_segment<kBits>(tile, a.inputs, segment.slots, count);
      sync_block();
      for (int head = 0; slot < segment.slots.end && head < count; ++head) {
        sum += a.head_weights[row][first + head] * at_least(0, tile.weights[head][slot]);
      }
    }
    if (slot < segment.slots.end) a.scores[block_index().y][segment.start + slot] = sum;
  }
}

constexpr int kChoiceWarps = 16;
constexpr int kChoiceThreads = kChoiceWarps * kWarpLanes;
constexpr int kDigits = 256;

/// The lowest rank that is chosen, or its leading digits, and how many keys that have it are.
struct Threshold {
  std::uint32_t rank;
  int equals;
};

struct Choice {
  int counts[kDigits];
  Threshold threshold;
  int higher[kChoiceWarps];
  int equal[kChoiceWarps];
};

QUIRE_DEVICE std::uint32_t rank_of(const float* score) {
  return static_cast<std::uint32_t>(sort_key(load_read_only<float>(score))) ^ 0x80000000U;
}

/// A radix selection, from the top byte down. The counts are integers, so the order of the atomics does not matter.
QUIRE_DEVICE Threshold find_threshold(Choice& choice, const float* scores, int count, int chosen) {
  Threshold threshold{0, chosen};
  for (int shift = 24; shift >= 0; shift -= 8) {
    if (thread_index() < kDigits) choice.counts[thread_index()] = 0;
    sync_block();
#pragma unroll 8
    for (int place = thread_index(); place < count; place += kChoiceThreads) {
      const std::uint32_t leading = rank_of(scores + place) >> shift;
      if (leading / kDigits == threshold.rank) atomic_add(&choice.counts[leading % kDigits], 1);
    }
    sync_block();
    if (warp_index() == 0) {
      constexpr int kEach = kDigits / kWarpLanes;
      const int top = kDigits - 1 - lane_index() * kEach;
      int own = 0;
      for (int digit = top; digit > top - kEach; --digit) own += choice.counts[digit];
      int wanted = threshold.equals - WarpSums(own).before;
      for (int digit = top; digit > top - kEach && wanted > 0; wanted -= choice.counts[digit--]) {
        if (wanted <= choice.counts[digit]) choice.threshold = {threshold.rank * kDigits + digit, wanted};
      }
    }
    sync_block();
    threshold = choice.threshold;
  }
  return threshold;
}

/// A block for each row. Each warp counts what it will choose in a stretch of the keys, and then writes those places.
__global__ __launch_bounds__(kChoiceThreads, 2) void index_choice_kernel(const __grid_constant__ ChooseArguments a) {
  const int row = a.first_row + block_index().x;
  const int count = keys_of(a, row).count();
  if (count <= a.out.width) return;
  auto& choice = *shared_memory<Choice>();
  const float* scores = a.scores[block_index().x];
  const Threshold threshold = find_threshold(choice, scores, count, a.out.width);

  const int stretch = divide_up(count, kChoiceThreads) * kWarpLanes;
  const int begin = warp_index() * stretch;
  const int end = smaller(begin + stretch, count);
  int higher = 0;
  int equal = 0;
#pragma unroll 8
  for (int place = begin + lane_index(); place < end; place += kWarpLanes) {
    higher += rank_of(scores + place) > threshold.rank ? 1 : 0;
    equal += rank_of(scores + place) == threshold.rank ? 1 : 0;
  }
  higher = WarpSums(higher).total;
  equal = WarpSums(equal).total;
  if (lane_index() == 0) choice.higher[warp_index()] = higher, choice.equal[warp_index()] = equal;
  sync_block();

  higher = equal = 0;
  for (int warp = 0; warp < warp_index(); ++warp) higher += choice.higher[warp], equal += choice.equal[warp];
  const std::uint32_t lower_lanes = (1U << lane_index()) - 1;
#pragma unroll 4
  for (int first = begin; first < end; first += kWarpLanes) {
    const int place = first + lane_index();
    const std::uint32_t rank = rank_of(scores + smaller(place, end - 1));
    const std::uint32_t highers = ballot(place < end && rank > threshold.rank);
    const std::uint32_t equals = ballot(place < end && rank == threshold.rank);
    const int equal_before = equal + count_ones(equals & lower_lanes);
    if (place < end && (rank > threshold.rank || (rank == threshold.rank && equal_before < threshold.equals))) {
      store(a.out[row] + higher + count_ones(highers & lower_lanes) + smaller(equal_before, threshold.equals), place);
    }
    higher += count_ones(highers);
    equal += count_ones(equals);
  }
}

}  // namespace

void choose_rows(Stream stream, const ChooseArguments& arguments) {
  const AttentionInputs& inputs = arguments.inputs;
  const auto score = inputs.bits() == 16  ? index_scores_kernel<16>
                     : inputs.bits() == 8 ? index_scores_kernel<8>
                                          : index_scores_kernel<4>;
  const std::size_t bytes =
      sizeof(PortableTile<kShortSegment>) + sizeof(float) * inputs.block_queries * inputs.queries.dims;
  launch(score, {{arguments.row_blocks, arguments.scores.count}, kPortableThreads, bytes}, stream, arguments);
  launch(index_choice_kernel, {{arguments.scores.count}, kChoiceThreads, sizeof(Choice)}, stream, arguments);
}

}  // namespace quire::cuda
