#include "models/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "models/config_values.h"

namespace quire {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

/// A frequency that is slowed by `factor` to the extent `share`, from 0 to 1.
double slowed(double frequency, double factor, double share) {
  return std::lerp(frequency, frequency / factor, std::clamp(share, 0.0, 1.0));
}

/// Slows the pairs that turn only a few times within the original context.
void scale_as_llama3(Rope& rope, const Config& parameters, int context) {
  const double factor = read_positive(parameters, "factor");
  const double original = read_positive(parameters, "original_max_position_embeddings", context);
  const double low = read_positive(parameters, "low_freq_factor");
  const double high = read_positive(parameters, "high_freq_factor");
  for (double& frequency : rope.frequencies) {
    const double turns = original * frequency / kTurn;
    frequency = slowed(frequency, factor, turns >= high ? 0 : turns <= low ? 1 : (high - turns) / (high - low));
  }
}

/// The same idea, with a ramp over the pairs' numbers, and a larger magnitude to keep attention sharp.
void scale_as_yarn(Rope& rope, const Config& parameters, double theta, int context) {
  const double original = read_positive(parameters, "original_max_position_embeddings", context);
  const double factor = read_positive(parameters, "factor", context / original);
  const auto pair_with = [&](double turns) {
    return rope.head_dim() * std::log(original / (turns * kTurn)) / (2 * std::log(theta));
  };
  double first = pair_with(read_positive(parameters, "beta_fast", 32));
  double last = pair_with(read_positive(parameters, "beta_slow", 1));
  if (parameters.get("truncate", true)) {
    first = std::floor(first);
    last = std::ceil(last);
  }
  first = std::max(first, 0.0);
  last = std::min<double>(last, rope.head_dim() - 1);
  for (int pair = 0; pair < std::ssize(rope.frequencies); ++pair) {
    rope.frequencies[pair] =
        slowed(rope.frequencies[pair], factor, (pair - first) / (last == first ? 0.001 : last - first));
  }

  const auto gain = [&](double weight) { return factor <= 1 ? 1 : 0.1 * weight * std::log(factor) + 1; };
  const double own = parameters.get("mscale", 0.0);
  const double overall = parameters.get("mscale_all_dim", 0.0);
  rope.magnitude =
      read_positive(parameters, "attention_factor", own != 0 && overall != 0 ? gain(own) / gain(overall) : gain(1));
}

}  // namespace

Rope Rope::read(const std::optional<Config>& parameters, const Defaults& defaults) {
  const double theta = parameters ? read_positive(*parameters, "rope_theta", defaults.theta) : defaults.theta;
  Rope rope;
  for (int dim = 0; dim < defaults.head_dim; dim += 2) {
    rope.frequencies.push_back(std::pow(theta, -static_cast<double>(dim) / defaults.head_dim));
  }
  if (!parameters) return rope;

  if (parameters->get("partial_rotary_factor", 1.0) != 1) parameters->reject("partial_rotary_factor", "must be 1");
  const std::string_view key = parameters->find<std::string>("rope_type") ? "rope_type" : "type";
  const auto type = parameters->get<std::string>(key, "default");
  if (type == "linear") {
    for (double& frequency : rope.frequencies) frequency /= read_positive(*parameters, "factor");
  } else if (type == "llama3") {
    scale_as_llama3(rope, *parameters, defaults.context);
  } else if (type == "yarn") {
    scale_as_yarn(rope, *parameters, theta, defaults.context);
  } else if (type != "default" && type != "dynamic") {  // Dynamic scaling starts only beyond the model's context.
    parameters->reject(
        key, fmt::format("is '{}', but the supported rope types are default, dynamic, linear, llama3 and yarn", type));
  }
  return rope;
}

void Rope::fill(Position position, std::span<float> out) const {
  for (std::size_t pair = 0; pair < frequencies.size(); ++pair) {
    const double angle = position.value() * frequencies[pair];
    out[pair] = static_cast<float>(std::cos(angle) * magnitude);
    out[frequencies.size() + pair] = static_cast<float>(std::sin(angle) * magnitude);
  }
}

}  // namespace quire
