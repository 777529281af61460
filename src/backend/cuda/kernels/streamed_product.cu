// A product for a few tokens, which is bound by the reading of weights. A block has one strip. A total may not be
// split, but its parts may: in each round, eight warps make the parts of eight consecutive tiles, and one thread for
// each output then adds them in column order. So a matrix of 4,096 rows keeps 2,048 warps reading.

#include "backend/cuda/kernels/product_job.cuh"
#include "backend/cuda/kernels/tile_parts.cuh"

namespace quire::cuda {
namespace {

constexpr int kStreamedThreads = 256;

template <bool kFloats>
class StreamedProduct {
 public:
  using Job = ProductJob<kFloats, kStreamedTokens>;

  static std::size_t shared_bytes(const Product& product) {
    return sizeof(Job) + slots_at(product) + kSlots * kWarps * slot_bytes(product);
  }

  QUIRE_DEVICE StreamedProduct(const Product& product, const Job& job)
      : product_(product),
        job_(job),
        tiles_(job, job.strip(0, product.gated), warp_index()),
        operands_(product, job),
        gate_rounds_to_fetch_(product.gated ? divide_up(Job::tiles(product), kWarps) : 0) {
#pragma unroll 1
    for (int slot = 0; slot < kSlots; ++slot) refill_slot();
  }

  /// The gate's strip, if there is one, and the band's pass through the slots as one stream.
  template <Arithmetic kArithmetic>
  QUIRE_DEVICE void run() {
#pragma unroll 1
    for (int strip = product_.gated ? 0 : 1; strip < 2; ++strip) {
      if (strip == 1 && token() < kStreamedTokens) gate_total() = total_;
      total_ = 0;
#pragma unroll 1
      for (int left = Job::tiles(product_); left > 0; left -= kWarps) {
        TileParts<kArithmetic, 1> weights;
        weights.start(job_.strip(0, strip == 0));
        wait_copies<kSlots - 1>();
        sync_warp();
        if (warp_index() < left) weights.decode(job_.form(), slot());
        sync_block();  // The last round's parts have been added.
        if (warp_index() < left) put_parts(weights, slot() + product_.most_tile_bytes);
        sync_block();
        refill_slot();
        if (token() < job_.tokens) add_parts(left);
      }
    }
  }

  QUIRE_DEVICE void finish() const {
    if (token() >= job_.tokens) return;
    const auto total = [&](int /*token*/, bool of_gate) {
      return (of_gate ? gate_total() : total_) * job_.unscaling(row(), of_gate);
    };
    job_.template write_row<1>(product_, row(), token(), kStreamedTokens, total);
  }

 private:
  static constexpr int kWarps = kStreamedThreads / kWarpLanes;

  /// Each warp has so many tiles on their way. A slot holds one, and the tokens' OperandTiles for it.
  static constexpr int kSlots = 2;

  /// A round's parts are [tokens][rows, and then the activation scales][warps][parts], padded to avoid bank conflicts.
  static constexpr int kParts = kFloats ? 1 : kTileBlocks;
  static constexpr int kRowPitch = kWarps * kParts + 4;
  static constexpr int kTokenPitch = (kStripRows + 1) * kRowPitch;

  /// After the job, shared memory holds the gate's totals, the parts and the slots.
  static constexpr int kOutputs = kStreamedTokens * kStripRows;
  static constexpr int slots_at(const Product& product) {
    return sizeof(float) * (kOutputs + room_tokens(product) * kTokenPitch);
  }

  /// Whole pairs.
  static constexpr int room_tokens(const Product& product) {
    return product.tokens < kStreamedTokens ? (product.tokens + 1) & ~1 : kStreamedTokens;
  }

  static constexpr int slot_bytes(const Product& product) {
    return product.most_tile_bytes + room_tokens(product) * kOperandPitch;
  }

  /// The output that this thread adds up.
  static QUIRE_DEVICE int token() { return warp_index() * 2 + lane_index() / kStripRows; }
  static QUIRE_DEVICE int row() { return lane_index() % kStripRows; }

  static QUIRE_DEVICE float& gate_total() { return Job::template memory_after<float>()[thread_index()]; }
  QUIRE_DEVICE std::byte* slot() const {
    return Job::template memory_after<std::byte>() + slots_at(product_) +
           (turn_ * kWarps + warp_index()) * slot_bytes(product_);
  }

  static QUIRE_DEVICE float* parts() { return Job::template memory_after<float>() + kOutputs; }

  /// Starts to fill this round's slot again, and turns to the other.
  QUIRE_DEVICE void refill_slot() {
    if (const int tile = next_round_tile_ + warp_index(); tile < Job::tiles(product_)) {
      tiles_.copy_next(job_, slot());
      operands_.copy(slot() + product_.most_tile_bytes, product_.operand, tile);
    }
    commit_copies();
    turn_ ^= 1;
    next_round_tile_ += kWarps;
    if (--gate_rounds_to_fetch_ != 0) return;
    next_round_tile_ = 0;
    tiles_ = {job_, job_.strip(0, false), warp_index()};
  }

