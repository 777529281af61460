#pragma once

#include <string_view>
#include <vector>

#include "backend/backend.h"

namespace quire::probing {

/// What the sampler made of one row.
struct SamplerReading {
  std::string_view settings;
  std::vector<double> values;  ///< The token, its scores, and each of the likeliest tokens with its logit.
};

/// Loads and prepares a new backend, and samples random logits in each of the ways that have kernels of their own.
std::vector<SamplerReading> probe_sampler(int vocabulary, Backend& backend);

}  // namespace quire::probing
