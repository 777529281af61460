#include "backend/cuda/kernels/embed.h"
#include "backend/cuda/kernels/step.cuh"

namespace quire::cuda {
namespace {

constexpr int kThreads = 32;

__global__ void __launch_bounds__(kThreads) embed_kernel(const EmbedArguments arguments) {
  const auto& [batch, table, scale, out] = arguments;
  const int row = block_index().x;
  const float* values = table + static_cast<std::size_t>(token_of(batch, row)) * out.width;
  for (int column = thread_index(); column < out.width; column += kThreads) out[row][column] = values[column] * scale;
}

}  // namespace

void embed_rows(Stream stream, const EmbedArguments& arguments) {
  launch(embed_kernel, {{arguments.out.count}, kThreads}, stream, arguments);
}

}  // namespace quire::cuda
