#include "models/mixture.h"

namespace quire {
namespace {

/// A projection for each expert.
struct Projections {
  std::vector<Projection> gates;
  std::vector<Projection> ups;
  std::vector<Projection> downs;
};

Projections read_projections(const Layer& layer, const std::string& module, const MoeConfig& mixture, bool bias) {
  Weights& weights = layer.recorder.weights();
  const std::string outer = layer.prefix + module;
  const int hidden = layer.decoder.hidden;
  const Weights::Stack wide{mixture.count, mixture.inner, hidden, bias};
  const Weights::Stack narrow{mixture.count, hidden, mixture.inner, bias};
  const auto stacked = [&](const std::string& name) {
    return Projections{weights.stacked(name + "gate_proj", wide), weights.stacked(name + "up_proj", wide),
                       weights.stacked(name + "down_proj", narrow)};
  };
  for (const char* name : {"switch_mlp.", "experts.switch_glu.", "experts."}) {
    if (weights.has(outer + name + "gate_proj.weight")) return stacked(outer + name);
  }

  Projections found;
  const std::string fused = outer + "experts.gate_up_proj";
  if (weights.has(fused) || weights.has(fused + ".weight")) {
    for (const Projection& both : weights.stacked(fused, {mixture.count, 2 * mixture.inner, hidden, bias})) {
      found.gates.push_back(both.take(0, mixture.inner));
      found.ups.push_back(both.take(mixture.inner, mixture.inner));
    }
    found.downs = weights.stacked(outer + "experts.down_proj", narrow);
    return found;
  }
  if (weights.method() == Quantization::Method::mlx) return stacked(outer + (bias ? "experts." : "switch_mlp."));
  for (int expert = 0; expert < mixture.count; ++expert) {
    const std::string name = fmt::format("{}experts.{}.", outer, expert);
    found.gates.push_back(weights.linear(name + "gate_proj", mixture.inner, hidden, bias));
    found.ups.push_back(weights.linear(name + "up_proj", mixture.inner, hidden, bias));
    found.downs.push_back(weights.linear(name + "down_proj", hidden, mixture.inner, bias));
  }
  return found;
}

}  // namespace

BufferId record_router(const Layer& layer, BufferId in, const std::vector<Projection>& rows) {
  return layer.recorder.project(in, rows, "expert scores", Recorder::Precision::as_stored);
}

std::vector<op::Experts::Expert> load_experts(const Layer& layer, const std::string& module, const MoeConfig& mixture,
                                              bool bias) {
  const auto [gates, ups, downs] = read_projections(layer, module, mixture, bias);
  Recorder& recorder = layer.recorder;
  std::vector<op::Experts::Expert> experts(mixture.count);
  for (int expert = 0; expert < mixture.count; ++expert) {
    experts[expert] = {recorder.matrix({gates[expert]}, layer.decoder.hidden),
                       recorder.matrix({ups[expert]}, layer.decoder.hidden),
                       recorder.matrix({downs[expert].with_extra_bits(1)}, mixture.inner)};
  }
  return experts;
}

void record_experts(const Layer& layer, const MoeConfig& mixture, std::vector<op::Experts::Expert> experts,
                    const ExpertBuffers& buffers) {
  layer.recorder.add(op::Experts{.in = buffers.in,
                                 .scores = buffers.scores,
                                 .routing = mixture.routing,
                                 .inner = mixture.inner,
                                 .experts = std::move(experts),
                                 .gating = layer.decoder.gating,
                                 .out = buffers.out,
                                 .accumulate = buffers.out == layer.hidden});
}

}  // namespace quire
