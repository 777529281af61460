#pragma once

#include <tuple>
#include <vector>

#include "backend/cuda/attention_commands.h"
#include "backend/cuda/product_commands.h"
#include "backend/cuda/row_commands.h"
#include "backend/cuda/state_commands.h"

namespace quire::cuda {

/// A program as commands. Four parts compile it. At each operation, those parts that have a
/// `std::optional<Fused> fuse()` are asked in turn; if none takes it, it goes to the one with a `compile` for its kind.
class CompiledProgram {
 public:
  explicit CompiledProgram(const CompileContext& context);

  std::vector<CompiledCommand> rows;
  std::vector<CompiledCommand> draft;
  std::vector<std::vector<CompiledCommand>> stages;
  Command save_features;  ///< Only for a program with an encoder.
  std::size_t token_weight_bytes = 0;

 private:
  std::vector<CompiledCommand> compile(std::span<const Operation> operations);
  Fused compile_next();

  CompileContext context_;
  std::tuple<ProductCompiler, AttentionCompiler, StateCompiler, RowCompiler> parts_;
};

}  // namespace quire::cuda
