#pragma once

// What the kernels of products share. Their grids are (runs of tokens, runs of rows, bands), so blocks that run at once
// read the same weights, and all but the first find them in L2.

#include "backend/cuda/kernels/math.cuh"
#include "backend/cuda/kernels/products.h"
#include "backend/cuda/kernels/vector.cuh"
#include "base/index.h"

namespace quire::cuda {

/// A block makes so many outputs for so many tokens.
inline Grid product_grid(const Product& product, int tokens, int rows) {
  return {product.jobs.count * divide_up(product.tokens, tokens), divide_up(product.most_rows, rows),
          product.jobs.list != nullptr ? 1 : product.bands};
}

/// One block's share of a product. It lies at the start of shared memory, which leaves the registers to the sums.
template <bool kFloats, int kTokens>
class alignas(16) ProductJob {
 public:
  static constexpr int kHeaderBytes = kFloats ? kFloatStripHeaderBytes : 0;
  static constexpr int kMostTileBytes = kFloats ? kMostFloatTileBytes : kMostCodeTileBytes;

  /// All threads call it. `most_rows` is that of the grid.
  static QUIRE_DEVICE const ProductJob& find(const Product& product, int most_rows) {
    ProductJob& job = *shared_memory<ProductJob>();
    if (thread_index() < kTokens) job.set_up(product, most_rows, thread_index());
    sync_block();
    return job;
  }

  template <typename T>
  static QUIRE_DEVICE T* memory_after() {
    return reinterpret_cast<T*>(shared_memory<ProductJob>() + 1);
  }

  /// In a strip.
  static QUIRE_DEVICE int tiles(const Product& product) {
    return divide_up<unsigned>(product.in.columns, kFloats ? kFloatTileColumns : kCodeTileColumns);
  }

  /// Grids are sized for the largest band, and for the worst routing.
  QUIRE_DEVICE bool idle() const { return tokens <= 0 || rows <= 0; }
  QUIRE_DEVICE const TileForm& form() const { return weights_.band.form; }

  /// One of the block's strips. Those past the band's end repeat its last.
  QUIRE_DEVICE const std::byte* strip(int index, bool of_gate) const {
    const std::size_t number = (first_row_ + lesser<unsigned>(index * kStripRows, rows - 1)) / kStripRows;
    return (of_gate ? weights_.gate_strips : weights_.band.strips) + number * strip_bytes_;
  }

  /// The number of a token's first OperandTile.
  QUIRE_DEVICE int operand_index(const Product& product, int token) const {
    return (input_rows_[token] * product.in.heads + weights_.head) * tiles(product);
  }

  QUIRE_DEVICE const float* input(const Product& product, int token) const {
    return product.in.values + static_cast<std::size_t>(input_rows_[token]) * product.in.stride +
           weights_.head * product.in.columns;
  }

  /// What takes a total that tensor cores made back to its true size.
  QUIRE_DEVICE float unscaling(int row, bool of_gate) const {
    if constexpr (!kFloats) return 1;
    return float_of(0x7F000000 - load_read_only<Word>(strip(row / kStripRows, of_gate) + row % kStripRows * 4));
  }

  /// Writes one row's outputs for every `step`th token from `first`, given `total(token, of_gate)`. It asks for
  /// `kBatch` of those that it adds to at once. Adding -0 changes no bit.
  template <int kBatch, typename Total>
  QUIRE_DEVICE void write_row(const Product& product, int row, int first, int step, const Total& total) const {
    if (row >= rows) return;
    const auto bias_of = [&](const float* bias) {
      return bias != nullptr ? load_read_only<float>(bias + first_row_ + row) : -0.0F;
    };
    const float bias = bias_of(weights_.band.bias);
    float* column = product.out + weights_.band.first_row + first_row_ + row;
    const auto out = [&](int token) -> float& {
      return column[static_cast<std::size_t>(output_rows_[token]) * product.out_stride];
    };
    if (product.gated || product.result == Product::Result::gate || product.result == Product::Result::own_gate) {
      const float gate_bias = bias_of(weights_.gate_bias);
#pragma unroll 2
      for (int token = first; token < tokens; token += step) {
        const float up = total(token, false) + bias;
        float gate = product.result == Product::Result::gate ? out(token) : up;
        if (product.gated) gate = total(token, true) + gate_bias;
        out(token) = gated(product.gating, gate, up);
      }
      return;
    }
#pragma unroll 1
    for (; first < tokens; first += kBatch * step) {
      float before[kBatch];
#pragma unroll
      for (int at = 0; at < kBatch; ++at) {
        const int token = first + at * step;
        before[at] = product.result == Product::Result::add && token < tokens ? out(token) : -0.0F;
      }
#pragma unroll
      for (int at = 0; at < kBatch; ++at) {
        if (const int token = first + at * step; token < tokens) out(token) = before[at] + (total(token, false) + bias);
      }
    }
  }

