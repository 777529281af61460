#pragma once

// What the attention kernels share: the keys that a block's queries see, and the merging of segments.

#include <limits>

#include "backend/cuda/kernels/attention.h"
#include "backend/cuda/kernels/math.cuh"
#include "backend/cuda/kernels/step.cuh"

namespace quire::cuda {

/// By value, since device code cannot refer to the host's constants.
constexpr int smaller(int one, int other) {
  return one < other ? one : other;
}

constexpr int larger(int one, int other) {
  return one > other ? one : other;
}

/// The sums of a number from each lane.
template <typename Integer>
struct WarpSums {
  Integer before;  ///< Of the lower lanes.
  Integer total;

  QUIRE_DEVICE explicit WarpSums(Integer own) {
    Integer sum = own;
#pragma unroll
    for (int apart = 1; apart < kWarpLanes; apart *= 2) {
      const Integer lower = shuffle_up(sum, apart);
      if (lane_index() >= apart) sum += lower;
    }
    before = sum - own;
    total = shuffle(sum, kWarpLanes - 1);
  }
};

/// What a merge multiplies the sums so far by, and those of the later segment.
struct MergeFactors {
  float earlier;
  float later;

  QUIRE_DEVICE float merge(float total, float partial) const { return fma_rn(partial, later, total * earlier); }
  QUIRE_DEVICE float merge_sum(float total, float partial) const { return total * earlier + partial * later; }
};

/// One query's softmax over some keys. Merging a segment into the default one changes no bit of the segment's.
struct alignas(8) Softmax {
  float highest = std::numeric_limits<float>::lowest();
  float sum = 0;

  /// As the CPU's `merge_partial`. A segment of which the query sees nothing leaves even the sign of a zero alone.
  QUIRE_DEVICE MergeFactors merge(Softmax later) {
    if (later.sum == 0) return {1, -0.0F};
    const float both = max_number(highest, later.highest);
    const MergeFactors factors{exp_of(highest - both), exp_of(later.highest - both)};
    *this = {both, factors.merge_sum(sum, later.sum)};
    return factors;
  }
};

/// Some keys, counted from a segment's start.
struct Slots {
  int begin = 0;
  int end = 0;

  constexpr bool contains(int slot) const { return begin <= slot && slot < end; }
  constexpr bool reach_page(int page) const { return begin < (page + 1) * kPageTokens && end > page * kPageTokens; }
};

struct Segment {
  bool is_pinned = false;
  int start = 0;
  Slots slots;  ///< Those that any row of the task sees. All of them have been written.
};

/// The keys that a row, whose token has this index, sees at their true distance. Neither end ever moves back from one
/// row of a sequence to the next.
QUIRE_DEVICE TokenRange recent_keys(const Segmentation& rule, int row, TokenIndex index) {
  if (rule.windows) return {TokenIndex(rule.windows[row].first), TokenIndex(rule.windows[row].second)};
  if (rule.tile_patches != 0) return {TokenIndex(0), TokenIndex(rule.tile_patches)};
  const TokenRange causal = rule.span_of(row).recent(index);
  return {causal.begin, rule.is_bidirectional ? TokenIndex(rule.horizons[row]) : causal.end};
}

/// The segments of some consecutive tokens: any pinned ones, then the recent ones. Those of heads start at multiples of
/// their size. Latent rows are counted from the first of their kind.
class Segments {
 public:
  QUIRE_DEVICE Segments(const Segmentation& rule, int first_row, int first_index, int rows) {
    const TokenIndex first(first_index);
    const TokenIndex last = first + (rows - 1);
    const TokenRange pinned =
        rule.span_of(first_row).pinned(TokenIndex(smaller(larger(first_index, rule.span.bound.size), last.value())));
    const TokenRange recent{recent_keys(rule, first_row, first).begin,
                            recent_keys(rule, first_row + rows - 1, last).end};
    if (rule.latent_rows != 0) {
      pinned_ = {0, smaller(pinned.size(), rule.latent_rows)};
      recent_ = {0, smaller(recent.size(), rule.latent_rows)};
    } else {
      if (!pinned.empty()) pinned_ = {pinned.begin.value(), pinned.end.value()};
      recent_ = {recent.begin.value(), recent.end.value()};
    }
  }

