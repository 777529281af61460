#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "base/index.h"

// Passes over a whole vocabulary. Each has one fixed order of operations, and none sorts it.

namespace quire::cpu {

/// The largest value, or nothing if any is not finite.
std::optional<float> finite_maximum(std::span<const float> values);

/// The first index of the largest value, which is `highest`.
TokenId find_highest(std::span<const float> values, float highest);

/// out = e^((values - highest) * scale), where no value is above `highest`.
void exponentiate(std::span<const float> values, float highest, float scale, std::span<float> out);

double sum(std::span<const float> values);

/// The indices of the `count` largest values, in no order. Among equals, the lowest indices are taken.
void select_largest(std::span<const float> values, int count, std::vector<TokenId>& out);

/// The same, largest first. Among equals, the lowest index is first.
void find_largest(std::span<const float> values, int count, std::vector<TokenId>& out);

/// Sets to `other` each value whose bit in `mask` is clear.
void replace_unmasked(std::span<float> values, std::span<const std::uint64_t> mask, float other);

/// Zeroes the weights that are below `least`.
void drop_below(std::span<float> weights, float least);

/// Zeroes all but the fewest weights that hold `share` of their sum, taken in the order of `find_largest`. The weights
/// lie in [0, 1], and are not all 0. At least one stays.
void keep_share(std::span<float> weights, double share, std::vector<float>& scratch);

}  // namespace quire::cpu
