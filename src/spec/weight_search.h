#pragma once

#include <span>
#include <vector>

#include "spec/weight_codes.h"

// Rounds weights to K-quants, with no calibration text.

namespace quire {

/// How much an error counts in each column of a matrix, from the weights alone. A model's few huge activations meet
/// columns that hold a huge weight, and there a small error in any row does great harm.
std::vector<float> estimate_importance(std::span<const StoredRows> parts, int columns);

/// Fills `row`, which is q4_k, q5_k or q6_k, with the scales and codes of least squared error that a short search
/// finds. Each column's error counts by its `importance`, which is above 0. Both spans are padded with zeros to the
/// size of `row.codes`. The result is the same on every processor.
void search_codes(std::span<const float> values, std::span<const float> importance, RowCodes& row);

}  // namespace quire
