#pragma once

// What the kernels of recurrent and latent layers work on.

#include <cstddef>
#include <span>

#include "backend/program.h"
#include "spec/kv_format.h"

namespace quire::cpu {

template <typename Value>
struct Strided {
  Value* first = nullptr;
  std::size_t stride = 0;

  Value* operator[](int row) const { return first + row * stride; }
};

/// One piece of recurrent state, before and after some rows. The two may be the same memory.
struct PieceStates {
  const float* before = nullptr;
  float* after = nullptr;
};

/// One strip of a convolution. Its state is [taps - 1, oldest first][strip_columns].
struct ConvolveJob {
  PieceStates states;
  int rows = 0;
  int columns = 0;
  int strip_columns = 0;
  int taps = 0;
  Strided<const float> weights;
  const float* bias = nullptr;
  Activation activation = Activation::none;
  Strided<const float> in;
  Strided<float> out;
};

/// One strip of one head of a delta rule. Its state is [key_dim][DeltaRule::kStripColumns].
struct DeltaJob {
  PieceStates states;
  int rows = 0;
  int key_dim = 0;
  int columns = 0;
  Strided<const float> queries;
  Strided<const float> keys;
  Strided<const float> values;
  Strided<const float> decays;
  Strided<const float> strengths;
  Strided<float> out;
};

/// One strip of one head of a selective scan. Its state is [key_dim][SelectiveScan::kStripColumns].
struct ScanJob {
  PieceStates states;
  int rows = 0;
  int key_dim = 0;
  int columns = 0;
  Strided<const float> queries;
  Strided<const float> keys;
  Strided<const float> values;
  Strided<const float> times;
  float rate = 0;
  float time_bias = 0;
  float skip = 0;
  float least_step = 0;
  float most_step = 0;
  Strided<float> out;
};

/// The latent rows that a token sees are summed in segments of this many, which are then merged from left to right.
inline constexpr int kSegmentRows = 128;

/// All heads of one token, against at most a segment of latent rows.
struct RowsJob {
  RowFormat format;
  int heads = 0;
  const float* queries = nullptr;  ///< [dims][head_stride], from `prepare_row_queries`.
  std::span<const std::byte* const> rows;
  float* scratch = nullptr;

  int head_stride() const { return round_up(heads, 16); }
  std::size_t query_floats() const { return static_cast<std::size_t>(format.dims()) * head_stride(); }
  std::size_t scratch_floats() const {
    return static_cast<std::size_t>(kSegmentRows) * (format.dims() + head_stride());
  }

  /// Of one head, laid out as `partial_floats` says.
  int partial_floats() const { return format.value_dims() + 16; }
};

}  // namespace quire::cpu
