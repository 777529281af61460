#include "engine/pooler.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "spec/step.h"

namespace quire {
namespace {

double dot_product(std::span<const float> left, std::span<const float> right) {
  const auto multiply = [](double one, double other) { return one * other; };
  return std::inner_product(left.begin(), left.end(), right.begin(), 0.0, std::plus(), multiply);
}

std::vector<float> through(const HeadLayer& layer, std::span<const float> inputs) {
  std::vector<float> outputs(layer.bias.size());
  for (std::size_t row = 0; row < outputs.size(); ++row) {
    const double sum = layer.bias[row] + dot_product(inputs, std::span(layer.weights).subspan(row * inputs.size()));
    outputs[row] = static_cast<float>(layer.has_tanh ? std::tanh(sum) : sum);
  }
  return outputs;
}

}  // namespace

void Pooler::add(std::span<const float> rows, int first) {
  const bool takes_largest = pooling_.mode == Pooling::Mode::max;
  if (pooled_.empty()) pooled_.assign(width_, takes_largest ? -HUGE_VAL : 0);
  for (int token = first; !rows.empty(); ++token, rows = rows.subspan(padded_width(width_))) {
    const double weight = pooling_.mode == Pooling::Mode::weighted_mean ? token + 1 : 1;
    weight_ += weight;
    if (takes_largest) {
      for (int at = 0; at < width_; ++at) pooled_[at] = std::max<double>(rows[at], pooled_[at]);
    } else {
      for (int at = 0; at < width_; ++at) pooled_[at] += weight * rows[at];
    }
  }
}

std::vector<float> Pooler::result() const {
  using enum Pooling::Mode;
  const double divisor = pooling_.mode == max ? 1 : pooling_.mode == mean_sqrt_length ? std::sqrt(weight_) : weight_;
  std::vector<float> vector(pooled_.size());
  std::ranges::transform(pooled_, vector.begin(), [&](double sum) { return static_cast<float>(sum / divisor); });
  for (const HeadLayer& layer : head_) vector = through(layer, vector);
  if (pooling_.normalizes) normalize(vector);
  return vector;
}

void normalize(std::span<float> vector) {
  const double length = std::sqrt(dot_product(vector, vector));
  if (length == 0) return;
  for (float& value : vector) value = static_cast<float>(value / length);
}

}  // namespace quire