  int tokens;
  int rows;

 private:
  QUIRE_DEVICE void set_up(const Product& product, int most_rows, int token) {
    int band = block_index().z;
    int first = block_index().x * kTokens;
    int count = product.tokens - first;
    if (product.jobs.list != nullptr) {
      const int blocks = divide_up(product.tokens, kTokens);
      const int before = block_index().x % blocks * kTokens;
      const ExpertJob job = product.jobs.list[block_index().x / blocks];
      band = job.expert, first = job.first + before, count = job.count - before;
    }
    const int output =
        product.jobs.list != nullptr && token < count ? product.jobs.visits[first + token] : first + token;
    if (token == 0) {
      take_band(product, band);
      if (product.jobs.places != nullptr) move_band(product.jobs.places[band]);
      first_row_ = block_index().y * most_rows;
      tokens = lesser(count, kTokens);
      rows = lesser(weights_.band.rows - first_row_, most_rows);
      strip_bytes_ = kHeaderBytes + tiles(product) * form().bytes;
    }
    output_rows_[token] = output;
    input_rows_[token] = product.jobs.list != nullptr ? output / product.jobs.visits_per_row : output;
  }

  /// Indexing the launch's own bands would read them as global memory, not as constants.
  QUIRE_DEVICE void take_band(const Product& product, int band) {
    if (product.band_table != nullptr) {
      weights_ = product.band_table[band];
      return;
    }
#pragma unroll
    for (int own = 0; own < Product::kOwnBands; ++own) {
      if (own == band) weights_ = product.own_bands[own];
    }
  }

  QUIRE_DEVICE void move_band(ExpertPlace place) {
    if (place == kAbsent) {
      weights_.band.rows = 0;
      return;
    }
    move_by(place, weights_.band.strips);
    move_by(place, weights_.band.bias);
    move_by(place, weights_.gate_strips);
    move_by(place, weights_.gate_bias);
  }

  template <typename T>
  static QUIRE_DEVICE void move_by(ExpertPlace place, const T*& pointer) {
    const ExpertPlace elements = place / sizeof(T);
    if (pointer != nullptr) pointer += elements;
  }

  int first_row_;  ///< In the band.
  unsigned strip_bytes_;
  ProductBand weights_;
  int input_rows_[kTokens];
  int output_rows_[kTokens];
};

/// One lane of a warp that copies every `kStep`th tile of a strip to shared memory.
template <typename Job, int kStep>
class TileCopier {
 public:
  QUIRE_DEVICE TileCopier(const Job& job, const std::byte* strip, int first)
      : from_(strip + (Job::kHeaderBytes + first * job.form().bytes + lane_index() * 16)) {}

  QUIRE_DEVICE void copy_next(const Job& job, std::byte* to) {
    const int bytes = job.form().bytes;
    const int own = lane_index() * 16;
#pragma unroll
    for (int at = 0; at < Job::kMostTileBytes; at += kWarpLanes * 16) {
      if (at < bytes - own) copy_async(to + own + at, from_ + at);
    }
    from_ += kStep * bytes;
  }

 private:
  const std::byte* from_;
};

/// OperandTiles lie so far apart in shared memory, which avoids bank conflicts.
inline constexpr int kOperandPitch = sizeof(OperandTile) + 16;

/// One of `kThreads` threads that copy each token's OperandTiles to shared memory. Four threads share a token.
template <int kTokens, int kThreads>
class OperandCopier {
 public:
  template <typename Job>
  QUIRE_DEVICE OperandCopier(const Product& product, const Job& job) {
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      firsts_[pass] = token(pass) < job.tokens ? job.operand_index(product, token(pass)) : -1;
    }
  }

  QUIRE_DEVICE void copy(std::byte* to, const OperandTile* operand, int tile) const {
    const int own = lane_index() % 4 * 16;
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      if (firsts_[pass] < 0) return;
      const std::byte* from = reinterpret_cast<const std::byte*>(operand + (firsts_[pass] + tile)) + own;
#pragma unroll
      for (int at = 0; at < int{sizeof(OperandTile)}; at += 64) {
        if (at + own < int{sizeof(OperandTile)}) copy_async(to + token(pass) * kOperandPitch + own + at, from + at);
      }
    }
  }

 private:
  static constexpr int kPasses = 4 * kTokens / kThreads;

  static QUIRE_DEVICE int token(int pass) { return (pass * kThreads + (thread_index() & (kThreads - 1))) / 4; }

  int firsts_[kPasses];  ///< The number of the token's first tile, or -1.
};

}  // namespace quire::cuda
