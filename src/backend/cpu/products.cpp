#include "backend/cpu/products.h"

namespace quire::cpu {
namespace {

using Result = PanelProduct::Result;

/// The fewest multiplications that are worth handing to another thread.
constexpr int kTaskProducts = 1 << 15;

}  // namespace

void Products::prepare(const Rows& in, std::span<const int> sources, MatrixId weights) {
  const WeightFormat format = matrix(weights).format;
  const std::size_t blocks = is_float(format) ? 0 : matrix(weights).blocks();
  ActivationBlock* quantized = at_least(quantized_, in.count * blocks);
  inputs_.resize(sources.empty() ? in.count : sources.size());
  for (int place = 0; place < std::ssize(inputs_); ++place) {
    const int row = sources.empty() ? place : sources[place];
    inputs_[place] = is_float(format) ? static_cast<const void*>(in[row]) : quantized + row * blocks;
  }
  if (is_float(format)) return;
  threads_.for_each(in.count, in.grain(),
                    [&](int row) { kernels_.quantize(in[row], blocks, format, quantized + row * blocks); });
}

void Products::multiply(std::span<const Job> jobs, const Rows& in, const Rows& out, const Options& options) {
  if (out.count == 0) return;
  prepare(in, options.sources, jobs.front().matrix);
  const PackedMatrix& shape = matrix(jobs.front().matrix);
  const int panels = shape.panels();
  const int grain = std::max(1, kTaskProducts / kPanelRows / shape.columns / jobs.front().count);
  threads_.for_each(static_cast<int>(jobs.size()) * panels, grain, [&](int task) {
    const Job& job = jobs[task / panels];
    PanelProduct product{.panel = task % panels,
                         .inputs = &inputs_[job.first],
                         .tokens = job.count,
                         .out = out[job.first],
                         .out_stride = out.stride,
                         .gating = options.gating};
    if (job.gate) {
      product.matrix = &matrix(*job.gate);
      kernels_.multiply(product);
    }
    product.matrix = &matrix(job.matrix);
    product.result = job.gate ? Result::gate : options.accumulate ? Result::add : Result::store;
    kernels_.multiply(product);
  });
}

}  // namespace quire::cpu
