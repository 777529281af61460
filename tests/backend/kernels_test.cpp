// Each kernel against a slow, obvious twin, on every instruction set that can run; and all sets against each other.

#include "backend/cpu/kernels.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <limits>
#include <numeric>
#include <span>

#include <gtest/gtest.h>

#include "base/half.h"
#include "random_matrix.h"

namespace quire::cpu {
namespace {

using Floats = std::vector<float>;
using testing::random_floats;

/// One KV head over one segment, in memory that is NaN wherever nothing was stored.
struct Segment {
  Segment(const Kernels& set, KvFormat kv_format, int stored)
      : kernels(set),
        format(kv_format),
        keys(random_floats(kSegmentTokens * format.head_dim, 4)),
        values(random_floats(kSegmentTokens * format.head_dim, 5)),
        queries(random_floats(kSegmentQueries * format.head_dim, 6)),
        memory(kSegmentPages * format.tile_bytes(), std::byte{0xFF}) {
    for (int slot = 0; slot < stored; ++slot) {
      kernels.store_kv(format, &keys[slot * format.head_dim], &values[slot * format.head_dim], Slot(slot % kPageTokens),
                       &memory[slot / kPageTokens * format.tile_bytes()]);
    }
  }

  /// [queries][partial_floats], for the queries from `first` on.
  Floats attend(int first, std::span<const SegmentJob::Slots> visible) const {
    Floats prepared(visible.size() * format.dims());
    Floats partials(visible.size() * partial_floats(format));
    Floats scratch(segment_scratch_bytes(format) / sizeof(float));
    SegmentJob job{format, static_cast<int>(visible.size()), prepared.data()};
    for (int query = 0; query < job.queries; ++query) {
      kernels.prepare_query(format, &queries[(first + query) * format.head_dim], 0.5F,
                            &prepared[query * format.dims()]);
      job.visible[query] = visible[query];
    }
    for (int page = 0; page < kSegmentPages; ++page) job.tiles[page] = &memory[page * format.tile_bytes()];
    job.scratch = reinterpret_cast<std::byte*>(scratch.data());
    job.partials = partials.data();
    kernels.attend_segment(job);
    return partials;
  }

  double expected(int query, SegmentJob::Slots seen, int dim) const {
    double sum = 0;
    double total = 0;
    for (int slot = seen.begin; slot < seen.end; ++slot) {
      const auto own = queries.begin() + query * format.head_dim;
      const double weight =
          std::exp(0.5 * std::inner_product(own, own + format.head_dim, &keys[slot * format.head_dim], 0.0));
      sum += weight * values[slot * format.head_dim + dim];
      total += weight;
    }
    return sum / total;
  }

