#include "backend/cuda/product_commands.h"

#include <algorithm>

#include "backend/cuda/kernels/embed.h"
#include "backend/cuda/kernels/experts.h"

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

/// How a step's visits are cut into jobs. It depends only on the number of rows, so that a graph can hold it.
struct JobShape {
  JobShape(int rows, int chosen, int experts) {
    // Beyond this, most of a large tile is filled.
    constexpr int kBusyExpertVisits = 48;
    const int all = rows * chosen;
    visits = std::min(rows, all > kBusyExpertVisits * experts ? kLargeTileTokens : kSmallTileTokens);
    count = std::min(all, all / visits + experts);
  }

  int visits;  ///< The most in one job.
  int count;
};

}  // namespace

ProductCompiler::OperandRoom::OperandRoom(OperandNeeds wanted, std::size_t runs, int columns) : needs(wanted) {
  const auto bytes_for = [&](int tile_columns) {
    return sizeof(OperandTile) * runs * divide_up(columns, tile_columns);
  };
  code_bytes = needs.codes ? bytes_for(kCodeTileColumns) : 0;
  bytes = code_bytes + (needs.halves ? bytes_for(kFloatTileColumns) : 0);
}

Operands ProductCompiler::OperandRoom::in(const Recording& step) const {
  auto* tiles = step.at<OperandTile>(scratch);
  return {needs.codes ? tiles : nullptr, needs.halves ? tiles + code_bytes / sizeof(OperandTile) : nullptr};
}

Operands ProductCompiler::Input::prepare(const Recording& step, const ProductInput& values, int rows) const {
  const Operands operands = room.in(step);
  if (!is_ready && room.needs.any()) launch_quantize(step.stream, values, rows, operands);
  return operands;
}

const ProductCompiler::OperandRoom& ProductCompiler::share(BufferId buffer, std::size_t position) {
  served_.clear();
  OperandNeeds needs;
  for (const Operation& operation : context_.operations.subspan(position)) {
    if (const std::optional<Reading> reading = reading_of(operation)) {
      if (reading->buffer != buffer) break;
      for (const MatrixId matrix : reading->matrices) needs.add(context_.weights.matrix(matrix), context_.numerics);
      served_.insert(&operation);
    }
    if (may_write(operation, buffer)) break;
  }
  shared_room_ = {needs, static_cast<std::size_t>(context_.workspace.most_rows(buffer)), context_.whole(buffer).width};
  shared_room_.scratch = shared_;
  context_.workspace.grow(shared_, shared_room_.bytes);
  return shared_room_;
}

ProductCompiler::Input ProductCompiler::shared_input(BufferId buffer) {
  if (served_.contains(&context_.operations[context_.position])) return {shared_room_, true};
  return {share(buffer, context_.position)};
}

ProductCompiler::Input ProductCompiler::own_input(OperandNeeds needs, std::size_t runs, int columns) {
  OperandRoom room(needs, runs, columns);
  room.scratch = context_.workspace.borrow(room.bytes);
  return {room};
}

std::optional<Fused> ProductCompiler::fuse() {
  const auto* norm = context_.peek<op::Norm>(0);
  if (norm == nullptr) return std::nullopt;
  const std::span<const float> weight = context_.weights.vector(norm->weight);
  const int width = context_.whole(norm->out.buffer).width;
  if (std::ssize(weight) != width || width > FusedNorm::kMostColumns) return std::nullopt;

  // It may not take the shared memory from products that are still to read it.
  const auto later = context_.operations.subspan(context_.position + 1);
  const auto reader = std::ranges::find_if(later, [](const Operation& one) { return reading_of(one).has_value(); });
  if (reader == later.end() || served_.contains(&*reader)) return std::nullopt;
  const OperandRoom room = share(norm->out.buffer, context_.position + 1);
  if (!room.needs.any()) return std::nullopt;

  const auto command = [norm = *norm, weight, room](const Recording& step) {
    const Rows in = step.rows(norm.in);
    const Rows out = step.rows(norm.out);
    launch_norm_and_quantize(step.stream, {in.data, in.stride, in.width}, out.count,
                             {weight.data(), norm.epsilon, out.data, out.stride}, room.in(step));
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
                         product.out);
}

Command ProductCompiler::compile(const op::GatedMatMul& product) {
  return compile_product({.weights = {product.up}, .gates = {product.gate}, .gating = product.gating},
                         context_.whole(product.in), product.out);
}

