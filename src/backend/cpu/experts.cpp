#include "backend/cpu/experts.h"

#include <numeric>

namespace quire::cpu {

void Experts::run(const op::Experts& operation, const Rows& in, const Rows& scores, const Rows& out) {
  const int visits = in.count * operation.chosen;
  route(scores, operation.chosen);
  const auto list_jobs = [&](const auto& make_job) {
    jobs_.clear();
    for (int expert = 0, first = 0; expert < scores.width; first = ends_[expert++]) {
      if (const int count = ends_[expert] - first; count > 0) {
        jobs_.push_back(make_job(operation.experts[expert], first, count));
      }
    }
    return std::span<const Products::Job>(jobs_);
  };
  using Job = Products::Job;

  sources_.resize(visits);
  for (int visit = 0; visit < visits; ++visit) sources_[routes_[visit].place] = visit / operation.chosen;
  const Rows hidden = Rows::in(hidden_, visits, operation.inner);
  products_.multiply(
      list_jobs([](const auto& expert, int first, int count) { return Job{expert.up, expert.gate, first, count}; }), in,
      hidden, {.sources = sources_, .gating = operation.gating});

  const Rows results = Rows::in(results_, visits, out.width);
  products_.multiply(
      list_jobs([](const auto& expert, int first, int count) { return Job{expert.down, {}, first, count}; }), hidden,
      results, {});

  threads_.for_each(out.count, out.grain(), [&](int row) {
    for (const Route& visit : std::span(routes_).subspan(row * operation.chosen, operation.chosen)) {
      kernels_.add_scaled(results[visit.place], visit.weight, out.width, out[row]);
    }
  });
}

void Experts::route(const Rows& scores, int chosen) {
  routes_.clear();
  order_.resize(scores.width);
  weights_.resize(chosen);
  ends_.assign(scores.width, 0);
  for (int row = 0; row < scores.count; ++row) {
    std::iota(order_.begin(), order_.end(), 0);
    std::ranges::partial_sort(order_, order_.begin() + chosen, {},
                              [&](int expert) { return std::pair(-sort_key(scores[row][expert]), expert); });
    for (int rank = 0; rank < chosen; ++rank) weights_[rank] = scores[row][order_[rank]];
    kernels_.softmax(weights_.data(), chosen);
    for (int rank = 0; rank < chosen; ++rank) {
      routes_.push_back({.expert = order_[rank], .weight = weights_[rank]});
      ++ends_[order_[rank]];
    }
  }
  // A counting sort: the counts become starts, and each start moves on to its end.
  std::exclusive_scan(ends_.begin(), ends_.end(), ends_.begin(), 0);
  for (Route& visit : routes_) visit.place = ends_[visit.expert]++;
}

}  // namespace quire::cpu
