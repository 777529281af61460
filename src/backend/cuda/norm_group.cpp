#include "backend/cuda/norm_group.h"

#include <algorithm>

#include "backend/cuda/kernels/norm.h"
#include "base/error.h"

namespace quire::cuda {
namespace {

int shared_columns(const ColumnSlice& one, const ColumnSlice& other) {
  if (one.buffer != other.buffer) return 0;
  return std::max(0, std::min(one.offset + one.width, other.offset + other.width) - std::max(one.offset, other.offset));
}

bool are_apart(const ColumnSlice& one, const ColumnSlice& other) {
  return shared_columns(one, other) == 0;
}

bool are_same_columns(const ColumnSlice& one, const ColumnSlice& other) {
  return one.width == other.width && shared_columns(one, other) == one.width;
}

}  // namespace

NormGroup::NormGroup(const CompileContext& context) {
  for (auto part = next_norm(context); part && can_join(*part, context.program); part = next_norm(context)) {
    parts_.push_back(*part);
    ++operations_;
  }
  if (parts_.empty()) return;
  if (width() > Norms::kMostWidth) {
    fail(ErrorKind::bad_setting, "a norm is {} wide, but on CUDA the limit is {}; use --device cpu", width(),
         Norms::kMostWidth);
  }

  if (parts_.size() > 1) return;
  if (const auto* multiply = context.peek<op::Multiply>(operations_); multiply != nullptr && can_join(*multiply)) {
    multiply_ = *multiply;
    ++operations_;
  }
  if (const auto* add = context.peek<op::Add>(operations_); add != nullptr && can_join(*add, context)) {
    add_ = *add;
    ++operations_;
  }
}

std::optional<NormGroup::Part> NormGroup::next_norm(const CompileContext& context) const {
  const Weights& weights = context.weights;
  if (const auto* norm = context.peek<op::Norm>(operations_)) {
    return Part{norm->in, weights.vector(norm->weight), nullptr, norm->epsilon, norm->out};
  }
  if (const auto* norm = context.peek<op::LayerNorm>(operations_)) {
    return Part{norm->in, weights.vector(norm->weight), weights.vector(norm->bias).data(), norm->epsilon, norm->out};
  }
  return std::nullopt;
}

bool NormGroup::can_join(const Part& part, const Program& program) const {
  const auto rows = [&](const Part& one) { return program.buffers[one.out.buffer.value()].rows; };
  return parts_.size() < Norms::kMostParts &&
         std::ranges::all_of(
             parts_,
             [&](const Part& other) {
               return part.weight.size() == other.weight.size() && rows(part) == rows(other) &&
                      are_apart(part.out, other.out) && are_apart(part.out, other.in) && are_apart(part.in, other.out);
             });
}

bool NormGroup::can_join(const op::Multiply& multiply) const {
  const ColumnSlice& out = parts_.front().out;
  return are_same_columns(multiply.values, out) && are_same_columns(multiply.out, out) &&
         multiply.gate.width == out.width && are_apart(multiply.gate, out);
}

bool NormGroup::can_join(const op::Add& add, const CompileContext& context) const {
  const Part& part = parts_.front();
  return are_same_columns(context.whole(add.in), part.out) && add.out != part.out.buffer && add.out != part.in.buffer &&
         !(multiply_ && add.out == multiply_->gate.buffer);
}

void NormGroup::launch(const Recording& step) const {
  Norms norms{.width = width()};
  for (const Part& part : parts_) {
    norms.parts[norms.part_count++] = {step.rows(part.in), part.weight.data(), part.bias, part.epsilon,
                                       step.rows(part.out)};
  }
  if (multiply_) {
    norms.gate = step.rows(multiply_->gate);
    norms.activation = multiply_->activation;
  }
  if (add_) norms.sum = step.rows(add_->out);
  normalize_rows(step.stream, norms);
}

}  // namespace quire::cuda