Command ProductCompiler::compile(const op::HeadMatMul& product) {
  return compile_product({.weights = product.weights}, product.in, product.out);
}

Command ProductCompiler::compile_product(const ProductPlan::Matrices& matrices, ColumnSlice in, BufferId out) {
  const ProductPlan plan(context_, matrices);
  const std::size_t heads = matrices.weights.size();
  context_.token_weight_bytes += heads * plan.bytes_each();
  const Input input = context_.peek<op::HeadMatMul>(0) == nullptr
                          ? shared_input(in.buffer)
                          : own_input(plan.needs(), heads * context_.workspace.most_rows(in.buffer),
                                      static_cast<int>(in.width / heads));
  return [plan, input, in, out](const Recording& step) {
    const Rows values = step.rows(in);
    plan.run(step.stream,
             {values, input.prepare(step, plan.input(values), values.count), step.rows(out), values.count});
  };
}

Command ProductCompiler::compile(const op::Experts& experts) {
  ProductPlan::Matrices ups{.of = ProductPlan::Of::experts, .gating = experts.gating};
  ProductPlan::Matrices downs{.of = ProductPlan::Of::experts};
  for (const auto& [gate, up, down] : experts.experts) {
    ups.gates.push_back(gate);
    ups.weights.push_back(up);
    downs.weights.push_back(down);
  }
  const ProductPlan up(context_, ups);
  const ProductPlan down(context_, downs);
  const Routing& routing = experts.routing;
  context_.token_weight_bytes += routing.chosen * (up.bytes_each() + down.bytes_each());

  const auto vector = [&](std::optional<VectorId> id) { return id ? context_.weights.vector(*id).data() : nullptr; };
  const Router kind{.sigmoid = routing.scoring == Routing::Scoring::sigmoid,
                    .normalized = routing.normalized,
                    .bias = vector(routing.bias),
                    .scales = vector(routing.scales),
                    .groups = routing.groups,
                    .chosen_groups = routing.chosen_groups};

  Workspace& workspace = context_.workspace;
  const std::size_t most_visits = static_cast<std::size_t>(workspace.most_rows(experts.out)) * routing.chosen;
  const Scratch chosen = workspace.borrow(sizeof(int) * most_visits);
  const Scratch weights = workspace.borrow(sizeof(float) * most_visits);
  const Scratch order = workspace.borrow(sizeof(int) * most_visits);
  const Scratch jobs = workspace.borrow(sizeof(ExpertJob) * most_visits);
  const int width = context_.whole(experts.out).width;
  const Scratch inner = workspace.borrow(sizeof(float) * most_visits * padded_width(experts.inner));
  const Scratch results = workspace.borrow(sizeof(float) * most_visits * padded_width(width));
  const Input outer_input = shared_input(experts.in);
  const Input inner_input = own_input(down.needs(), most_visits, experts.inner);

  return [=](const Recording& step) {
    const Rows in = step.rows(experts.in);
    if (in.count == 0) return;
    const int count = static_cast<int>(experts.experts.size());
    const int visit_count = in.count * experts.routing.chosen;
    const JobShape shape(in.count, experts.routing.chosen, count);
    const Visits visits{experts.routing.chosen, step.at<int>(chosen), step.at<float>(weights), step.at<int>(order),
                        step.at<ExpertJob>(jobs)};
    Router router = kind;
    router.scores = step.rows(experts.scores);
    router.scores.width = count;
    router.visits = visits;
    launch_route(step.stream, router);
    if (in.count > 1) launch_group_visits(step.stream, {visits, visit_count, count, shape.visits, shape.count});

    const auto multiply = [&](const ProductPlan& plan, const Input& input, const Rows& from, const Rows& to) {
      plan.run(step.stream, {from, input.prepare(step, plan.input(from), from.count), to, shape.visits, visits.jobs,
                             shape.count, visits.order, to.count / from.count});
    };
    const Rows inner_rows{step.at<float>(inner), visit_count, experts.inner, padded_width(experts.inner)};
    const Rows result_rows{step.at<float>(results), visit_count, width, padded_width(width)};
    multiply(up, outer_input, in, inner_rows);
    multiply(down, inner_input, inner_rows, result_rows);
    launch_sum_experts(step.stream, {visits, result_rows, step.rows(experts.out), experts.accumulate});
  };
}

}  // namespace quire::cuda