  template <Arithmetic kArithmetic>
  QUIRE_DEVICE void put_parts(const CodeParts<kArithmetic, 1>& weights, const std::byte* operands) const {
    const int block = lane_index() % 4;
    const int upper = lane_index() / 4;
    float* to = parts() + upper * kRowPitch + warp_index() * kParts + block;
#pragma unroll 1
    for (int left = job_.tokens; left > 0; left -= 2, operands += 2 * kOperandPitch, to += 2 * kTokenPitch) {
      float made[4];
      weights.make_for_pair(operands, operands + kOperandPitch, made);
#pragma unroll
      for (int at = 0; at < 4; ++at) to[at % 2 * kTokenPitch + at / 2 * 8 * kRowPitch] = made[at];
      // The lanes of rows 0 and 1 pass on the scales of the first token and of the second.
      if (upper >= 2) continue;
      to[upper * (kTokenPitch - kRowPitch) + kStripRows * kRowPitch] =
          reinterpret_cast<const OperandTile*>(operands + upper * kOperandPitch)->scales[block];
    }
  }

  QUIRE_DEVICE void put_parts(const HalfParts& weights, const std::byte* operands) const {
    const OctetInputs inputs([&](int token) { return operands + lesser(token, job_.tokens - 1) * kOperandPitch; });
    float made[4];
    weights.make(inputs, 0, made);
    if (lane_index() % 4 * 2 >= job_.tokens) return;
    float* to = parts() + lane_index() % 4 * 2 * kTokenPitch + lane_index() / 4 * kRowPitch + warp_index();
#pragma unroll
    for (int at = 0; at < 4; ++at) to[at % 2 * kTokenPitch + at / 2 * 8 * kRowPitch] = made[at];
    if (lane_index() >= 4) return;
#pragma unroll
    for (int at = 0; at < 2; ++at) to[at * kTokenPitch + kStripRows * kRowPitch] = inputs.scales[at][0];
  }

  /// Loads that no branch guards can all be under way while the chain of FMAs runs.
  QUIRE_DEVICE void add_parts(int tiles_left) {
    const float* of_token = parts() + token() * kTokenPitch;
    const auto add = [&](int warp) {
      const auto made = load<Vector<float, kParts>>(of_token + row() * kRowPitch + warp * kParts);
      const auto scales = load<Vector<float, kParts>>(of_token + kStripRows * kRowPitch + warp * kParts);
#pragma unroll
      for (int part = 0; part < kParts; ++part) total_ = fma_rn(made[part], scales[part], total_);
    };
    if (tiles_left >= kWarps) {
#pragma unroll
      for (int warp = 0; warp < kWarps; ++warp) add(warp);
    } else {
#pragma unroll 1
      for (int warp = 0; warp < tiles_left; ++warp) add(warp);
    }
  }

  const Product& product_;
  const Job& job_;
  TileCopier<Job, kWarps> tiles_;
  OperandCopier<kStreamedTokens, kWarpLanes> operands_;
  int turn_ = 0;
  int gate_rounds_to_fetch_;
  int next_round_tile_ = 0;
  float total_ = 0;
};

template <bool kFloats>
QUIRE_DEVICE void run_streamed(const Product& product) {
  const auto& job = StreamedProduct<kFloats>::Job::find(product, kStripRows);
  if (job.idle()) return;
  StreamedProduct<kFloats> block(product, job);
  if constexpr (kFloats) {
    block.template run<Arithmetic::floats>();
  } else {
    with_arithmetic(job.form().arithmetic, block);
  }
  block.finish();
}

__global__ void __launch_bounds__(kStreamedThreads, kStreamedBlocks)
    streamed_mma_kernel(const __grid_constant__ Product product) {
  run_streamed<false>(product);
}

__global__ void __launch_bounds__(kStreamedThreads, kStreamedBlocks)
    streamed_native_mma_kernel(const __grid_constant__ Product product) {
  run_streamed<true>(product);
}

template <bool kFloats>
void launch_streamed(Stream stream, const Product& product) {
  const LaunchShape shape{product_grid(product, kStreamedTokens, kStripRows), kStreamedThreads,
                          StreamedProduct<kFloats>::shared_bytes(product)};
  launch(kFloats ? streamed_native_mma_kernel : streamed_mma_kernel, shape, stream, product);
}

}  // namespace

void launch_streamed_product(Stream stream, const Product& product) {
  product.floats ? launch_streamed<true>(stream, product) : launch_streamed<false>(stream, product);
}

}  // namespace quire::cuda
