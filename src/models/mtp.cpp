#include "models/mtp.h"

namespace quire {

std::optional<MtpNames> MtpNames::find(const Weights& weights, const std::string& body, int layer_count) {
  // Qwen's safetensors have a module of their own.
  for (const std::string module : {"mtp.", "model.mtp.", "language_model.mtp."}) {
    if (!weights.has(module + "fc.weight")) continue;
    return MtpNames{module + "layers.0.", module + "pre_fc_norm_embedding", module + "pre_fc_norm_hidden",
                    module + "fc", module + "norm"};
  }
  const std::string layer = fmt::format("{}layers.{}.", body, layer_count);
  if (!weights.has(layer + "eh_proj.weight")) return std::nullopt;
  return MtpNames{layer, layer + "enorm", layer + "hnorm", layer + "eh_proj", layer + "shared_head.norm"};
}

void record_mtp(const Layer& whole, const MtpNames& names, const MtpParts& parts, const RecordLayer& record_layer) {
  Recorder& recorder = whole.recorder;
  const int width = whole.decoder.hidden;
  const Program::Mtp buffers{.of_model = parts.model_hidden,
                             .input = recorder.buffer("mtp input", width),
                             .output = recorder.buffer("mtp output", width, Buffer::Rows::outputs)};
  recorder.begin_mtp(buffers);

  const BufferId both = recorder.buffer("embedding and hidden", 2 * width);
  recorder.add(op::Embed{parts.embedding, 1, whole.hidden});
  whole.norm(names.embedding_norm, width, recorder.whole(whole.hidden), {both, 0, width});
  whole.norm(names.hidden_norm, width, recorder.whole(buffers.input), {both, width, width});
  recorder.add(
      op::MatMul{both, recorder.matrix({whole.linear(names.projection, width, 2 * width)}, 2 * width), whole.hidden});

  record_layer({recorder, whole.decoder, whole.decoder.layer_count, names.layer, whole.hidden});

  recorder.add(op::SelectOutputs{whole.hidden, buffers.output});
  whole.norm_stream(names.final_norm, buffers.output, buffers.output);
  recorder.add(op::MatMul{buffers.output, parts.output, parts.logits});
}

}  // namespace quire
