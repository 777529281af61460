#include "models/mixture.h"

namespace quire {
namespace {

/// A projection for each expert.
struct Projections {
  std::vector<Projection> gates;
  std::vector<Projection> ups;
  std::vector<Projection> downs;
};

/// The tensors of one layer's experts.
class StoredExperts {
 public:
  StoredExperts(const Layer& layer, const std::string& module, const MoeConfig& mixture, bool bias)
      : weights_(layer.recorder.weights()),
        outer_(layer.prefix + module),
        names_(mixture.names),
        wide_{mixture.count, mixture.inner, mixture.width == 0 ? layer.decoder.hidden : mixture.width, bias},
        narrow_{mixture.count, wide_.columns, mixture.inner, bias} {}

  int width() const { return wide_.columns; }

  Projections read() const {
    const MlpNames usual = names_.ungated() ? names_ : MlpNames();
    const MlpNames mlx = names_.ungated() ? MlpNames{"fc1", "fc1", "fc2"} : usual;
    if (has("switch_mlp.", mlx.gate)) return stacked("switch_mlp.", mlx);
    for (const char* module : {"experts.switch_glu.", "experts."}) {
      if (has(module, usual.gate)) return stacked(module, usual);
    }
    if (has("experts.", "gate_up_proj")) return fused("experts.gate_up_proj", "experts.down_proj");
    if (has("experts.0.", usual.gate)) return one_by_one(usual);
    if (has("experts.0.", names_.gate)) return one_by_one(names_);
    // None was found, as when there is only a config to go by.
    if (weights_.method() == Quantization::Method::mlx) return stacked(wide_.bias ? "experts." : "switch_mlp.", mlx);
    return names_.fused ? fused(names_.gate, names_.down) : one_by_one(names_);
  }

 private:
  std::string name(std::string_view module, std::string_view matrix) const {
    return fmt::format("{}{}{}", outer_, module, matrix);
  }

  bool has(std::string_view module, std::string_view matrix) const {
    return weights_.has(name(module, matrix)) || weights_.has(name(module, matrix) + ".weight");
  }

  Projections stacked(std::string_view module, const MlpNames& names) const {
    return {weights_.stacked(name(module, names.gate), wide_), weights_.stacked(name(module, names.up), wide_),
            weights_.stacked(name(module, names.down), narrow_)};
  }

  Projections one_by_one(const MlpNames& names) const {
    Projections found;
    for (int expert = 0; expert < wide_.count; ++expert) {
      const auto linear = [&](std::string_view matrix, const Weights::Stack& stack) {
        return weights_.linear(name(fmt::format("experts.{}.", expert), matrix), stack.rows, stack.columns, stack.bias);
      };
      found.gates.push_back(linear(names.gate, wide_));
      found.ups.push_back(linear(names.up, wide_));
      found.downs.push_back(linear(names.down, narrow_));
    }
    return found;
  }

  /// Only the shapes say whether the two tensors are transposed. One of them may be square, but never both.
  Projections fused(std::string_view gate_up, std::string_view down) const {
    const Weights::Stack both{wide_.count, 2 * wide_.rows, wide_.columns, wide_.bias};
    const auto fits_transposed = [&](std::string_view matrix, const Weights::Stack& stack) {
      return weights_.shape(name("", matrix)) == Weights::Shape{stack.count, stack.columns, stack.rows};
    };
    const bool transposed = fits_transposed(gate_up, both) && fits_transposed(down, narrow_);
    const auto matrices = [&](std::string_view matrix, const Weights::Stack& stack) {
      return transposed ? weights_.stacked_transposed(name("", matrix), stack)
                        : weights_.stacked(name("", matrix), stack);
    };
    Projections found;
    for (const Projection& expert : matrices(gate_up, both)) {
      found.gates.push_back(expert.take(0, wide_.rows));
      found.ups.push_back(expert.take(wide_.rows, wide_.rows));
    }
    found.downs = matrices(down, narrow_);
    return found;
  }

  Weights& weights_;
  std::string outer_;
  MlpNames names_;
  Weights::Stack wide_;
  Weights::Stack narrow_;
};

}  // namespace

BufferId record_router(const Layer& layer, BufferId in, const std::vector<Projection>& rows) {
  return layer.recorder.project(in, rows, "expert scores", Recorder::Precision::as_stored);
}

std::vector<op::Experts::Expert> load_experts(const Layer& layer, const std::string& module, const MoeConfig& mixture,
                                              bool bias) {
  const StoredExperts stored(layer, module, mixture, bias);
  const auto [gates, ups, downs] = stored.read();
  std::vector<op::Experts::Expert> experts(mixture.count);
  for (int expert = 0; expert < mixture.count; ++expert) {
    const Projection& up = mixture.names.ungated() ? gates[expert] : ups[expert];
    experts[expert] = layer.recorder.expert(gates[expert], up, downs[expert], stored.width());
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
