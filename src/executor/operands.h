#pragma once

#include <optional>
#include <vector>

#include "backend/program.h"

namespace quire {

/// All that an operation names. The pointers are into the operation, so that ids can be replaced.
struct Operands {
  struct Columns {
    BufferId* buffer = nullptr;
    int offset = 0;
    std::optional<int> width;  ///< None for the whole buffer.
  };

  std::vector<Columns> reads;
  std::optional<Columns> writes;
  bool keeps_values = false;  ///< What it writes depends on what was there.
  std::vector<MatrixId*> matrices;
  std::vector<VectorId*> vectors;
  std::optional<int> layer;  ///< Into KvLayout::layers.
  std::optional<int> state;  ///< Into KvLayout::recurrent.
};

Operands operands_of(Operation& operation);

}  // namespace quire
