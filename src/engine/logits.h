#pragma once

#include <optional>
#include <span>
#include <vector>

#include "base/index.h"

// Passes over a whole vocabulary. Each has one fixed order of operations.

namespace quire {

/// The largest value, or nothing if any is not finite.
std::optional<float> finite_maximum(std::span<const float> values);

/// out = e^((values - highest) * scale), where no value is above `highest`.
void exponentiate(std::span<const float> values, float highest, float scale, std::span<float> out);

double sum(std::span<const float> values);

/// The indices of the `count` largest values, largest first. Among equals, the lowest index is first.
void find_largest(std::span<const float> values, int count, std::vector<TokenId>& out);

}  // namespace quire
