// GPT-OSS: window and full layers by turns, a learned sink for each head, and experts in place of the MLP.

#include "models/config_values.h"
#include "models/families.h"
#include "models/layers.h"

namespace quire::families {
namespace {

/// A tensor that stacks one matrix for each expert: as floats [experts][columns][rows], or as MXFP4 blocks
/// [experts][rows][columns / 32][16 bytes] with their scales.
class StackedMatrices {
 public:
  StackedMatrices(Recorder& recorder, const std::string& name, int experts, int rows, int columns)
      : recorder_(recorder), rows_(rows), columns_(columns), bias_(recorder.floats(name + "_bias", {experts, rows})) {
    if (recorder.find(name + "_blocks") == nullptr || columns % 32 != 0) {
      all_ = recorder.float_rows(name, {experts, columns, rows});
      all_.column_stride = std::exchange(all_.row_stride, 1);
      return;
    }
    all_ = {.format = WeightFormat::mxfp4,
            .data = recorder.tensor(name + "_blocks", {experts, rows, columns / 32, 16}, "U8").bytes.data(),
            .grid = {recorder.tensor(name + "_scales", {experts, rows, columns / 32}, "U8").bytes.data()},
            .row_stride = static_cast<std::size_t>(columns)};
  }

  /// Every `step`th row of one expert's matrix, from row `first`.
  MatrixId take(int expert, int first, int step) const {
    const std::size_t skipped = static_cast<std::size_t>(expert) * rows_ * columns_ + first * all_.row_stride;
    StoredRows part = all_;
    part.count = rows_ / step;
    part.row_stride *= step;
    if (is_float(part.format)) {
      part.data += skipped * float_bytes(part.format);
    } else {
      part.data += skipped / 2;
      part.grid.scales += skipped / 32;
    }
    std::vector<float> bias;
    for (int row = first; row < rows_; row += step) {
      bias.push_back(bias_[static_cast<std::size_t>(expert) * rows_ + row]);
    }
    return recorder_.matrix({part}, columns_, std::move(bias), Recorder::Precision::any);
  }

 private:
  Recorder& recorder_;
  int rows_;
  int columns_;
  std::vector<float> bias_;
  StoredRows all_;
};

void record_experts(const Layer& layer, BufferId in, int count, int chosen) {
  Recorder& recorder = layer.recorder;
  const Decoder& decoder = layer.decoder;
  const std::string name = layer.prefix + "mlp.";
  op::Experts experts{.in = in,
                      .scores = recorder.buffer("expert scores", count),
                      .chosen = chosen,
                      .inner = decoder.intermediate,
                      .gating = decoder.gating,
                      .out = layer.hidden};

  // A small error in a score can change the expert, so the router is never quantised.
  const MatrixId router =
      recorder.linear({{name + "router", count, true}}, decoder.hidden, Recorder::Precision::as_stored);
  recorder.add(op::MatMul{in, router, experts.scores});

  const StackedMatrices gate_up(recorder, name + "experts.gate_up_proj", count, 2 * decoder.intermediate,
                                decoder.hidden);
  const StackedMatrices down(recorder, name + "experts.down_proj", count, decoder.hidden, decoder.intermediate);
  for (int expert = 0; expert < count; ++expert) {
    experts.experts.push_back({gate_up.take(expert, 0, 2), gate_up.take(expert, 1, 2), down.take(expert, 0, 1)});
  }
  recorder.add(std::move(experts));
}

}  // namespace

Model gpt_oss(const Config& config) {
  Decoder decoder{.kv_heads = 8,
                  .head_dim = 64,
                  .context = 131072,
                  .epsilon = 1e-5,
                  .rope_theta = 150000,
                  .gating = {Gating::Kind::clamped, static_cast<float>(read_positive(config, "swiglu_limit", 7))},
                  .sinks = true};
  decoder.read(config);
  decoder.read_windows(config, 128, [](int layer) { return layer % 2 == 0; });
  decoder.qkv_bias = decoder.output_bias = config.get("attention_bias", true);
  const int count = read_size(config, "num_local_experts", 128, 4096);
  const int chosen = read_size(config, "num_experts_per_tok", 4, count);
  return stack(std::move(decoder), [=](const Layer& layer) {
    layer.attention(layer.norm("input_layernorm", layer.hidden), layer.hidden);
    record_experts(layer, layer.norm("post_attention_layernorm", layer.hidden), count, chosen);
  });
}

}  // namespace quire::families
