#include "backend/cpu/expert_products.h"

#include <functional>

#include "base/error.h"

namespace quire::cpu {

void ExpertProducts::run(const op::Experts& layer, std::span<const Visits> visits, std::span<const int> sources,
                         const Rows& in, const Rows& results) {
  using Expert = op::Experts::Expert;
  if (visits.empty()) return;
  ups_.clear();
  downs_.clear();
  for (const auto& [index, first, count] : visits) {
    const Expert& expert = layer.experts[index];
    ups_.push_back({expert.up, expert.gate, first, count});
    downs_.push_back({expert.down, {}, first, count});
  }
  const auto multiply = [&] {
    products_.read_ahead(ups_);
    products_.read_ahead(downs_);
    const Rows hidden = Rows::in(hidden_, results.count, layer.inner);
    const Expert& any = layer.experts[visits.front().expert];
    products_.multiply(
        ups_, any.in_order ? reorder(layer, visits, &Expert::in_order, in, sources) : in, hidden,
        {.sources = any.in_order ? std::span<const int>() : sources, .gating = layer.gating, .was_read_ahead = true});
    products_.multiply(downs_, any.inner_order ? reorder(layer, visits, &Expert::inner_order, hidden, {}) : hidden,
                       results, {.was_read_ahead = true});
  };
  weights_.with_experts(layer, visits, std::cref(multiply));  // A copy of it would be allocated.
}

Rows ExpertProducts::reorder(const op::Experts& layer, std::span<const Visits> visits, Order order, const Rows& in,
                             std::span<const int> sources) {
  const Rows out = Rows::in(reordered_, visits.back().first + visits.back().count, in.width);
  threads_.for_each(out.count, out.grain(), [&](int place) {
    const int expert = std::prev(std::ranges::upper_bound(visits, place, {}, &Visits::first))->expert;
    const std::optional<VectorId>& columns = layer.experts[expert].*order;
    if (!columns) panic("only some experts have an order for their columns");
    const float* from = in[sources.empty() ? place : sources[place]];
    float* end = std::ranges::transform(weights_.vectors()[columns->value()], out[place], [&](float column) {
                   return from[static_cast<int>(column)];
                 }).out;
    std::fill(end, out[place] + out.stride, 0.0F);
  });
  return out;
}

}  // namespace quire::cpu