  QUIRE_DEVICE int count(int size) const { return count(pinned_, size) + count(recent_, size); }

  QUIRE_DEVICE Segment at(int number, int size) const {
    const bool is_pinned = number < count(pinned_, size);
    const Slots keys = is_pinned ? pinned_ : recent_;
    const int start = (keys.begin / size + (is_pinned ? number : number - count(pinned_, size))) * size;
    return {is_pinned, start, {larger(keys.begin - start, 0), smaller(keys.end - start, size)}};
  }

 private:
  static QUIRE_DEVICE int count(Slots keys, int size) { return divide_up(keys.end, size) - keys.begin / size; }

  Slots pinned_;
  Slots recent_;
};

/// What a block works on: a piece, for some of the queries that share one KV head.
class BlockTask {
 public:
  struct Query {
    int row = 0;  ///< Among the piece's.
    int head = 0;
  };

  /// `number` counts passes, then KV heads, then pieces.
  QUIRE_DEVICE BlockTask(const AttendArguments& arguments, int number) : arguments_(arguments) {
    const AttentionInputs& inputs = arguments.inputs;
    const int passes = inputs.passes();
    piece = arguments.pieces[number / (passes * inputs.kv_heads)];
    kv_head = number / passes % inputs.kv_heads;
    first_query_ = number % passes * inputs.block_queries;
    queries = smaller(piece.rows * inputs.sharing() - first_query_, inputs.block_queries);
  }

  QUIRE_DEVICE Query query(int number) const {
    const int sharing = arguments_.inputs.sharing();
    return {(first_query_ + number) / sharing, kv_head * sharing + (first_query_ + number) % sharing};
  }

  QUIRE_DEVICE const std::byte* prepared(Query query, bool is_pinned) const {
    return arguments_.inputs.queries.at(is_pinned, piece.first_row + query.row, query.head);
  }

  /// A sink comes before all keys.
  QUIRE_DEVICE Softmax first_softmax(Query query) const {
    return arguments_.sinks && piece.first_segment == 0 ? Softmax{arguments_.sinks[query.head], 1} : Softmax{};
  }

  /// Whether the sums go to a record after this segment, and start again.
  QUIRE_DEVICE bool records_after(int segment) const {
    return piece.first_segment != 0 || segment + 1 == piece.end_segment;
  }

  QUIRE_DEVICE float* record(Query query, int segment) const {
    const int own = piece.first_segment == 0 ? 0 : segment - piece.first_segment;
    return arguments_.records.at(piece.first_record + query.row * piece.row_records + own, query.head);
  }

  Piece piece;
  int kv_head;
  int queries;  ///< None, or less, if the block has no work.

 private:
  const AttendArguments& arguments_;
  int first_query_;
};

/// Where a task's keys lie, in a layer of heads.
template <int kSegmentKeys>
class HeadKeys {
 public:
  static constexpr int kKeys = kSegmentKeys;
  static constexpr bool kIsLatent = false;

  QUIRE_DEVICE HeadKeys(const AttentionInputs& inputs, const Piece& piece, int kv_head)
      : inputs_(inputs),
        segments_(inputs.segmentation, piece.first_row, piece.first_index, piece.rows),
        slot_(piece.slot),
        first_row_(piece.first_row),
        first_index_(piece.first_index),
        kv_head_(kv_head) {}

  QUIRE_DEVICE Segment segment(int number) const { return segments_.at(number, kKeys); }

