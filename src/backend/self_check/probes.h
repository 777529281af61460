#pragma once

#include "backend/self_check/probe_program.h"
#include "backend/self_check/self_check.h"

namespace quire::probing {

/// The encoder's one tile.
inline constexpr int kTileTokens = 12;
inline constexpr int kTokenPatches = 4;

/// One probe of each kind that a model has. An operation alone comes before those that it leads into, so the first
/// probe that fails names the culprit.
ProbeProgram plan_probes(const ModelShape& model);

}  // namespace quire::probing