  const Kernels& kernels;
  KvFormat format;
  Floats keys;
  Floats values;
  Floats queries;
  std::vector<std::byte> memory;
};

/// Windows that slide over page edges, three queries to a token.
std::vector<SegmentJob::Slots> sliding(int first_end, int width) {
  std::vector<SegmentJob::Slots> visible(kSegmentQueries - 1);
  for (int query = 0; query < std::ssize(visible); ++query) {
    visible[query] = {std::max(first_end + query / 3 - width, 0), first_end + query / 3};
  }
  return visible;
}

class Kernel : public ::testing::TestWithParam<const Kernels*> {
 protected:
  const Kernels& kernels_ = *GetParam();
};

TEST(Kernels, TheExpectedSetIsTested) {
  const char* expected = std::getenv("QUIRE_EXPECT_KERNELS");
  EXPECT_EQ(supported_kernels().back()->name, "portable");
  if (expected != nullptr) {
    EXPECT_EQ(supported_kernels().front()->name, expected);
  }
}

TEST(Halves, RoundTripAndRoundToEven) {
  for (unsigned bits = 0; bits < 0x7BFF; ++bits) {
    ASSERT_EQ(to_f16(from_f16(bits)), bits);
    ASSERT_EQ(to_f16(-(from_f16(bits) + from_f16(bits + 1)) / 2), 0x8000 | (bits + bits % 2));
  }
  EXPECT_EQ(from_f16(0x3C00), 1);
  EXPECT_EQ(from_f16(to_f16(1e9F)), kLargestF16);
}

TEST_P(Kernel, NormsMatchTheirFormulaAtAnyWidth) {
  for (const int width : {1, 15, 16, 24, 200}) {
    const Floats in = random_floats(width, 7);
    const Floats weight = random_floats(width, 8);
    Floats out(width);
    kernels_.normalize(in.data(), weight.data(), width, 0.01F, out.data());
    const double rms = std::sqrt(std::inner_product(in.begin(), in.end(), in.begin(), 0.0) / width + 0.01);
    for (int at = 0; at < width; ++at) ASSERT_NEAR(out[at], in[at] / rms * weight[at], 1e-6);
  }
}

TEST_P(Kernel, AttentionMatchesASoftmaxOverJustTheVisibleSlots) {
  for (const auto& [bits, tolerance] : {std::pair{16, 0.001}, {8, 0.015}, {4, 0.25}}) {
    for (const int head_dim : {8, 48, 64, 96}) {
      for (const auto& [first_end, width] : {std::pair{1, 256}, {29, 2}, {93, 40}}) {
        SCOPED_TRACE(::testing::Message() << bits << " bits, " << head_dim << " dims, window " << width);
        const std::vector<SegmentJob::Slots> visible = sliding(first_end, width);
        const Segment segment(kernels_, {head_dim, bits}, visible.back().end);
        const Floats partials = segment.attend(0, visible);
        const int stride = partial_floats(segment.format);
        for (int query = 0; query < std::ssize(visible); query += 2) {
          const float* partial = &partials[query * stride];
          Floats total(partial, partial + stride);
          Floats out(head_dim);
          kernels_.finish_query(segment.format, total.data(), out.data());
          for (int dim = query % 3; dim < head_dim; dim += 7) {
            ASSERT_NEAR(out[dim], segment.expected(query, visible[query], dim), tolerance);
          }
          ASSERT_EQ(segment.attend(query, {&visible[query], 1}), Floats(partial, partial + stride));
        }
      }
    }
  }
}

TEST_P(Kernel, ANanThatOnlyItsNeighbourSeesNeverReachesAQuery) {
  const std::vector<SegmentJob::Slots> visible{{0, 20}, {0, 21}};
  const Segment segment(kernels_, {64, 16}, 20);
  const Floats partials = segment.attend(0, visible);
  EXPECT_EQ(Floats(partials.begin(), partials.begin() + partial_floats(segment.format)),
            segment.attend(0, {&visible[0], 1}));
}

/// One number for every processor. A change that alters it alters users' replies, and must be meant.
TEST_P(Kernel, EveryInstructionSetGivesTheSameBits) {
  std::uint64_t hash = 0;
  const auto add = [&](const Floats& values) {
    for (const float value : values) {
      hash = (hash ^ std::bit_cast<std::uint32_t>(value)) * 0x100000001B3U + (hash >> 40);
    }
  };
  for (const int bits : {16, 8, 4}) {
    const Segment segment(kernels_, {80, bits}, kSegmentTokens);
    Floats total = segment.attend(0, sliding(249, 300));
    kernels_.merge_partial(segment.attend(1, sliding(99, 50)).data(), 80, total.data());
    kernels_.finish_query(segment.format, total.data(), &total[96]);
    add(total);
  }
  Floats row = random_floats(100, 9);
  const Floats other = random_floats(100, 10);
  kernels_.normalize(row.data(), other.data(), 100, 1e-5F, row.data());
  kernels_.rotate(row.data(), other.data(), 100, row.data());
  kernels_.add_scaled(other.data(), 0.3F, 100, row.data());
  kernels_.softmax(row.data(), 50);
  add(row);
  EXPECT_EQ(hash, 6642391034426463232U);
}

INSTANTIATE_TEST_SUITE_P(Sets, Kernel, ::testing::ValuesIn(supported_kernels()),
                         [](const auto& test) { return std::string(test.param->name); });

}  // namespace
}  // namespace quire::cpu
