// Latent rows: storing them in the formats of RowFormat, and attention over a segment of them. A score is one chain of
// FMAs over the dimensions, and an output one chain over the rows.

#include <algorithm>
#include <cstring>

#include "backend/cpu/kernels.h"
#include "backend/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/simd/latent.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd/codes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quire::cpu::HWY_NAMESPACE {
namespace {

constexpr int kGroup = RowFormat::kGroupDims;
using RowFloats = std::array<float, std::size_t{2} * kMaxHeadDim>;
using GroupCodes = std::array<std::uint8_t, kGroup>;

/// Pads the two parts of a row or a query, and takes each to the basis of the codes.
void join(const RowFormat& format, const float* plain, const float* rotary, float* out) {
  float* second = out + format.value_dims();
  std::fill(std::copy_n(plain, format.value_dim, out), second, 0.0F);
  std::fill(std::copy_n(rotary, format.key_only_dim, second), out + format.dims(), 0.0F);
  if (format.bits == 16) return;
  spread_outliers(out, format.value_dims());
  spread_outliers(second, format.dims() - format.value_dims());
}

void pack_five_bits(const GroupCodes& codes, std::byte* nibbles, std::byte* low_bits) {
  std::uint32_t low = 0;
  for (int dim = 0; dim < kGroup; ++dim) low |= (codes[dim] & 1U) << dim;
  std::memcpy(low_bits, &low, sizeof low);
  for (int dim = 0; dim < kGroup / 2; ++dim) {
    nibbles[dim] = static_cast<std::byte>((codes[dim] >> 1 & 0xF) | codes[dim + kGroup / 2] >> 1 << 4);
  }
}

/// Each code goes to the top of its byte.
HWY_INLINE GroupCodes unpack_five_bits(const std::byte* nibbles, const std::byte* low_bits) {
  constexpr std::uint64_t kEachByte = 0x0101010101010101U;
  std::array<std::uint64_t, 4> words;
  std::memcpy(words.data(), nibbles, kGroup / 2);
  words = {words[0] << 4, words[1] << 4, words[0], words[1]};
  for (int word = 0; word < 4; ++word) {
    const std::uint64_t own_bit = (static_cast<std::uint64_t>(low_bits[word]) * kEachByte) & 0x8040201008040201U;
    words[word] = (words[word] & 0xF0 * kEachByte) | ((own_bit + 0x7F * kEachByte) >> 4 & 8 * kEachByte);
  }
  return std::bit_cast<GroupCodes>(words);
}

void widen_row(const RowFormat& format, const std::byte* row, float* out) {
  const int dims = format.dims();
  if (format.bits == 16) {
    for (int dim = 0; dim < dims; dim += kLanes) store(load_f16(row + 2 * dim), out + dim);
    return;
  }
  for (int first = 0; first < dims; first += kGroup) {
    std::uint16_t half = 0;
    std::memcpy(&half, row + format.scales_offset() + first / kGroup * 2, sizeof half);
    const Floats scale = splat(from_f16(half));
    GroupCodes wide;
    if (format.bits == 4) wide = unpack_five_bits(row + first / 2, row + dims / 2 + first / 8);
    const std::byte* codes = format.bits == 4 ? reinterpret_cast<const std::byte*>(wide.data()) : row + first;
    for (int dim = 0; dim < kGroup; dim += kLanes) store(hn::Mul(load_i8(codes + dim), scale), out + first + dim);
  }
}

/// out[row][column] is the sum over steps of factors[row][step] * vectors[step][column].
struct Product {
  const float* factors = nullptr;
  std::size_t row_stride = 0;
  std::size_t step_stride = 0;
  Strided<const float> vectors;
  int steps = 0;
  Strided<float> out;
};

constexpr int kTileRows = 6;

template <int kRows, int kVectors>
HWY_NOINLINE void multiply_tile(const Product& product, int first_row, int rows, int column) {
  if constexpr (kRows > 1) {
    if (rows < kRows) return multiply_tile<kRows - 1, kVectors>(product, first_row, rows, column);
  }
  Floats sums[kRows][kVectors];
  for (auto& row : sums) {
    for (Floats& sum : row) sum = hn::Zero(kFloats);
  }
  const float* factors = product.factors + first_row * product.row_stride;
  for (int step = 0; step < product.steps; ++step, factors += product.step_stride) {
    Floats held[kVectors];
    for (int vector = 0; vector < kVectors; ++vector)
      held[vector] = load(product.vectors[step] + column + vector * kLanes);
    for (int row = 0; row < kRows; ++row) {
      const Floats factor = splat(factors[row * product.row_stride]);
      for (int vector = 0; vector < kVectors; ++vector)
        sums[row][vector] = fma(held[vector], factor, sums[row][vector]);
    }
  }
  for (int row = 0; row < kRows; ++row) {
    for (int vector = 0; vector < kVectors; ++vector) {
      store(sums[row][vector], product.out[first_row + row] + column + vector * kLanes);
    }
  }
}

void multiply_all(const Product& product, int rows, int columns) {
  for (int column = 0; column < columns; column += 2 * kLanes) {
    for (int row = 0; row < rows; row += kTileRows) {
      (column + kLanes < columns ? multiply_tile<kTileRows, 2> : multiply_tile<kTileRows, 1>)(product, row, rows - row,
                                                                                              column);
    }
  }
}

/// Leaves the rows as floats at the start of the scratch memory, and gives their scores, [rows][heads].
Strided<float> score_rows(const RowsJob& job) {
  const std::size_t dims = job.format.dims();
  const int count = static_cast<int>(job.rows.size());
  for (int row = 0; row < count; ++row) {
    for (std::size_t at = 0; row + 4 < count && at < job.format.row_bytes(); at += 64) prefetch(job.rows[row + 4] + at);
    widen_row(job.format, job.rows[row], job.scratch + row * dims);
  }
  const Strided<float> scores{job.scratch + kSegmentRows * dims, static_cast<std::size_t>(job.head_stride())};
  multiply_all({job.scratch, dims, 1, {job.queries, scores.stride}, job.format.dims(), scores}, count, job.heads);
  return scores;
}

}  // namespace

