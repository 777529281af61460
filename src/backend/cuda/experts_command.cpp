#include "backend/cuda/experts_command.h"

#include <algorithm>

#include "backend/cuda/hybrid_experts.h"
#include "base/error.h"

namespace quire::cuda {
namespace {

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

std::vector<MatrixId> each_experts(const op::Experts& experts, MatrixId op::Experts::Expert::* matrix) {
  std::vector<MatrixId> matrices;
  matrices.reserve(experts.experts.size());
  for (const op::Experts::Expert& expert : experts.experts) matrices.push_back(expert.*matrix);
  return matrices;
}

const float* const* keep_orders(Weights& weights, const op::Experts& experts,
                                std::optional<VectorId> op::Experts::Expert::* order) {
  if (!(experts.experts.front().*order)) return nullptr;
  std::vector<const float*> orders;
  for (const op::Experts::Expert& expert : experts.experts) {
    const std::optional<VectorId>& columns = expert.*order;
    if (!columns) panic("only some experts have an order for their columns");
    orders.push_back(weights.vector(*columns).data());
  }
  return weights.keep(orders).data;
}

}  // namespace

ExpertsCommand::ExpertsCommand(CompileContext& context, OperandPlanner& operands, const op::Experts& experts)
    : experts_(experts),
      hybrid_(is_on_host(experts, context.weights) ? context.hybrid : nullptr),
      up_(context, {.of = ProductPlan::Of::experts,
                    .weights = each_experts(experts, &Expert::up),
                    .gates = each_experts(experts, &Expert::gate),
                    .gating = experts.gating}),
      down_(context, {.of = ProductPlan::Of::experts, .weights = each_experts(experts, &Expert::down)}),
      in_orders_(keep_orders(context.weights, experts, &Expert::in_order)),
      inner_orders_(keep_orders(context.weights, experts, &Expert::inner_order)) {
  const Routing& routing = experts.routing;
  context.token_weight_bytes += routing.chosen * (up_.bytes_each() + down_.bytes_each());
  if (routing.bias) bias_ = context.weights.vector(*routing.bias).data();
  if (routing.scales) scales_ = context.weights.vector(*routing.scales).data();

  Workspace& workspace = context.workspace;
  const std::size_t visits = static_cast<std::size_t>(workspace.most_rows(experts.out)) * routing.chosen;
  chosen_ = workspace.borrow(sizeof(int) * visits);
  weights_ = workspace.borrow(sizeof(float) * visits);
  order_ = workspace.borrow(sizeof(int) * visits);
  jobs_ = workspace.borrow(sizeof(ExpertJob) * visits);
  inner_ = workspace.borrow(sizeof(float) * visits * padded_width(experts.inner));
  results_ = workspace.borrow(sizeof(float) * visits * padded_width(context.whole(experts.out).width));
  const int columns = context.whole(experts.in).width;
  const Expert& first = experts.experts.front();
  if (first.in_order || first.inner_order) {
    reordered_ = workspace.borrow(sizeof(float) * visits * padded_width(std::max(columns, experts.inner)));
  }
  std::vector<MatrixId> readers = each_experts(experts, &Expert::up);
  std::ranges::copy(each_experts(experts, &Expert::gate), std::back_inserter(readers));
  up_operands_ = first.in_order ? operands.own_input(readers, visits, columns) : operands.shared_input(experts.in);
  down_operands_ = operands.own_input(each_experts(experts, &Expert::down), visits, experts.inner);
}

void ExpertsCommand::operator()(const Recording& step) const {
  const Rows in = step.rows(experts_.in);
  const Rows out = step.rows(experts_.out);
  if (in.count == 0) return;
  const Routing& routing = experts_.routing;
  const int count = static_cast<int>(experts_.experts.size());
  const int visit_count = in.count * routing.chosen;
  const JobShape shape(in.count, routing.chosen, count);
  const Visits visits{routing.chosen, step.at<int>(chosen_), step.at<float>(weights_), step.at<int>(order_),
                      step.at<ExpertJob>(jobs_)};

  launch_route(step.stream, {.scores = step.rows({experts_.scores, 0, count}),
                             .sigmoid = routing.scoring == Routing::Scoring::sigmoid,
                             .normalized = routing.normalized,
                             .bias = bias_,
                             .scales = scales_,
                             .groups = routing.groups,
                             .chosen_groups = routing.chosen_groups,
                             .visits = visits});
  if (in.count > 1) launch_group_visits(step.stream, {visits, visit_count, count, shape.visits, shape.count});

  const auto in_order = [&](const float* const* orders, const Rows& from) {
    if (orders == nullptr) return from;
    const Rows to{step.at<float>(reordered_), visit_count, from.width, padded_width(from.width)};
    launch_reorder_columns(step.stream, {visits, orders, from, to});
    return to;
  };
  const Rows inner{step.at<float>(inner_), visit_count, experts_.inner, padded_width(experts_.inner)};
  const Rows results{step.at<float>(results_), visit_count, out.width, out.stride};

  // `multiply` may run many times or never, and later commands may count on the input having been quantised.
  const OperandSource up_operands =
      in_orders_ == nullptr ? up_operands_.prepared(step, {in.data, in.count, in.stride, in.width}) : up_operands_;
  const auto multiply = [&](const ExpertPlace* places) {
    const auto run = [&](const ProductPlan& plan, const OperandSource& operands, const Rows& from, const Rows& to) {
      plan.run(step, from, operands, to,
               ExpertJobs{visits.jobs, shape.count, shape.visits, visits.order, to.count / from.count, places});
    };
    run(up_, up_operands, in_order(in_orders_, in), inner);
    run(down_, down_operands_, in_order(inner_orders_, inner), results);
  };
  if (hybrid_ == nullptr) {
    multiply(nullptr);
  } else {
    hybrid_->run(experts_, {visits.experts, in, results, std::ref(multiply)});
  }
  launch_sum_experts(step.stream, {visits, results, out, experts_.accumulate});
}

}  // namespace quire::cuda
