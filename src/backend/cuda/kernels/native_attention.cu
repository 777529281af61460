// Paged flash attention on tensor cores, over heads or latent rows. A warp has 16 queries, and holds their scores for a
// whole segment. So a segment's result is complete before it meets any other's, and is the same whichever block makes
// it. One token and many take the same instructions: a query's row of an `mma` depends on no other row, and a key that
// it does not see has a weight of zero.

#include "backend/cuda/kernels/native_chunks.cuh"

namespace quire::cuda {
namespace {

constexpr int kWarpQueries = 16;
constexpr int kFlashThreads = kChunkPages * kWarpLanes;

/// Of 8 slots or dimensions, which is what one `mma` gives.
constexpr int kScoreTiles = kShortSegment / 8;
constexpr int kValueTiles = kChunkDims / 8;

/// A block's shared memory: the chunk that is being read, and the one that is being filled. The queries follow.
struct FlashTile {
  Chunk chunks[2];

  /// An odd number of units, so that a matrix's rows lie in different banks.
  static constexpr int query_units(int dims) { return round_up(dims, kChunkDims) / 8 + 1; }
  static constexpr std::size_t bytes(int dims, int queries) {
    return sizeof(Chunk) * 2 + sizeof(uint4) * queries * query_units(dims);
  }
};

/// sums[0] and sums[1] += a * the two tiles that one `ldmatrix` gives.
template <bool kTransposed>
QUIRE_DEVICE void multiply_pair(float (*sums)[4], const std::uint32_t (&a)[4], const uint4* row) {
  std::uint32_t b[4];
  load_matrices<kTransposed>(b, row);
  mma_f16(sums[0], a, {b[0], b[1]}, sums[0]);
  mma_f16(sums[1], a, {b[2], b[3]}, sums[1]);
}

/// A block sums up to `kValueChunks` chunks of the values. Wider ones take several blocks, along the grid's x, which
/// each work out the same weights. A lane has two rows of each tile, which are its `half` 0 and 1.
template <typename Keys, bool kIsQuantized, int kValueChunks>
class FlashBlock {
 public:
  QUIRE_DEVICE FlashBlock(const AttendArguments& arguments, const BlockTask& task, int slice)
      : inputs_(arguments.inputs),
        task_(task),
        keys_(inputs_, task.piece, task.kv_head),
        value_dims_(arguments.records.dims),
        first_dim_(slice * kValueChunks * kChunkDims) {}

  QUIRE_DEVICE void run() {
    const Piece& piece = task_.piece;
#pragma unroll
    for (int half = 0; half < 2; ++half) softmax_[half] = task_.first_softmax(query(half));
    OpenSegment next = open(piece.first_segment);
    load_queries(next.segment.is_pinned);
    load<true>(next, 0);
    for (int number = piece.first_segment; number < piece.end_segment; ++number) {
      const OpenSegment current = next;
      prefetch_segment(current);
      MergeFactors factors[2] = {};
      std::uint32_t weights[kScoreTiles / 2][4] = {};
      score_and_weigh(current, factors, weights);

      const bool is_last = number + 1 == piece.end_segment;
      if (!is_last) next = open(number + 1);
      if (next.segment.is_pinned != current.segment.is_pinned) load_queries(false);
#pragma unroll
      for (int chunk = 0; chunk < kValueChunks; ++chunk) {
        const int next_dim = first_dim_ + (chunk + 1) * kChunkDims;
        if (next_dim - kChunkDims >= value_dims_) break;
        Chunk& values = take_chunk();
        if (chunk + 1 < kValueChunks && next_dim < value_dims_) {
          load<false>(current, next_dim);
        } else if (!is_last) {
          load<true>(next, 0);
        }
        if (has_queries()) add_values(values, current.segment.slots, weights, factors, totals_[chunk]);
      }
      if (task_.records_after(number)) write_records(number);
    }
  }

 private:
  QUIRE_DEVICE bool has_queries() const { return warp_index() * kWarpQueries < task_.queries; }
  QUIRE_DEVICE int query_number(int half) const { return warp_index() * kWarpQueries + 8 * half + lane_index() / 4; }

  /// Rows past the block's last query repeat it, and are never written.
  QUIRE_DEVICE BlockTask::Query query(int half) const {
    return task_.query(smaller(query_number(half), task_.queries - 1));
  }

  QUIRE_DEVICE uint4* query_row(int row) const {
    const int units = FlashTile::query_units(inputs_.queries.dims);
    return reinterpret_cast<uint4*>(shared_memory<FlashTile>() + 1) + (warp_index() * kWarpQueries + row) * units;
  }

  QUIRE_DEVICE OpenSegment open(int number) const {
    const Segment segment = keys_.segment(number);
    return {segment, keys_.locate(segment, thread_index())};
  }

