#pragma once

#include <span>
#include <vector>

#include "backend/program.h"

// A cut is the index of the first of a program's operations that the next device runs. Lists of cuts ascend.

namespace quire {

/// Where a program may be cut: before each branch of a layer (attention, MLP), and before the output head. The first
/// part keeps the embeddings, the encoder, all that takes its features, any draft, and a layer with state. Layers that
/// share keys or an indexer's choice stay together.
std::vector<int> allowed_cuts(Program program);

/// What one device runs.
struct ProgramPart {
  /// With only the buffers that it uses, and its own ids for those and for weights. In a part without the output head
  /// or a draft, its logits are one column that nothing writes.
  Program program;

  /// The whole program's id for each of its own, ascending. Tied weights may be in several parts.
  std::vector<MatrixId> matrices;
  std::vector<VectorId> vectors;
  std::vector<BufferId> buffers;

  /// Its own ids for the buffers that it needs from earlier parts, and for those that it writes for later ones.
  std::vector<BufferId> received;
  std::vector<BufferId> passed_on;
};

/// One part more than `cuts`, which are among the allowed.
std::vector<ProgramPart> split_program(Program program, std::span<const int> cuts);

/// `layout` with each layer's state on the device of its part. The cache, the tiers and the split backend all take
/// this.
KvLayout split_layout(Program program, const KvLayout& layout, std::span<const int> cuts);

}  // namespace quire
