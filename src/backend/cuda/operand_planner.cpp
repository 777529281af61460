#include "backend/cuda/operand_planner.h"

#include <algorithm>

#include "backend/cuda/kernels/products.h"

namespace quire::cuda {
namespace {

/// The whole buffer that a product multiplies, and by what.
struct Reading {
  BufferId buffer;
  std::vector<MatrixId> matrices;
};

std::optional<Reading> reading_of(const Operation& operation) {
  if (const auto* product = std::get_if<op::MatMul>(&operation)) return Reading{product->in, {product->weight}};
  if (const auto* gated = std::get_if<op::GatedMatMul>(&operation)) return Reading{gated->in, {gated->gate, gated->up}};
  const auto* experts = std::get_if<op::Experts>(&operation);
  if (experts == nullptr) return std::nullopt;
  Reading reading{experts->in};
  for (const auto& expert : experts->experts) reading.matrices.insert(reading.matrices.end(), {expert.gate, expert.up});
  return reading;
}

BufferId buffer_of(BufferId buffer) {
  return buffer;
}

BufferId buffer_of(const ColumnSlice& slice) {
  return slice.buffer;
}

/// An operation writes its `out`; or if it has none, at most its `values`.
bool may_write(const Operation& operation, BufferId buffer) {
  return std::visit(
      [&](const auto& one) {
        if constexpr (requires { one.out; }) {
          return buffer_of(one.out) == buffer;
        } else if constexpr (requires { one.values; }) {
          return buffer_of(one.values) == buffer;
        }
        return false;
      },
      operation);
}

}  // namespace

Quantizing OperandSource::quantizing(const Recording& step, const ProductInput& in) const {
  auto* tiles = step.at<OperandTile>(scratch_);
  const std::size_t code_tiles = code_bytes_ / sizeof(OperandTile);
  const Operands operands{code_bytes_ > 0 ? tiles : nullptr, bytes_ > code_bytes_ ? tiles + code_tiles : nullptr};
  return {in, operands, in.rows > 0 && in.rows <= kSmallTileTokens ? prefetch_ : Prefetch()};
}

Operands OperandSource::prepare(const Recording& step, const ProductInput& in) const {
  const Quantizing work = quantizing(step, in);
  if (is_needed() && !is_ready_) launch_quantize(step.stream, work);
  return work.operands;
}

OperandSource OperandSource::prepared(const Recording& step, const ProductInput& in) const {
  prepare(step, in);
  OperandSource ready = *this;
  ready.is_ready_ = true;
  return ready;
}

OperandSource OperandPlanner::shared_input(BufferId buffer) {
  const bool is_ready = served_.contains(&context_.operations[context_.position]);
  if (!is_ready) share(buffer, context_.operations.subspan(context_.position));
  OperandSource source = latest_;
  source.is_ready_ = is_ready;
  return source;
}

std::optional<OperandSource> OperandPlanner::shared_output(BufferId buffer) {
  // The shared memory stays with products that are still to read it.
  const auto later = context_.operations.subspan(context_.position + 1);
  const auto next = std::ranges::find_if(later, [](const Operation& one) { return reading_of(one).has_value(); });
  if (next == later.end() || served_.contains(&*next)) return std::nullopt;
  share(buffer, later);
  return latest_.is_needed() ? std::optional(latest_) : std::nullopt;
}

OperandSource OperandPlanner::own_input(std::span<const MatrixId> matrices, std::size_t runs, int columns) {
  OperandSource source = sized_for(matrices, runs, columns);
  source.scratch_ = context_.workspace.borrow(source.bytes_);
  return source;
}

OperandSource OperandPlanner::sized_for(std::span<const MatrixId> matrices, std::size_t runs, int columns) const {
  const auto bytes_for = [&](bool floats) -> std::size_t {
    const auto has_such = [&](MatrixId id) {
      return std::ranges::any_of(context_.weights.matrix(id).bands,
                                 [&](const Band& band) { return band.has_floats() == floats; });
    };
    if (std::ranges::none_of(matrices, has_such)) return 0;
    return sizeof(OperandTile) * runs * divide_up(columns, floats ? kFloatTileColumns : kCodeTileColumns);
  };
  OperandSource source;
  source.code_bytes_ = bytes_for(false);
  source.bytes_ = source.code_bytes_ + (context_.numerics == Numerics::native ? bytes_for(true) : 0);
  return source;
}

void OperandPlanner::share(BufferId buffer, std::span<const Operation> operations) {
  served_.clear();
  std::vector<MatrixId> matrices;
  std::span<const std::byte> first_weights;
  for (const Operation& operation : operations) {
    if (const std::optional<Reading> reading = reading_of(operation)) {
      if (reading->buffer != buffer) break;
      if (served_.empty() && !std::holds_alternative<op::Experts>(operation)) {
        first_weights = context_.weights.matrix(reading->matrices.front()).first_band;
      }
      matrices.insert(matrices.end(), reading->matrices.begin(), reading->matrices.end());
      served_.insert(&operation);
    }
    if (may_write(operation, buffer)) break;
  }
  latest_ = sized_for(matrices, context_.workspace.most_rows(buffer), context_.whole(buffer).width);
  latest_.scratch_ = shared_;
  context_.workspace.grow(shared_, latest_.bytes_);
  const int most_prefetched = Prefetch::kBlockBytes * context_.device.multiprocessors;
  latest_.prefetch_ = {first_weights.data(),
                       static_cast<int>(std::min<std::size_t>(first_weights.size(), most_prefetched))};
}

}  // namespace quire::cuda
