#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <random>
#include <utility>
#include <vector>

#include "backend/cuda/core/probes.h"
#include "backend/cuda/staging.h"

namespace quire::cuda {

using ProbeWarp = std::array<ProbeLane, 32>;

inline ProbeWarp random_warp() {
  std::mt19937 random(1);
  std::array<std::uint32_t, sizeof(ProbeWarp) / 4> words{};
  for (std::uint32_t& word : words) word = random();
  return std::bit_cast<ProbeWarp>(words);
}

inline ProbeWarp probed(Probe probe, ProbeWarp warp) {
  Device device{CudaOptions()};
  Staging staging(device);
  const Memory memory = device.allocate(sizeof(warp));
  staging.upload(memory.data(), warp.data(), sizeof(warp));
  staging.finish();
  run_probe(device.steps(), probe, memory.as<ProbeLane>());
  device.drain();
  staging.download(std::array{Staging::Region(memory.data(), sizeof(warp))}, warp.data());
  return warp;
}

/// Where a lane's values lie in a matrix that is stored by columns, in the manner of CUTLASS's layouts: the lane and
/// the value's number are cut into digits, lowest first, and each digit has its stride. The emulation states the same
/// layouts as the PTX manual does, by rows and columns.
struct FragmentLayout {
  int quad_stride = 0;                      ///< Of lane % 4.
  int group_stride = 0;                     ///< Of lane / 4.
  std::vector<std::pair<int, int>> digits;  ///< The base and the stride of each.

  int place(int lane, int value) const {
    int at = lane % 4 * quad_stride + lane / 4 * group_stride;
    for (const auto& [base, stride] : digits) at += std::exchange(value, value / base) % base * stride;
    return at;
  }
};

struct MmaShape {
  int depth = 0;
  FragmentLayout a;  ///< [depth][16 rows]
  FragmentLayout b;  ///< [depth][8 columns]
};

inline const FragmentLayout kSumLayout{32, 1, {{2, 16}, {2, 8}}};
inline const MmaShape kBytesK32{32, {64, 1, {{4, 16}, {2, 8}, {2, 256}}}, {32, 1, {{4, 8}, {2, 128}}}};
inline const MmaShape kBytesK16{16, {64, 1, {{4, 16}, {2, 8}}}, {32, 1, {{4, 8}}}};
inline const MmaShape kHalvesK16{16, {32, 1, {{2, 16}, {2, 8}, {2, 128}}}, {16, 1, {{2, 8}, {2, 64}}}};

/// How many of an `mma`'s 128 results differ from the plain product. `store` gives an operand's bits for a number.
template <typename A, typename B, typename Sum, typename Store>
int wrong_products(Probe probe, const MmaShape& shape, const Store& store) {
  std::mt19937 random(2);
  const auto numbers = [&]<typename Number>(Number, int count) {
    std::vector<int> all(count);
    for (int& number : all) number = +static_cast<Number>(random());
    return all;
  };
  const std::vector<int> a = numbers(A(), 16 * shape.depth);
  const std::vector<int> b = numbers(B(), 8 * shape.depth);
  const std::vector<int> c = numbers(std::int16_t(), 128);

  ProbeWarp warp{};
  for (int lane = 0; lane < 32; ++lane) {
    const auto put = [](std::uint32_t* words, int at, auto bits) {
      std::memcpy(reinterpret_cast<char*>(words) + at * sizeof(bits), &bits, sizeof(bits));
    };
    for (int at = 0; at < shape.depth / 2; ++at) put(warp[lane].a, at, store(a[shape.a.place(lane, at)]));
    for (int at = 0; at < shape.depth / 4; ++at) put(warp[lane].b, at, store(b[shape.b.place(lane, at)]));
    for (int at = 0; at < 4; ++at) put(warp[lane].c, at, static_cast<Sum>(c[kSumLayout.place(lane, at)]));
  }
  warp = probed(probe, warp);

  int wrong = 0;
  for (int result = 0; result < 128; ++result) {
    const int place = kSumLayout.place(result / 4, result % 4);
    int sum = c[place];
    for (int k = 0; k < shape.depth; ++k) sum += a[16 * k + place % 16] * b[8 * k + place / 16];
    wrong += std::bit_cast<Sum>(warp[result / 4].out[result % 4]) != static_cast<Sum>(sum);
  }
  return wrong;
}

template <typename A, typename B>
int wrong_byte_products(Probe probe, const MmaShape& shape) {
  return wrong_products<A, B, int>(probe, shape, [](int number) { return static_cast<std::uint8_t>(number); });
}

/// How many lanes get a wrong result from any shuffle or vote.
inline int wrong_shuffles() {
  const ProbeWarp warp = probed(Probe::shuffles, random_warp());
  int wrong = 0;
  for (int lane = 0; lane < 32; ++lane) {
    const std::array expected{warp[5].a[0],
                              warp[lane ^ 9].a[0],
                              warp[lane < 3 ? lane : lane - 3].a[0],
                              warp[lane > 28 ? lane : lane + 3].a[0],
                              0x49249249U,
                              warp[lane ^ 1].a[0]};
    wrong += !std::equal(expected.begin(), expected.end(), warp[lane].out);
  }
  return wrong;
}

}  // namespace quire::cuda