  /// Only one chunk is on its way to shared memory at a time. This has the segment's others come as far as the cache.
  QUIRE_DEVICE void prefetch_segment(const OpenSegment& open) const {
    if (!open.place) return;
    if constexpr (Keys::kIsLatent) {
      prefetch_bytes(open.place, inputs_.row.row_bytes(), 0, 1);
    } else {
      prefetch_bytes(open.place, inputs_.tile.tile_bytes(), lane_index(), kWarpLanes);
    }
  }

  /// Each warp starts to copy its own.
  QUIRE_DEVICE void load_queries(bool is_pinned) const {
    if (!has_queries()) return;
    sync_warp();
    const int dims = inputs_.queries.dims;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const std::byte* from = task_.prepared(query(half), is_pinned);
      uint4* to = query_row(8 * half + lane_index() / 4);
      for (int dim = lane_index() % 4 * 8; dim < round_up(dims, kChunkDims); dim += 32) {
        copy_async(to + dim / 8, from + 2 * smaller(dim, dims - 8), dim < dims);
      }
    }
  }

  template <bool kIsKey>
  QUIRE_DEVICE void load(const OpenSegment& open, int first_dim) const {
    Chunk& chunk = shared_memory<FlashTile>()->chunks[filling_];
    load_chunk<Keys::kIsLatent, kIsQuantized, kIsKey>(chunk, inputs_, open, first_dim);
  }

  /// Gives the chunk that was last loaded. The barrier also shows that all warps are done with the other.
  QUIRE_DEVICE Chunk& take_chunk() {
    commit_copies();
    wait_copies<0>();
    sync_block();
    filling_ ^= 1;
    return shared_memory<FlashTile>()->chunks[filling_ ^ 1];
  }

  QUIRE_DEVICE void score_and_weigh(const OpenSegment& current, MergeFactors (&factors)[2],
                                    std::uint32_t (&weights)[kScoreTiles / 2][4]) {
    float scores[kScoreTiles][4] = {};
#pragma unroll 1
    for (int dim = 0; dim < inputs_.queries.dims; dim += kChunkDims) {
      Chunk& keys = take_chunk();
      if (dim + kChunkDims < inputs_.queries.dims) {
        load<true>(current, dim + kChunkDims);
      } else {
        load<false>(current, first_dim_);
      }
      if (has_queries()) add_scores(keys, current.segment.slots, dim, scores);
    }
    if (!has_queries()) return;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const Slots seen = keys_.seen_by(query(half).row, current.segment);
      factors[half] = softmax_[half].merge(weigh(scores, half, seen, weights));
    }
  }

  QUIRE_DEVICE void add_scores(Chunk& keys, Slots slots, int first_dim, float (&scores)[kScoreTiles][4]) const {
    const int lane = lane_index();
    std::uint32_t queries[kChunkDims / 16][4];
#pragma unroll
    for (int step = 0; step < kChunkDims / 16; ++step) {
      load_matrices(queries[step], query_row(lane % 16) + first_dim / 8 + 2 * step + lane / 16);
    }
#pragma unroll
    for (int page = 0; page < kChunkPages; ++page) {
      if (!slots.reach_page(page)) continue;
#pragma unroll
      for (int at = 0; at < 8; ++at) {
        const int step = at / 2;
        const int pair = at % 2;
        const uint4* row = Keys::kIsLatent
                               ? keys[page].by_slot(16 * pair + lane / 16 * 8 + lane % 8, 2 * step + lane / 8 % 2)
                               : keys[page].by_dim(16 * step + lane % 16, 2 * pair + lane / 16);
        multiply_pair<!Keys::kIsLatent>(&scores[4 * page + 2 * pair], queries[step], row);
      }
    }
  }

  /// Turns one row's scores into weights, laid out as the left operands of `mma`. Four lanes share a row.
  static QUIRE_DEVICE Softmax weigh(float (&scores)[kScoreTiles][4], int half, Slots seen,
                                    std::uint32_t (&weights)[kScoreTiles / 2][4]) {
    const auto score = [&](int at) -> float& { return scores[at / 2][2 * half + at % 2]; };
    if (seen.begin > 0 || seen.end < kShortSegment) {
      const Slots own{seen.begin - lane_index() % 4 * 2, seen.end - lane_index() % 4 * 2};
#pragma unroll
      for (int at = 0; at < 2 * kScoreTiles; ++at) {
        if (!own.contains(at / 2 * 8 + at % 2)) score(at) = -std::numeric_limits<float>::infinity();
      }
    }
    Softmax softmax;
#pragma unroll
    for (int at = 0; at < 2 * kScoreTiles; at += 2) {
      softmax.highest = max_number(softmax.highest, max_number(score(at), score(at + 1)));
    }
    softmax.highest = max_number(softmax.highest, shuffle_xor(softmax.highest, 1));
    softmax.highest = max_number(softmax.highest, shuffle_xor(softmax.highest, 2));

    constexpr float kLog2E = 0x1.715476p0F;
    const float shift = seen.begin < seen.end ? -softmax.highest * kLog2E : 0;
#pragma unroll
    for (int tile = 0; tile < kScoreTiles; ++tile) {
      const float first = fast_exp2(fma_rn(score(2 * tile), kLog2E, shift));
      const float second = fast_exp2(fma_rn(score(2 * tile + 1), kLog2E, shift));
      weights[tile / 2][tile % 2 * 2 + half] = to_f16_pair(first, second);
      softmax.sum += first + second;
    }
    softmax.sum += shuffle_xor(softmax.sum, 1);
    softmax.sum += shuffle_xor(softmax.sum, 2);
    return softmax;
  }

