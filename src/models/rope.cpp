#include "models/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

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
  // YaRN's own code has `attn_factor`, which multiplies the gain; `transformers` has one that replaces it.
  const double multiplier =
      parameters.find<double>("attention_factor") ? 1 : read_positive(parameters, "attn_factor", 1);
  const double usual = own != 0 && overall != 0 ? gain(own) / gain(overall) : gain(1);
  rope.magnitude = read_positive(parameters, "attention_factor", usual) * multiplier;
  if (multiplier != 1) rope.revision = 1;
  rope.extended_context = static_cast<int>(std::min<double>(std::round(original * factor), kLongestContext));
}

/// One factor stands for all.
std::vector<double> divided(std::vector<double> frequencies, const Config& parameters, std::string_view key) {
  const auto factors = parameters.get<std::vector<double>>(key);
  if ((factors.size() != 1 && factors.size() != frequencies.size()) ||
      !std::ranges::all_of(factors, [](double factor) { return factor > 0; })) {
    parameters.reject(key, fmt::format("must have {} numbers above 0", frequencies.size()));
  }
  for (std::size_t pair = 0; pair < frequencies.size(); ++pair) frequencies[pair] /= factors[pair % factors.size()];
  return frequencies;
}

/// Slows each pair by a factor of its own, from one list for short contexts and another for long ones.
void scale_as_longrope(Rope& rope, const Config& parameters, const Rope::Defaults& defaults) {
  const int stated = read_size(parameters, "original_max_position_embeddings", defaults.context, kLongestContext);
  rope.short_context = std::max(defaults.original_context != 0 ? defaults.original_context : stated, 2);
  rope.short_frequencies = divided(rope.frequencies, parameters, "short_factor");
  rope.frequencies = divided(rope.frequencies, parameters, "long_factor");
  const double factor = read_positive(parameters, "factor", static_cast<double>(defaults.context) / rope.short_context);
  const double usual = std::sqrt(1 + std::log(std::max(factor, 1.0)) / std::log(rope.short_context));
  rope.magnitude = read_positive(parameters, "attention_factor", usual);
}

}  // namespace

Rope Rope::read(const std::optional<Config>& parameters, const Defaults& defaults) {
  const double theta = parameters ? read_positive(*parameters, "rope_theta", defaults.theta) : defaults.theta;
  const double share =
      parameters ? read_positive(*parameters, "partial_rotary_factor", defaults.share) : defaults.share;
  const std::string_view key = parameters && parameters->find<std::string>("rope_type") ? "rope_type" : "type";
  const auto type = parameters ? parameters->get<std::string>(key, "default") : "default";
  if (parameters && share > 1) parameters->reject("partial_rotary_factor", "must be at most 1");

  // A proportional rope pairs the whole head, and leaves its slowest pairs still.
  const int turning = static_cast<int>(defaults.head_dim * share) / 2 * 2;
  const int paired = type == "proportional" ? defaults.head_dim : turning;
  Rope rope;
  for (int dim = 0; dim < paired; dim += 2) {
    rope.frequencies.push_back(dim < turning ? std::pow(theta, -static_cast<double>(dim) / paired) : 0);
  }
  if (!parameters) return rope;
  parameters->ignore({"type"});

  if (type == "linear" || type == "proportional") {
    const double factor = read_positive(*parameters, "factor", type == "linear" ? 0 : 1);
    for (double& frequency : rope.frequencies) frequency /= factor;
  } else if (type == "llama3") {
    scale_as_llama3(rope, *parameters, defaults.context);
  } else if (type == "longrope" || type == "su" || (type == "yarn" && parameters->mentions("long_factor"))) {
    scale_as_longrope(rope, *parameters, defaults);  // Phi-3's first configs have the other two names.
  } else if (type == "yarn") {
    scale_as_yarn(rope, *parameters, theta, defaults.context);
  } else if (type == "dynamic") {
    parameters->ignore({"factor"});  // It starts to act only beyond the model's context.
  } else if (type != "default" && type != "mrope") {
    parameters->reject(key, fmt::format("is '{}', but the supported rope types are default, dynamic, linear, llama3, "
                                        "longrope, proportional and yarn",
                                        type));
  }
  return rope;
}

void Rope::interleave_axes(const std::optional<Config>& parameters, const std::vector<int>& usual) {
  const std::vector<int> sections = parameters ? parameters->get("mrope_section", usual) : usual;
  if (parameters && sections.size() < 3) parameters->reject("mrope_section", "must have three numbers");
  axes.clear();
  for (int pair = 0; pair < std::ssize(frequencies); ++pair)
    axes.push_back(pair / 3 < sections[pair % 3] ? pair % 3 : 0);
}

void Rope::split_axes(const Config& config, const std::vector<int>& usual) {
  const Config parameters = rope_section(config).value_or(config);
  const std::vector<int> sections = parameters.get("mrope_section", usual);
  if (std::ranges::any_of(sections, [](int pairs) { return pairs < 0; }) ||
      std::reduce(sections.begin(), sections.end(), std::int64_t{0}) != std::ssize(frequencies)) {
    parameters.reject("mrope_section", fmt::format("must add up to a head's {} pairs", frequencies.size()));
  }
  axes.clear();
  for (int section = 0; section < std::ssize(sections); ++section)
    axes.insert(axes.end(), sections[section], section % 3);
}

void Rope::fill(const Place& place, std::span<float> out, bool is_long) const {
  const std::vector<double>& chosen = is_long || short_context == 0 ? frequencies : short_frequencies;
  double scale = magnitude;
  if (growth) {
    const int periods = growth->bound.pinned_position(place[0]).value() / growth->period;
    scale *= 1 + growth->beta * std::log1p(periods);
  }
  for (std::size_t pair = 0; pair < frequencies.size(); ++pair) {
    const double angle = place[axes.empty() ? 0 : axes[pair]].value() * chosen[pair];
    out[pair] = static_cast<float>(std::cos(angle) * scale);
    out[frequencies.size() + pair] = static_cast<float>(std::sin(angle) * scale);
  }
}

}  // namespace quire
