#include "backend/cpu/products.h"

#include <bit>
#include <cstdint>
#include <numeric>

#include "base/step.h"

namespace quire::cpu {
namespace {

using Result = PanelProduct::Result;

/// The fewest multiplications that are worth handing to another thread.
constexpr int kTaskProducts = 1 << 15;

template <typename Element>
Element* at_least(std::vector<Element>& scratch, std::size_t size) {
  if (scratch.size() < size) scratch.resize(size);
  return scratch.data();
}

Rows scratch_rows(std::vector<float>& scratch, int count, int width) {
  const std::size_t stride = padded_width(width);
  return {at_least(scratch, count * stride), count, width, stride};
}

/// An integer that orders as `value` does, and gives even NaN a place.
std::int32_t sort_key(float value) {
  const auto bits = std::bit_cast<std::int32_t>(value);
  return bits < 0 ? -(bits & 0x7FFFFFFF) : bits;
}

}  // namespace

void Products::run(const op::MatMul& operation, const Rows& in, const Rows& out) {
  prepare(in, operation.weight);
  const Job job{.matrix = operation.weight, .count = in.count};
  multiply({&job, 1}, out, operation.accumulate ? Result::add : Result::store);
}

void Products::run(const op::GatedMatMul& operation, const Rows& in, const Rows& out) {
  prepare(in, operation.gate);
  const Job job{.matrix = operation.up, .gate = operation.gate, .count = in.count};
  multiply({&job, 1}, out, Result::gate, operation.gating);
}

void Products::run(const op::Experts& operation, const Rows& in, const Rows& scores, const Rows& out) {
  const op::Experts::Expert& any = operation.experts.front();
  const int visits = in.count * operation.chosen;
  route(scores, operation.chosen);
  const auto list_jobs = [&](const auto& make_job) {
    expert_jobs_.clear();
    for (int expert = 0, first = 0; expert < scores.width; first = expert_ends_[expert++]) {
      if (const int count = expert_ends_[expert] - first; count > 0) {
        expert_jobs_.push_back(make_job(operation.experts[expert], first, count));
      }
    }
    return std::span<const Job>(expert_jobs_);
  };

  prepare(in, any.gate);
  routed_inputs_.resize(visits);
  for (int visit = 0; visit < visits; ++visit) routed_inputs_[routes_[visit].place] = inputs_[visit / operation.chosen];
  inputs_.swap(routed_inputs_);
  const Rows hidden = scratch_rows(expert_hidden_, visits, matrix(any.gate).rows);
  multiply(
      list_jobs([](const auto& expert, int first, int count) { return Job{expert.up, expert.gate, first, count}; }),
      hidden, Result::gate, operation.gating);

  prepare(hidden, any.down);
  const Rows results = scratch_rows(expert_out_, visits, out.width);
  multiply(list_jobs([](const auto& expert, int first, int count) { return Job{expert.down, {}, first, count}; }),
           results, Result::store);

  threads_.for_each(out.count, out.grain(), [&](int row) {
    for (const Route& visit : std::span(routes_).subspan(row * operation.chosen, operation.chosen)) {
      kernels_.add_scaled(results[visit.place], visit.weight, out.width, out[row]);
    }
  });
}

void Products::route(const Rows& scores, int chosen) {
  routes_.clear();
  expert_order_.resize(scores.width);
  route_weights_.resize(chosen);
  expert_ends_.assign(scores.width, 0);
  for (int row = 0; row < scores.count; ++row) {
    std::iota(expert_order_.begin(), expert_order_.end(), 0);
    std::ranges::partial_sort(expert_order_, expert_order_.begin() + chosen, {},
                              [&](int expert) { return std::pair(-sort_key(scores[row][expert]), expert); });
    for (int rank = 0; rank < chosen; ++rank) route_weights_[rank] = scores[row][expert_order_[rank]];
    kernels_.softmax(route_weights_.data(), chosen);
    for (int rank = 0; rank < chosen; ++rank) {
      routes_.push_back({.expert = expert_order_[rank], .weight = route_weights_[rank]});
      ++expert_ends_[expert_order_[rank]];
    }
  }
  // A counting sort: the counts become starts, and each start moves on to its end.
  std::exclusive_scan(expert_ends_.begin(), expert_ends_.end(), expert_ends_.begin(), 0);
  for (Route& visit : routes_) visit.place = expert_ends_[visit.expert]++;
}

void Products::prepare(const Rows& in, MatrixId weights) {
  const WeightFormat format = matrix(weights).format;
  inputs_.resize(in.count);
  if (is_float(format)) {
    for (int row = 0; row < in.count; ++row) inputs_[row] = in[row];
    return;
  }
  const std::size_t blocks = matrix(weights).blocks();
  ActivationBlock* quantized = at_least(quantized_, in.count * blocks);
  for (int row = 0; row < in.count; ++row) inputs_[row] = quantized + row * blocks;
  threads_.for_each(in.count, in.grain(),
                    [&](int row) { kernels_.quantize(in[row], blocks, format, quantized + row * blocks); });
}

void Products::multiply(std::span<const Job> jobs, const Rows& out, Result result, const Gating& gating) {
  if (out.count == 0) return;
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
                         .gating = gating};
    if (job.gate) {
      product.matrix = &matrix(*job.gate);
      kernels_.multiply(product);
    }
    product.matrix = &matrix(job.matrix);
    product.result = result;
    kernels_.multiply(product);
  });
}

}  // namespace quire::cpu
