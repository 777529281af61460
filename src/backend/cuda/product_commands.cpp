#include "backend/cuda/product_commands.h"

#include "backend/cuda/experts_command.h"
#include "backend/cuda/kernels/embed.h"

namespace quire::cuda {

std::optional<Fused> ProductCompiler::fuse() {
  const auto* norm = context_.peek<op::Norm>(0);
  if (norm == nullptr) return std::nullopt;
  const std::span<const float> weight = context_.weights.vector(norm->weight);
  const int width = context_.whole(norm->out.buffer).width;
  if (std::ssize(weight) != width || width > FusedNorm::kMostColumns) return std::nullopt;
  const std::optional<OperandSource> operands = operands_.shared_output(norm->out.buffer);
  if (!operands) return std::nullopt;

  const auto command = [norm = *norm, weight, operands = *operands](const Recording& step) {
    const Rows in = step.rows(norm.in);
    const Rows out = step.rows(norm.out);
    launch_norm_and_quantize(step.stream, {weight.data(), norm.epsilon, out.data, out.stride},
                             operands.quantizing(step, {in.data, in.count, in.stride, in.width}));
  };
  return Fused{command, 1};
}

Command ProductCompiler::compile(const op::Embed& embed) {
  return [embed, table = context_.weights.keep(context_.weights.matrix(embed.table).bands)](const Recording& step) {
    embed_rows(step.stream, {step.arrays.batch, table, embed.scale, step.rows(embed.out)});
  };
}

Command ProductCompiler::compile(const op::AddBlend& blend) {
  return [blend, table = context_.weights.keep(context_.weights.matrix(blend.table).bands)](const Recording& step) {
    add_blends(step.stream, {step.arrays.blends.data, table, step.rows(blend.out)});
  };
}

Command ProductCompiler::compile(const op::MatMul& product) {
  return compile_product({.weights = {product.weight}, .accumulate = product.accumulate}, context_.whole(product.in),
                         operands_.shared_input(product.in), product.out);
}

Command ProductCompiler::compile(const op::GatedMatMul& product) {
  return compile_product({.weights = {product.up}, .gates = {product.gate}, .gating = product.gating},
                         context_.whole(product.in), operands_.shared_input(product.in), product.out);
}

Command ProductCompiler::compile(const op::HeadMatMul& product) {
  const int heads = static_cast<int>(product.weights.size());
  const std::size_t runs = product.weights.size() * context_.workspace.most_rows(product.in.buffer);
  return compile_product({.weights = product.weights}, product.in,
                         operands_.own_input(product.weights, runs, product.in.width / heads), product.out);
}

Command ProductCompiler::compile(const op::Experts& experts) {
  return ExpertsCommand(context_, operands_, experts);
}

Command ProductCompiler::compile_product(const ProductPlan::Matrices& matrices, ColumnSlice in,
                                         const OperandSource& operands, BufferId out) {
  const ProductPlan plan(context_, matrices);
  context_.token_weight_bytes += matrices.weights.size() * plan.bytes_each();
  return [plan, in, operands, out](const Recording& step) { plan.run(step, step.rows(in), operands, step.rows(out)); };
}

}  // namespace quire::cuda
