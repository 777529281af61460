#include "backend/cuda/product_commands.h"

#include "backend/cuda/kernels/embed.h"

namespace quire::cuda {

Command ProductCompiler::compile(const op::Embed& embed) {
  return [embed, table = context_.weights.matrix(embed.table)](const Recording& step) {
    embed_rows(step.stream, {step.arrays.batch, table, embed.scale, step.rows(embed.out)});
  };
}

}  // namespace quire::cuda