void store_row(const RowFormat& format, const float* plain, const float* rotary, std::byte* row) {
  RowFloats values;
  join(format, plain, rotary, values.data());
  auto* halves = reinterpret_cast<std::uint16_t*>(row);
  const int dims = format.dims();
  if (format.bits == 16) {
    for (int dim = 0; dim < dims; dim += kLanes) store_f16(load(&values[dim]), halves + dim);
    return;
  }
  for (int first = 0; first < dims; first += kGroup) {
    GroupCodes codes;
    halves[format.scales_offset() / 2 + first / kGroup] =
        quantize_group(&values[first], kGroup, format.code_bits(), codes.data());
    if (format.bits == 8) {
      std::memcpy(row + first, codes.data(), kGroup);
    } else {
      pack_five_bits(codes, row + first / 2, row + dims / 2 + first / 8);
    }
  }
}

void prepare_row_queries(const RowsJob& shape, const float* plain, const float* rotary, float scale, float* out) {
  const RowFormat& format = shape.format;
  const int stride = shape.head_stride();
  for (int head = 0; head < stride; ++head) {
    RowFloats query{};
    if (head < shape.heads)
      join(format, plain + head * format.value_dim, rotary + head * format.key_only_dim, query.data());
    for (int dim = 0; dim < format.dims(); ++dim) out[dim * stride + head] = query[dim] * scale;
  }
}

void index_rows(const RowsJob& job, const float* weights, float* out) {
  const Strided<float> scores = score_rows(job);
  for (int row = 0; row < std::ssize(job.rows); ++row) {
    float sum = 0;
    for (int head = 0; head < job.heads; ++head) sum += weights[head] * std::max(scores[row][head], 0.0F);
    out[row] = sum;
  }
}

void attend_rows(const RowsJob& job, float* partials) {
  const Strided<float> weights = score_rows(job);
  const Strided<float> out{partials, static_cast<std::size_t>(job.partial_floats())};
  const int count = static_cast<int>(job.rows.size());
  const int dims = job.format.value_dims();
  for (int first = 0; first < job.heads; first += kLanes) {
    Floats highest = load(weights[0] + first);
    for (int row = 1; row < count; ++row) highest = hn::Max(highest, load(weights[row] + first));
    Floats sum = hn::Zero(kFloats);
    for (int row = 0; row < count; ++row) {
      const Floats weight = exp(hn::Sub(load(weights[row] + first), highest));
      store(weight, weights[row] + first);
      sum = hn::Add(sum, weight);
    }
    std::array<std::array<float, kLanes>, 2> lanes;
    store(highest, lanes[0].data());
    store(sum, lanes[1].data());
    for (int lane = 0; lane < std::min(kLanes, job.heads - first); ++lane) {
      out[first + lane][dims] = lanes[0][lane];
      out[first + lane][dims + 1] = lanes[1][lane];
    }
  }
  const Strided<const float> values{job.scratch, static_cast<std::size_t>(job.format.dims())};
  multiply_all({weights[0], 1, weights.stride, values, count, out}, job.heads, dims);
}

void finish_row(const RowFormat& format, float* total, float* out) {
  if (format.bits != 16) spread_outliers(total, format.value_dims());
  const float inverse = 1 / total[format.value_dims() + 1];
  for (int dim = 0; dim < format.value_dim; ++dim) out[dim] = total[dim] * inverse;
}

}  // namespace quire::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