  QUIRE_DEVICE Slots seen_by(int row, const Segment& segment) const {
    const Segmentation& rule = inputs_.segmentation;
    const TokenIndex index(first_index_ + row);
    const TokenRange keys =
        segment.is_pinned ? rule.span_of(first_row_).pinned(index) : recent_keys(rule, first_row_ + row, index);
    return {larger(keys.begin.value() - segment.start, 0), smaller(keys.end.value() - segment.start, kKeys)};
  }

  /// The tile that has a slot, or null if the task sees none of that tile.
  QUIRE_DEVICE const std::byte* locate(const Segment& segment, int slot) const {
    if (!segment.slots.reach_page(slot / kPageTokens)) return nullptr;
    return layer_page(inputs_.pages, slot_, (segment.start + slot) / kPageTokens) +
           kv_head_ * inputs_.tile.tile_bytes();
  }

 private:
  const AttentionInputs& inputs_;
  Segments segments_;
  int slot_;
  int first_row_;
  int first_index_;
  int kv_head_;
};

/// The same in a latent layer, where a task is one row. It reads the rows that it sees, or the chosen among them.
class LatentKeys {
 public:
  static constexpr int kKeys = kShortSegment;
  static constexpr bool kIsLatent = true;

  QUIRE_DEVICE LatentKeys(const AttentionInputs& inputs, const Piece& piece, int /*kv_head*/ = 0)
      : inputs_(inputs),
        segments_(inputs.segmentation, piece.first_row, piece.first_index, 1),
        slot_(piece.slot),
        pinned_(inputs.segmentation.span_of(piece.first_row).pinned(TokenIndex(piece.first_index))),
        recent_(inputs.segmentation.span_of(piece.first_row).recent(TokenIndex(piece.first_index))),
        count_(pinned_.size() + recent_.size()),
        pinned_count_(pinned_.size()) {
    if (count_ <= inputs.segmentation.latent_rows) return;
    chosen_ = inputs.chosen[piece.first_row];
    count_ = inputs.segmentation.latent_rows;
    int end = smaller(pinned_count_, count_);
    for (pinned_count_ = 0; pinned_count_ < end;) {
      const int middle = (pinned_count_ + end) / 2;
      if (place(middle) < pinned_.size()) {
        pinned_count_ = middle + 1;
      } else {
        end = middle;
      }
    }
  }

  QUIRE_DEVICE int count() const { return count_; }
  QUIRE_DEVICE int segments() const { return segments_.count(kKeys); }

  /// The plan cannot know how many of the chosen rows are pinned, so the last segments of either kind may be empty.
  /// `start` counts all the rows that are read.
  QUIRE_DEVICE Segment segment(int number) const {
    const Segment planned = segments_.at(number, kKeys);
    const int start = planned.start + (planned.is_pinned ? 0 : pinned_count_);
    return {planned.is_pinned, start, {0, smaller((planned.is_pinned ? pinned_count_ : count_) - start, kKeys)}};
  }

  QUIRE_DEVICE Slots seen_by(int /*row*/, const Segment& segment) const { return segment.slots; }

  /// A slot's row, or null if it has none.
  QUIRE_DEVICE const std::byte* locate(const Segment& segment, int slot) const {
    if (slot >= segment.slots.end) return nullptr;
    const int at = place(segment.start + slot);
    const int index = (segment.is_pinned ? pinned_.begin + at : recent_.begin + (at - pinned_.size())).value();
    return layer_page(inputs_.pages, slot_, index / kPageTokens) + index % kPageTokens * inputs_.row.row_bytes();
  }

 private:
  QUIRE_DEVICE int place(int number) const { return chosen_ ? load_read_only<int>(chosen_ + number) : number; }

  const AttentionInputs& inputs_;
  Segments segments_;
  int slot_;
  TokenRange pinned_;
  TokenRange recent_;
  int count_;
  int pinned_count_;
  const float* chosen_ = nullptr;
};

}  // namespace quire::cuda
