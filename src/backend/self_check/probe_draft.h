#pragma once

#include <span>

#include "backend/self_check/probe_program.h"
#include "backend/self_check/self_check.h"

namespace quire::probing {

/// Some of a model's operations, with operands of a probe program in place of their own.
///
/// They keep all that can choose a kernel: formats, head sizes, activations and the widths of their inputs. But their
/// matrices have few rows.
struct ProbeDraft {
  Probe probe;
  std::string signature;  ///< Drafts that have the same one run the same kernels.
  std::vector<Operation> operations;
  ColumnSlice result;
};

/// Adds the operands to `made`, and what fills the inputs, but not the operations.
ProbeDraft draft_probe(std::span<const Operation> originals, const ModelShape& model, ProbeProgram& made);

}  // namespace quire::probing
