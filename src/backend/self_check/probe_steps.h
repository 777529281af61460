#pragma once

#include <vector>

#include "backend/self_check/probes.h"

namespace quire::probing {

/// One step's logits.
struct ProbeReading {
  int rows = 0;
  std::vector<float> values;  ///< [rows][padded_width(columns)]
};

/// Loads and prepares a new backend, and runs steps of many tokens, of a few and of one.
std::vector<ProbeReading> run_probes(const ProbeProgram& probes, Backend& backend);

}  // namespace quire::probing
