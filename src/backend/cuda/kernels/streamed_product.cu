// A product for a few tokens, which is bound by the reading of weights. A block has one strip. A total may not be
// split, but its parts may: in each round, eight warps make the parts of eight consecutive tiles, and one thread for
// each output then adds them in column order. So a matrix of 4,096 rows keeps 2,048 warps reading.

#include <algorithm>

#include "backend/cuda/kernels/product_job.cuh"
#include "backend/cuda/kernels/tile_parts.cuh"

namespace quire::cuda {
namespace {

template <bool kFloats>
class StreamedProduct {
 public:
  static constexpr int kWarps = 8;
  static constexpr int kThreads = kWarps * kWarpLanes;
  static_assert(kThreads == kStreamedTokens * kStripRows);

  static std::size_t shared_bytes(const Product& product) {
    return sizeof(int) * kStreamedTokens + kSlots * kWarps * product.most_tile_bytes +
           sizeof(float) * std::min(product.tokens, kStreamedTokens) * kTokenPitch;
  }

  QUIRE_DEVICE StreamedProduct(const Product& product, const ProductJob<kFloats>& job)
      : product_(product),
        job_(job),
        operand_indices_(shared_memory<int>()),
        slots_(reinterpret_cast<std::byte*>(operand_indices_ + kStreamedTokens)),
        parts_(reinterpret_cast<float*>(slots_ + kSlots * kWarps * product.most_tile_bytes)),
        rounds_((job.tiles + kWarps - 1) / kWarps),
        gate_steps_(product.gated ? rounds_ : 0) {}

  /// A step is a round of the gate's strip, if there is one, and then of the band's.
  template <Arithmetic kArithmetic>
  QUIRE_DEVICE void run() {
    TileParts<kArithmetic> weights;
#pragma unroll 1
    for (int step = 0; step < gate_steps_ + rounds_; ++step) {
      if (step == 0 || step == gate_steps_) {
        weights.start(job_.strip(0, step < gate_steps_));
        gate_ = total_, total_ = 0;
      }
      const int tile = first_tile(step) + warp_index();
      wait_copies<kSlots - 1>();
      sync_warp();
      if (tile < job_.tiles) weights.decode(job_.form(), slot(step));
      sync_block();  // The slot has been read, and so have the last round's parts.
      fetch(step + kSlots);
#pragma unroll 1
      for (int first = 0; first < job_.tokens && tile < job_.tiles; first += kOctet) put_parts(weights, tile, first);
      sync_block();
      if (token() < job_.tokens) add_parts(job_.tiles - first_tile(step));
    }
  }

  QUIRE_DEVICE void start() {
    for (int step = 0; step < kSlots; ++step) fetch(step);
    if (thread_index() < kStreamedTokens) operand_indices_[thread_index()] = job_.operand_index(thread_index());
  }

  QUIRE_DEVICE void finish() const {
    if (token() >= job_.tokens || row() >= job_.rows) return;
    job_.write(token(), row(), job_.unscaled(total_, row(), false), job_.unscaled(gate_, row(), product_.gated));
  }

 private:
  /// Each warp has so many tiles on their way.
  static constexpr int kSlots = 2;

  /// A round's parts are [tokens][rows, and then the activation scales][warps][parts], padded to avoid bank conflicts.
  static constexpr int kParts = kFloats ? 1 : kTileBlocks;
  static constexpr int kRowPitch = kWarps * kParts + 4;
  static constexpr int kTokenPitch = (kStripRows + 1) * kRowPitch;

  /// The output that this thread adds up.
  static QUIRE_DEVICE int token() {
    return thread_index() / kStripRows;
  }
  static QUIRE_DEVICE int row() {
    return thread_index() % kStripRows;
  }

  QUIRE_DEVICE int first_tile(int step) const {
    return (step < gate_steps_ ? step : step - gate_steps_) * kWarps;
  }
  QUIRE_DEVICE std::byte* slot(int step) const {
    return slots_ + (step % kSlots * kWarps + warp_index()) * product_.most_tile_bytes;
  }

  QUIRE_DEVICE void fetch(int step) const {
    const int bytes = job_.form().bytes;
    if (const int tile = first_tile(step) + warp_index(); tile < job_.tiles) {
      copy_tile(slot(step), job_.strip(0, step < gate_steps_) + job_.kHeaderBytes + tile * bytes, bytes);
    }
    commit_copies();
  }

  template <typename Weights>
  QUIRE_DEVICE void put_parts(const Weights& weights, int tile, int first_token) const {
    OctetInputs inputs;
    inputs.read([&](int token) { return product_.operand[operand_indices_[first_token + token] + tile].values; });
    Vector<float, kParts> outputs[4];
    Vector<float, kParts> scales[2];
#pragma unroll
    for (int part = 0; part < kParts; ++part) {
      float parts[4];
      weights.make(inputs, part, parts);
#pragma unroll
      for (int at = 0; at < 4; ++at) outputs[at][part] = parts[at], scales[at % 2][part] = inputs.scales[at % 2][part];
    }
#pragma unroll
    for (int at = 0; at < 2; ++at) {
      const int token = first_token + lane_index() % 4 * 2 + at;
      if (token >= job_.tokens) continue;
      float* to = parts_ + token * kTokenPitch + lane_index() / 4 * kRowPitch + warp_index() * kParts;
      store(to, outputs[at]);
      store(to + 8 * kRowPitch, outputs[2 + at]);
      if (lane_index() < 4) store(to + kStripRows * kRowPitch, scales[at]);
    }
  }

  QUIRE_DEVICE void add_parts(int tiles_left) {
    const float* of_token = parts_ + token() * kTokenPitch;
#pragma unroll
    for (int warp = 0; warp < kWarps; ++warp) {
      if (warp >= tiles_left) continue;
      const auto parts = load<Vector<float, kParts>>(of_token + row() * kRowPitch + warp * kParts);
      const auto scales = load<Vector<float, kParts>>(of_token + kStripRows * kRowPitch + warp * kParts);
#pragma unroll
      for (int part = 0; part < kParts; ++part) total_ = fma_rn(parts[part], scales[part], total_);
    }
  }

  const Product& product_;
  const ProductJob<kFloats>& job_;
  int* operand_indices_;
  std::byte* slots_;
  float* parts_;
  int rounds_;
  int gate_steps_;
  float total_ = 0;
  float gate_ = 0;
};

template <bool kFloats>
__global__ void __launch_bounds__(256, 2) streamed_mma_kernel(const __grid_constant__ Product product) {
  const ProductJob<kFloats> job(product, kStreamedTokens, kStripRows);
  if (job.idle()) return;
  StreamedProduct<kFloats> block(product, job);
  block.start();
  if constexpr (kFloats) {
    block.template run<Arithmetic::floats>();
  } else {
    with_arithmetic(job.form().arithmetic, block);
  }
  block.finish();
}

template <bool kFloats>
void launch_streamed(Stream stream, const Product& product) {
  using Block = StreamedProduct<kFloats>;
  launch(streamed_mma_kernel<kFloats>,
         {product_grid(product, kStreamedTokens, kStripRows), Block::kThreads, Block::shared_bytes(product)}, stream,
         product);
}

}  // namespace

void launch_streamed_product(Stream stream, const Product& product) {
  product.floats ? launch_streamed<true>(stream, product) : launch_streamed<false>(stream, product);
}

}  // namespace quire::cuda
