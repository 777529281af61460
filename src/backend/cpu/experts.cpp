#include "backend/cpu/experts.h"

#include <limits>
#include <numeric>

namespace quire::cpu {
namespace {

constexpr float kNever = -std::numeric_limits<float>::infinity();

}  // namespace

void Experts::run(const op::Experts& operation, const Inputs& inputs, const Rows& out) {
  const Rows& in = inputs.in;
  const int chosen = operation.routing.chosen;
  const int visits = in.count * chosen;
  ends_.assign(operation.experts.size(), 0);
  route(operation.routing, inputs);
  visits_.clear();
  for (int expert = 0, first = 0; expert < std::ssize(ends_); first = ends_[expert++]) {
    if (ends_[expert] > first) visits_.push_back({expert, first, ends_[expert] - first});
  }
  sources_.resize(visits);
  for (int visit = 0; visit < visits; ++visit) sources_[routes_[visit].place] = visit / chosen;
  const Rows results = Rows::in(results_, visits, out.width);
  products_.run(operation, visits_, sources_, in, results);

  threads_.for_each(out.count, out.grain(), [&](int row) {
    if (!operation.accumulate) std::fill_n(out[row], out.width, 0.0F);
    for (const Route& visit : std::span(routes_).subspan(row * chosen, chosen)) {
      kernels_.add_scaled(results[visit.place], visit.weight, out.width, out[row]);
    }
  });
}

void Experts::drop_worse_groups(const Routing& routing) {
  const int size = static_cast<int>(merits_.size()) / routing.groups;
  const auto members = [&](int group) { return std::span(merits_).subspan(group * size, size); };
  groups_.clear();
  for (int group = 0; group < routing.groups; ++group) {
    float best = kNever;
    float second = kNever;
    for (const float merit : members(group)) {
      second = std::max(second, std::min(best, merit));
      best = std::max(best, merit);
    }
    groups_.emplace_back(-sort_key(best + second), group);
  }
  std::ranges::sort(groups_);
  for (const auto& worse : std::span(groups_).subspan(routing.chosen_groups)) {
    std::ranges::fill(members(worse.second), kNever);
  }
}

void Experts::choose(const Routing& routing, const float* scores, const float* bias) {
  const int count = static_cast<int>(ends_.size());
  const bool sigmoid = routing.scoring == Routing::Scoring::sigmoid;
  scores_.assign(scores, scores + count);
  if (sigmoid) kernels_.activate(scores, Activation::sigmoid, nullptr, count, scores_.data());
  merits_ = scores_;
  if (bias != nullptr) kernels_.add_scaled(bias, 1, count, merits_.data());
  if (routing.chosen_groups < routing.groups) drop_worse_groups(routing);

  order_.resize(count);
  std::iota(order_.begin(), order_.end(), 0);
  std::ranges::partial_sort(order_, order_.begin() + routing.chosen, {},
                            [&](int expert) { return std::pair(-sort_key(merits_[expert]), expert); });

  if (!sigmoid && !routing.normalized) kernels_.softmax(scores_.data(), count);
  weights_.clear();
  for (int rank = 0; rank < routing.chosen; ++rank) weights_.push_back(scores_[order_[rank]]);
  if (!routing.normalized) return;
  if (!sigmoid) return kernels_.softmax(weights_.data(), routing.chosen);
  const float total = std::accumulate(weights_.begin(), weights_.end(), 1e-20F);
  for (float& weight : weights_) weight /= total;
}

void Experts::route(const Routing& routing, const Inputs& inputs) {
  routes_.clear();
  for (int row = 0; row < inputs.scores.count; ++row) {
    choose(routing, inputs.scores[row], inputs.bias);
    for (int rank = 0; rank < routing.chosen; ++rank) {
      const int expert = order_[rank];
      routes_.push_back({expert, weights_[rank] * (inputs.scales == nullptr ? 1 : inputs.scales[expert])});
      ++ends_[expert];
    }
  }
  // A counting sort: the counts become starts, and each start moves on to its end.
  std::exclusive_scan(ends_.begin(), ends_.end(), ends_.begin(), 0);
  for (Route& visit : routes_) visit.place = ends_[visit.expert]++;
}

}  // namespace quire::cpu