  static QUIRE_DEVICE void add_values(Chunk& values, Slots slots, const std::uint32_t (&weights)[kScoreTiles / 2][4],
                                      const MergeFactors (&factors)[2], float (&totals)[kValueTiles][4]) {
    const int lane = lane_index();
    float sums[kValueTiles][4] = {};
#pragma unroll
    for (int page = 0; page < kChunkPages; ++page) {
      if (!slots.reach_page(page)) continue;
#pragma unroll
      for (int at = 0; at < 8; ++at) {
        const int step = at / 4;
        const int pair = at % 4;
        multiply_pair<true>(&sums[2 * pair], weights[2 * page + step],
                            values[page].by_slot(16 * step + lane % 16, 2 * pair + lane / 16));
      }
    }
#pragma unroll
    for (int at = 0; at < 4 * kValueTiles; ++at) {
      totals[at / 4][at % 4] = factors[at % 4 / 2].merge(totals[at / 4][at % 4], sums[at / 4][at % 4]);
    }
  }

  QUIRE_DEVICE void write_records(int number) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const bool is_real = query_number(half) < task_.queries;
      float* record = task_.record(query(half), number);
      if (is_real && first_dim_ == 0 && lane_index() % 4 == 0) store(record + value_dims_, softmax_[half]);
      softmax_[half] = {};
#pragma unroll
      for (int tile = 0; tile < kValueChunks * kValueTiles; ++tile) {
        float* own = &totals_[tile / kValueTiles][tile % kValueTiles][2 * half];
        const int dim = first_dim_ + 8 * tile + lane_index() % 4 * 2;
        if (is_real && dim < value_dims_) store(record + dim, float2{own[0], own[1]});
        own[0] = own[1] = 0;
      }
    }
  }

  const AttentionInputs& inputs_;
  const BlockTask& task_;
  Keys keys_;
  int value_dims_;
  int first_dim_;
  int filling_ = 0;
  Softmax softmax_[2];
  float totals_[kValueChunks][kValueTiles][4] = {};
};

template <typename Keys, bool kIsQuantized, int kValueChunks>
__global__ __launch_bounds__(kFlashThreads, 2) void mma_attention_kernel(const __grid_constant__ AttendArguments a) {
  const int slices = divide_up(a.records.dims, kValueChunks * kChunkDims);
  const BlockTask task(a, block_index().x / slices);
  if (task.queries > 0) FlashBlock<Keys, kIsQuantized, kValueChunks>(a, task, block_index().x % slices).run();
}

template <typename Keys, int kValueChunks>
void launch_flash(Stream stream, const AttendArguments& arguments) {
  const AttentionInputs& inputs = arguments.inputs;
  const auto kernel = inputs.bits() == 16 ? mma_attention_kernel<Keys, false, kValueChunks>
                                          : mma_attention_kernel<Keys, true, kValueChunks>;
  const int slices = divide_up(arguments.records.dims, kValueChunks * kChunkDims);
  launch(kernel,
         {{arguments.pieces.count * inputs.kv_heads * inputs.passes() * slices},
          kFlashThreads,
          FlashTile::bytes(inputs.queries.dims, inputs.block_queries)},
         stream, arguments);
}

}  // namespace

int native_block_queries(int dims) {
  const int most = kChunkPages * kWarpQueries;
  return FlashTile::bytes(dims, most) <= kMostSharedBytes ? most : most / 2;
}

void attend_natively(Stream stream, const AttendArguments& arguments) {
  // The totals of more than two chunks would not stay in registers.
  if (arguments.inputs.is_latent()) return launch_flash<LatentKeys, 2>(stream, arguments);
  if (arguments.records.dims <= kChunkDims) return launch_flash<HeadKeys<kShortSegment>, 1>(stream, arguments);
  launch_flash<HeadKeys<kShortSegment>, 2>(stream, arguments);
}

}  // namespace quire::cuda
