#pragma once

// What the kernels of products share. Their grids are (runs of tokens, runs of rows, bands), so blocks that run at once
// read the same weights, and all but the first find them in L2.

#include "backend/cuda/kernels/math.cuh"
#include "backend/cuda/kernels/products.h"
#include "backend/cuda/kernels/vector.cuh"
#include "base/index.h"

namespace quire::cuda {

/// `rows` counts outputs.
inline Grid product_grid(const Product& product, int tokens, int rows) {
  return {product.job_count * divide_up(product.tokens, tokens), divide_up(product.most_rows, rows),
          product.jobs != nullptr ? 1 : product.bands};
}

/// One block's share of a product.
template <bool kFloats>
class ProductJob {
 public:
  static constexpr int kTileColumns = kFloats ? kFloatTileColumns : kCodeTileColumns;
  static constexpr int kHeaderBytes = kFloats ? kFloatStripHeaderBytes : 0;

  /// The last two are those that made the grid.
  QUIRE_DEVICE ProductJob(const Product& product, int most_tokens, int most_rows) : product_(product) {
    int band = block_index().z;
    first_ = block_index().x * most_tokens;
    tokens = product.tokens - first_;
    if (product.jobs != nullptr) {
      const int blocks = (product.tokens + most_tokens - 1) / most_tokens;
      const int before = block_index().x % blocks * most_tokens;
      const ExpertJob job = product.jobs[block_index().x / blocks];
      band = job.expert, first_ = job.first + before, tokens = job.count - before;
    }
    weights_ = product.band_table != nullptr ? product.band_table[band] : product.own_bands[band];
    tokens = lesser(tokens, most_tokens);
    tiles = (product.in.columns + kTileColumns - 1) / kTileColumns;
    first_row_ = block_index().y * most_rows;
    rows = lesser(weights_.band.rows - first_row_, most_rows);
  }

  /// Grids are sized for the largest band, and for the worst routing.
  QUIRE_DEVICE bool idle() const { return tokens <= 0 || rows <= 0; }
  QUIRE_DEVICE const TileForm& form() const { return weights_.band.form; }

  /// One of the block's strips. Those past the band's end repeat its last.
  QUIRE_DEVICE const std::byte* strip(int index, bool of_gate) const {
    const std::size_t number = first_row_ / kStripRows + lesser(index, (rows - 1) / kStripRows);
    return (of_gate ? weights_.gate_strips : weights_.band.strips) + number * (kHeaderBytes + tiles * form().bytes);
  }

  /// The number of a token's first OperandTile. Tokens past the end repeat the last.
  QUIRE_DEVICE int operand_index(int token) const {
    return (input_row(lesser(token, tokens - 1)) * product_.in.heads + weights_.head) * tiles;
  }

  QUIRE_DEVICE const float* input(int token) const {
    return product_.in.values + static_cast<std::size_t>(input_row(token)) * product_.in.stride +
           weights_.head * product_.in.columns;
  }

  /// Takes a total of HalfParts back to its true size.
  QUIRE_DEVICE float unscaled(float total, int row, bool of_gate) const {
    if constexpr (!kFloats) return total;
    const float factor = load<float>(strip(row / kStripRows, of_gate) + row % kStripRows * 4);
    return total * float_of(0x7F000000 - bits_of(factor));
  }

  /// `gate` counts only if the bands have gates.
  QUIRE_DEVICE void write(int token, int row, float total, float gate) const {
    row += first_row_;
    float& out =
        product_.out[static_cast<std::size_t>(output_row(token)) * product_.out_stride + weights_.band.first_row + row];
    if (weights_.band.bias != nullptr) total = total + weights_.band.bias[row];
    if (weights_.gate_bias != nullptr) gate = gate + weights_.gate_bias[row];
    if (product_.result == Product::Result::gate) gate = out;
    if (product_.gated || product_.result == Product::Result::gate) total = gated(product_.gating, gate, total);
    out = product_.result == Product::Result::add ? out + total : total;
  }

  int tokens;
  int rows;
  int tiles;  ///< In a strip.

 private:
  QUIRE_DEVICE int output_row(int token) const {
    return product_.jobs != nullptr ? product_.visits[first_ + token] : first_ + token;
  }
  QUIRE_DEVICE int input_row(int token) const { return output_row(token) / product_.visits_per_row; }

  const Product& product_;
  ProductBand weights_;
  int first_;
  int first_row_;
};

}  // namespace quire::cuda
