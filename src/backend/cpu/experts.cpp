#include "backend/cpu/experts.h"

#include <limits>
#include <numeric>

namespace quire::cpu {
namespace {

constexpr float kNever = -std::numeric_limits<float>::infinity();

/// The fewest rows whose routing is worth handing to another thread.
constexpr int kTaskRows = 8;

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

void Experts::Choice::reserve(int experts) {
  order.reserve(experts);
  groups.reserve(experts);
  for (std::vector<float>* floats : {&weights, &scores, &merits}) floats->reserve(experts);
}

void Experts::Choice::drop_worse_groups(const Routing& routing) {
  const int size = static_cast<int>(merits.size()) / routing.groups;
  const auto members = [&](int group) { return std::span(merits).subspan(group * size, size); };
  groups.clear();
  for (int group = 0; group < routing.groups; ++group) {
    float best = kNever;
    float second = kNever;
    for (const float merit : members(group)) {
      second = std::max(second, std::min(best, merit));
      best = std::max(best, merit);
    }
    groups.emplace_back(-sort_key(best + second), group);
  }
  std::ranges::sort(groups);
  for (const auto& worse : std::span(groups).subspan(routing.chosen_groups)) {
    std::ranges::fill(members(worse.second), kNever);
  }
}

void Experts::choose(const Routing& routing, const float* scores, const float* bias, Choice& choice) const {
  auto& [order, weights, all_scores, merits, groups] = choice;
  const int count = static_cast<int>(ends_.size());
  const bool sigmoid = routing.scoring == Routing::Scoring::sigmoid;
  all_scores.assign(scores, scores + count);
  if (sigmoid) kernels_.activate(scores, Activation::sigmoid, nullptr, count, all_scores.data());
  merits = all_scores;
  if (bias != nullptr) kernels_.add_scaled(bias, 1, count, merits.data());
  if (routing.chosen_groups < routing.groups) choice.drop_worse_groups(routing);

  order.resize(count);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::partial_sort(order, order.begin() + routing.chosen, {},
                            [&](int expert) { return std::pair(-sort_key(choice.merits[expert]), expert); });

  if (!sigmoid && !routing.normalized) kernels_.softmax(all_scores.data(), count);
  weights.clear();
  for (int rank = 0; rank < routing.chosen; ++rank) weights.push_back(all_scores[order[rank]]);
  if (!routing.normalized) return;
  if (!sigmoid) return kernels_.softmax(weights.data(), routing.chosen);
  const float total = std::accumulate(weights.begin(), weights.end(), 1e-20F);
  for (float& weight : weights) weight /= total;
}

void Experts::route(const Routing& routing, const Inputs& inputs) {
  const int rows = inputs.scores.count;
  routes_.resize(static_cast<std::size_t>(rows) * routing.chosen);
  for (Choice& choice : choices_) choice.reserve(static_cast<int>(ends_.size()));
  threads_.run(divide_up(rows, kTaskRows), [&](int task, int thread) {
    Choice& choice = choices_[thread];
    for (int row = task * kTaskRows; row < std::min(rows, (task + 1) * kTaskRows); ++row) {
      choose(routing, inputs.scores[row], inputs.bias, choice);
      for (int rank = 0; rank < routing.chosen; ++rank) {
        const int expert = choice.order[rank];
        const float scale = inputs.scales == nullptr ? 1 : inputs.scales[expert];
        routes_[row * routing.chosen + rank] = {expert, choice.weights[rank] * scale};
      }
    }
  });
  for (const Route& visit : routes_) ++ends_[visit.expert];
  // A counting sort: the counts become starts, and each start moves on to its end.
  std::exclusive_scan(ends_.begin(), ends_.end(), ends_.begin(), 0);
  for (Route& visit : routes_) visit.place = ends_[visit.expert]++;
}

}  // namespace quire::cpu
