// What lies around a decoder's layers.

#include <algorithm>

#include "base/error.h"
#include "models/layers.h"
#include "models/mtp.h"

namespace quire {
namespace {

/// Where a checkpoint keeps its text model and its output matrix. Multimodal ones nest them, in several ways.
std::pair<std::string, std::string> find_prefixes(const Weights& weights, const Decoder& decoder) {
  for (const auto& [body, head] : {std::pair<std::string, std::string>{"language_model.model.", "language_model."},
                                   {"model.language_model.", ""},
                                   {"model.text_model.", ""},
                                   {"language_model.", "language_model."},
                                   {"", ""},
                                   {"model.", ""}}) {
    if (weights.has(body + decoder.embedding + ".weight")) return {body, head};
  }
  return {decoder.body, ""};
}

/// Encoders that are not supported, and MTP layers, which are read only as a draft.
void skip_other_parts(Weights& weights, const std::string& body, int layer_count) {
  for (const char* part : {"visual.", "vision_tower.", "vision_embedder.", "multi_modal_projector.", "embed_vision.",
                           "vision_model.", "connector.", "audio_tower.", "embed_audio.", "mtp."}) {
    for (const char* wrapper : {"", "model.", "language_model."}) weights.skip(std::string(wrapper) + part);
  }
  weights.skip(fmt::format("{}layers.{}.", body, layer_count));
}

/// GGUF stores some ropes as a divisor for each frequency.
void apply_stored_rope(Weights& weights, Rope& rope) {
  const auto divide = [&](std::vector<double>& frequencies, const std::string& name) {
    if (frequencies.empty() || !weights.has(name)) return;
    const std::vector<float> divisors = weights.floats(name, {std::ssize(frequencies)});
    for (std::size_t pair = 0; pair < divisors.size(); ++pair) frequencies[pair] /= divisors[pair];
  };
  divide(rope.frequencies, rope.short_context == 0 ? "rope_freqs.weight" : "rope_factors_long.weight");
  divide(rope.short_frequencies, "rope_factors_short.weight");
}

/// A draft model's output matrix, cut or padded to its model's vocabulary. No padding is ever drawn.
std::vector<Projection> with_rows(const Projection& own, int rows) {
  constexpr float kNever = -1e30F;
  if (rows > 2 * own.rows.count) {
    fail(ErrorKind::bad_setting, "--draft-model has a vocabulary of {} tokens, and the model one of {}", own.rows.count,
         rows);
  }
  if (rows <= own.rows.count) return {own.take(0, rows)};
  Projection padding = own.take(0, rows - own.rows.count);
  padding.bias.assign(padding.rows.count, kNever);
  return {own, padding};
}

/// A reranker's logit is that of "yes" less that of "no", unless a converter has made a classifier of the two.
HeadLayer read_judge(const Recorder& recorder, const Decoder& decoder, const std::string& output) {
  Weights& weights = recorder.weights();
  if (weights.has("score.weight")) return HeadLayer::read(weights, "score", 1, decoder.hidden);
  if (weights.has("cls.output.weight")) return HeadLayer::read(weights, "cls.output", 2, decoder.hidden).difference();
  const Projection all = weights.linear(output, decoder.vocabulary, decoder.hidden);
  const auto [yes, no] = recorder.options().yes_and_no;
  return HeadLayer::of({all.take(yes, 1), all.take(no, 1)}, decoder.hidden).difference();
}

BufferId record_stack(Recorder& recorder, Decoder decoder, const RecordLayer& record_layer,
                      const RecordLayer& record_inputs) {
  Weights& weights = recorder.weights();
  const auto [body, head] = find_prefixes(weights, decoder);
  skip_other_parts(weights, body, decoder.layer_count);
  apply_stored_rope(weights, decoder.rope);
  if (decoder.window_rope.short_context != 0) apply_stored_rope(weights, decoder.window_rope);
  const auto token_matrix = [&](const std::string& name, int rows) {
    return recorder.matrix(with_rows(weights.linear(name, decoder.vocabulary, decoder.hidden), rows), decoder.hidden,
                           Recorder::Precision::at_least_6_bits);
  };
  const MatrixId embedding = token_matrix(body + decoder.embedding, decoder.vocabulary);
  const Layer whole{recorder, decoder, 0, body, recorder.buffer("hidden", decoder.hidden)};
  recorder.add(op::Embed{embedding, decoder.embedding_scale / decoder.residual_scale, whole.hidden});
  if (recorder.feature_sets() > 0) recorder.add(op::TakeFeatures{0, whole.hidden});
  if (record_inputs) record_inputs(whole);

  for (int index = 0; index < decoder.layer_count; ++index) {
    record_layer({recorder, decoder, index, fmt::format("{}layers.{}.", body, index), whole.hidden});
    if (index + 1 < recorder.feature_sets()) recorder.add(op::TakeFeatures{index + 1, whole.hidden, true});
  }

  const bool has_mtp = recorder.options().drafts == LoadOptions::Drafts::mtp;
  const BufferId normed = has_mtp ? recorder.buffer("final hidden", decoder.hidden) : whole.hidden;
  if (has_mtp) whole.norm_stream(decoder.final_norm, whole.hidden, normed);
  const BufferId last = recorder.buffer("last", decoder.hidden, Buffer::Rows::outputs);
  recorder.add(op::SelectOutputs{whole.hidden, last});
  whole.norm_stream(decoder.final_norm, last, last, recorder.task() == Task::generate ? decoder.logit_scale : 1);

  // As in `transformers`, a stored output matrix of its own overrules a config that says it is tied.
  const std::string own = head + "lm_head.weight";
  const bool tied =
      decoder.tied_embeddings && (!weights.has(own) || weights.equal(own, body + decoder.embedding + ".weight"));
  if (tied || recorder.task() != Task::generate) weights.skip(head + "lm_head.");
  if (recorder.task() == Task::rerank) {
    recorder.add_to_head(read_judge(recorder, decoder, tied ? body + decoder.embedding : head + "lm_head"));
  }
  if (recorder.task() != Task::generate) return last;
  const std::optional<BufferId> shared = recorder.shared_logits();
  const BufferId logits = shared ? *shared : recorder.buffer("logits", decoder.vocabulary, Buffer::Rows::outputs);
  const int rows = recorder.whole(logits).width;
  const MatrixId output = tied && rows == decoder.vocabulary
                              ? embedding
                              : token_matrix(tied ? body + decoder.embedding : head + "lm_head", rows);
  recorder.add(op::MatMul{last, output, logits});
  if (decoder.logit_cap != 0) recorder.add(op::SoftCap{logits, decoder.logit_cap});

  if (const auto names = has_mtp ? MtpNames::find(weights, body, decoder.layer_count) : std::nullopt) {
    record_mtp({recorder, decoder, 0, "", whole.hidden}, *names, {embedding, output, normed, logits}, record_layer);
  }
  return logits;
}

}  // namespace

Model stack(Decoder decoder, RecordLayer record_layer, RecordLayer record_inputs) {
  Model model{.revision = std::max(decoder.rope.revision, decoder.window_rope.revision),
              .vocabulary = decoder.vocabulary,
              .context = std::max(decoder.context, decoder.rope.extended_context),
              .short_context = std::max(decoder.rope.short_context, decoder.window_rope.short_context)};
  for (const auto& [kv, recurrent] : std::span(decoder.layers).first(decoder.layer_count)) {
    model.layers.insert(model.layers.end(), kv.begin(), kv.end());
    model.recurrent.insert(model.recurrent.end(), recurrent.begin(), recurrent.end());
  }
  model.forward = [decoder = std::move(decoder), layer = std::move(record_layer), inputs = std::move(record_inputs)](
                      Recorder& recorder) { return record_stack(recorder, decoder, layer, inputs); };
  return model;
}

Model stack_with_mtp(Decoder decoder, RecordLayer record_layer, LayerMemory memory) {
  decoder.layers.push_back(memory);
  Model model = stack(decoder, std::move(record_layer));
  model.mtp_layers = std::move(memory.kv);
  model.has_mtp = [decoder = std::move(decoder)](const Weights& weights) {
    return MtpNames::find(weights, find_prefixes(weights, decoder).first, decoder.layer_count).has_value();
  };
  return model;
}

}  // namespace quire
