// device.cuh on a GPU, and its twin in the emulation, against one statement of what they do.

#include <cmath>

#include <gmock/gmock.h>

#include "backend/cuda/core/probe_rig.h"
#include "base/half.h"

namespace quire::cuda {
namespace {

using std::int8_t;
using std::uint32_t;
using std::uint8_t;
using ::testing::ElementsAre;

TEST(CudaInstructions, IntegerProductsHaveTheirLayoutsAndSigns) {
  EXPECT_EQ((wrong_byte_products<int8_t, int8_t>(Probe::mma_k32_s8_s8, kBytesK32)), 0);
  EXPECT_EQ((wrong_byte_products<int8_t, uint8_t>(Probe::mma_k32_s8_u8, kBytesK32)), 0);
  EXPECT_EQ((wrong_byte_products<uint8_t, int8_t>(Probe::mma_k32_u8_s8, kBytesK32)), 0);
  EXPECT_EQ((wrong_byte_products<uint8_t, uint8_t>(Probe::mma_k32_u8_u8, kBytesK32)), 0);
  EXPECT_EQ((wrong_byte_products<int8_t, int8_t>(Probe::mma_k16_s8_s8, kBytesK16)), 0);
  EXPECT_EQ((wrong_byte_products<int8_t, uint8_t>(Probe::mma_k16_s8_u8, kBytesK16)), 0);
  EXPECT_EQ((wrong_byte_products<uint8_t, int8_t>(Probe::mma_k16_u8_s8, kBytesK16)), 0);
  EXPECT_EQ((wrong_byte_products<uint8_t, uint8_t>(Probe::mma_k16_u8_u8, kBytesK16)), 0);
}

// Such small integers are exact in both formats, and so are their sums in any order.
TEST(CudaInstructions, FloatProductsHaveTheirLayouts) {
  const auto half = [](int number) { return to_f16(static_cast<float>(number)); };
  const auto bfloat = [](int number) {
    return static_cast<std::uint16_t>(std::bit_cast<uint32_t>(static_cast<float>(number)) >> 16);
  };
  EXPECT_EQ((wrong_products<int8_t, int8_t, float>(Probe::mma_f16, kHalvesK16, half)), 0);
  EXPECT_EQ((wrong_products<int8_t, int8_t, float>(Probe::mma_bf16, kHalvesK16, bfloat)), 0);
}

TEST(CudaInstructions, MatricesAreLoadedPlainAndTransposed) {
  // Here a place counts the 16-bit elements of all rows.
  for (const auto& [probe, layout] : {std::pair{Probe::load_matrices, FragmentLayout{2, 8, {{2, 1}, {4, 64}}}},
                                      {Probe::load_transposed, {16, 1, {{2, 8}, {4, 64}}}}}) {
    const ProbeWarp warp = probed(probe, random_warp());
    const auto element = [](const uint32_t* words, int at) { return words[at / 2] >> at % 2 * 16 & 0xFFFF; };
    for (int lane = 0; lane < 32; ++lane) {
      for (const int matrices : {1, 2, 4}) {
        for (int at = 0; at < 2 * matrices; ++at) {
          const int place = layout.place(lane, at);
          ASSERT_EQ(element(warp[lane].out + matrices - 1, at), element(warp[place / 8].a, place % 8)) << lane;
        }
      }
    }
  }
}

TEST(CudaInstructions, ShufflesAndVotesReachTheirLanes) {
  EXPECT_EQ(wrong_shuffles(), 0);
}

TEST(CudaInstructions, BytesAreMultipliedAndPermuted) {
  const ProbeLane lane = probed(Probe::bytes, {ProbeLane{{0x01FF0280, 0x05FE03FF, 0xE8'16}}})[0];
  EXPECT_THAT(std::span(lane.out).first(7),
              ElementsAre(7 + 128 + 6 + 2 + 5, static_cast<uint32_t>(7 - 128 * 255 + 6 - 254 + 5),
                          static_cast<uint32_t>(7 - 128 + 6 - 255 * 2 + 5), 7 + 128 * 255 + 6 + 255 * 254 + 5,
                          0xFFFF02FE, 11, 16));
}

TEST(CudaInstructions, ConversionsRoundToEvenAndKeepSubnormals) {
  struct Case {
    float value;
    uint32_t half;
    uint32_t bfloat;
    int rounded;
  };
  const std::vector<Case> cases{{2.5F, 0x4100, 0x4020, 2},          {0x1.002p0F, 0x3C00, 0x3F80, 1},
                                {0x1.006p0F, 0x3C02, 0x3F80, 1},    {0x1.01p0F, 0x3C04, 0x3F80, 1},
                                {-0x1.03p0F, 0xBC0C, 0xBF82, -1},   {0x1.8p-24F, 0x0002, 0x33C0, 0},
                                {65'520.F, 0x7C00, 0x4780, 65'520}, {0x1p40F, 0x7C00, 0x5380, INT32_MAX},
                                {-0.F, 0x8000, 0x8000, 0},          {0x1p-130F, 0, 0x0008, 0}};
  ProbeWarp warp{};
  for (std::size_t at = 0; at < cases.size(); ++at) warp[at].a[0] = std::bit_cast<uint32_t>(cases[at].value);
  warp[31].a[0] = 0x7FC00000;
  warp = probed(Probe::conversions, warp);
  for (std::size_t at = 0; at < cases.size(); ++at) {
    const auto [value, half, bfloat, rounded] = cases[at];
    const uint32_t bits = warp[at].a[0];
    EXPECT_THAT(
        std::span(warp[at].out).first(7),
        ElementsAre(0x3C000000 | half, 0x3F800000 | bfloat, std::bit_cast<uint32_t>(from_f16(half)), bfloat << 16,
                    static_cast<uint32_t>(rounded), std::signbit(value) ? 0 : bits, std::signbit(value) ? bits : 0))
        << value;
  }
  EXPECT_THAT(std::span(warp[31].out).subspan(4, 3), ElementsAre(0, 0, 0)) << "of NaN";
}

TEST(CudaInstructions, CopiesLandByTheirWait) {
  for (const ProbeLane& lane : probed(Probe::copies, random_warp())) {
    ASSERT_THAT(lane.out, ElementsAre(lane.a[0], lane.a[1], lane.a[2], lane.a[3], lane.b[0], lane.b[1], lane.c[0], 0));
  }
}

}  // namespace
}  // namespace quire::cuda
