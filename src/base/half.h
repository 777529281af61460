#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

namespace quire {

inline constexpr float kLargestF16 = 65504;

inline float from_bf16(std::uint16_t bits) {
  return std::bit_cast<float>(std::uint32_t{bits} << 16);
}

inline float from_f16(std::uint16_t bits) {
  // Moved into place, the bits read as the value times 2^-112, subnormals included.
  const std::uint32_t moved = (bits & 0x7FFFU) << 13;
  const bool finite = (bits & 0x7C00U) != 0x7C00U;
  const float magnitude = finite ? std::bit_cast<float>(moved) * 0x1p112F : std::bit_cast<float>(moved | 0x7F800000U);
  return (bits & 0x8000U) != 0 ? -magnitude : magnitude;
}

/// Rounds to the nearest, ties to even, as the hardware does. Anything larger than the largest f16 becomes it.
inline std::uint16_t to_f16(float value) {
  const std::uint32_t sign = std::bit_cast<std::uint32_t>(value) >> 16 & 0x8000U;
  const float magnitude = std::abs(value) < kLargestF16 ? std::abs(value) : kLargestF16;
  if (magnitude < 0x1p-14F) {
    // Beside 0.5, the last place of a float is the subnormal step, so the addition does the rounding.
    return sign | (std::bit_cast<std::uint32_t>(magnitude + 0.5F) - std::bit_cast<std::uint32_t>(0.5F));
  }
  const std::uint32_t rebiased = std::bit_cast<std::uint32_t>(magnitude) - (112U << 23);
  return sign | (rebiased + 0xFFFU + (rebiased >> 13 & 1U)) >> 13;
}

/// The nearest integer, ties to even, for magnitudes below 2^22. Unlike std::lrint, it vectorises everywhere.
inline std::int32_t round_to_int(float value) {
  return std::bit_cast<std::int32_t>(value + 0x1.8p23F) - std::bit_cast<std::int32_t>(0x1.8p23F);
}

}  // namespace quire
