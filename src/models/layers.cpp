#include "models/layers.h"

#include <algorithm>

namespace quire {
namespace {

void record_norm(Recorder& recorder, const Decoder& decoder, const std::string& name, int width, View in, View out) {
  std::vector<float> weight = recorder.floats(name + ".weight", {width});
  for (float& value : weight) value += decoder.norm_offset;
  recorder.add(op::Norm{in, recorder.vector(weight), static_cast<float>(decoder.epsilon), out});
}

/// Where a checkpoint keeps its text model and its output matrix. Multimodal ones nest them, in two ways.
std::pair<std::string, std::string> find_prefixes(const Recorder& recorder) {
  for (const auto& [body, head] : {std::pair<std::string, std::string>{"language_model.model.", "language_model."},
                                   {"model.language_model.", ""},
                                   {"", ""}}) {
    if (recorder.find(body + "embed_tokens.weight") != nullptr) return {body, head};
  }
  return {"model.", ""};
}

BufferId record_stack(Recorder& recorder, const Decoder& decoder,
                      const std::function<void(const Layer&)>& record_layer) {
  const auto [body, head] = find_prefixes(recorder);
  const auto token_matrix = [&](const std::string& name) {
    return recorder.linear({{name, decoder.vocabulary}}, decoder.hidden, Recorder::Precision::at_least_8_bits);
  };
  const MatrixId embedding = token_matrix(body + "embed_tokens");
  const BufferId hidden = recorder.buffer("hidden", decoder.hidden);
  recorder.add(op::Embed{embedding, decoder.embedding_scale, hidden});

  for (int index = 0; index < decoder.layer_count; ++index) {
    record_layer({recorder, decoder, index, fmt::format("{}layers.{}.", body, index), hidden});
  }

  const BufferId last = recorder.buffer("last", decoder.hidden, Buffer::Rows::outputs);
  recorder.add(op::SelectOutputs{hidden, last});
  record_norm(recorder, decoder, body + "norm", decoder.hidden, recorder.whole(last), recorder.whole(last));

  // As in `transformers`, a stored output matrix of its own overrules a config that says it is tied.
  const StoredTensor* own = recorder.find(head + "lm_head.weight");
  const bool tied =
      decoder.tied_embeddings &&
      (own == nullptr || std::ranges::equal(own->bytes, recorder.find(body + "embed_tokens.weight")->bytes));
  const BufferId logits = recorder.buffer("logits", decoder.vocabulary, Buffer::Rows::outputs);
  recorder.add(op::MatMul{last, tied ? embedding : token_matrix(head + "lm_head"), logits});
  return logits;
}

}  // namespace

BufferId Layer::norm(const std::string& name, BufferId in) const {
  const BufferId out = recorder.buffer("normed", decoder.hidden);
  record_norm(recorder, decoder, prefix + name, decoder.hidden, recorder.whole(in), recorder.whole(out));
  return out;
}

void Layer::attention(BufferId in, BufferId out) const {
  const std::string name = prefix + "self_attn.";
  const int query_width = decoder.heads * decoder.head_dim;
  const int kv_width = decoder.kv_heads * decoder.head_dim;
  const BufferId qkv = recorder.buffer("qkv", query_width + 2 * kv_width);
  const View queries{qkv, 0, query_width};
  const View keys{qkv, query_width, kv_width};
  const View values{qkv, query_width + kv_width, kv_width};

  const MatrixId projection = recorder.linear({{name + "q_proj", query_width, decoder.qkv_bias},
                                               {name + "k_proj", kv_width, decoder.qkv_bias},
                                               {name + "v_proj", kv_width, decoder.qkv_bias}},
                                              decoder.hidden);
  recorder.add(op::MatMul{in, projection, qkv});
  if (decoder.head_norms) {
    record_norm(recorder, decoder, name + "q_norm", decoder.head_dim, queries, queries);
    record_norm(recorder, decoder, name + "k_norm", decoder.head_dim, keys, keys);
  }

  op::Attend attend{.layer = index,
                    .queries = queries,
                    .scale = decoder.attention_scale,
                    .out = recorder.buffer("attended", query_width)};
  const Rope& rope = decoder.windows[index] == kUnlimited ? decoder.rope : decoder.window_rope;
  if (recorder.bounded()) {
    attend.pinned_queries = recorder.whole(recorder.buffer("pinned queries", query_width));
    recorder.add(op::Rotate{queries, decoder.head_dim, recorder.rotary_table({rope, true}), *attend.pinned_queries});
  }
  const View queries_and_keys{qkv, 0, query_width + kv_width};
  recorder.add(op::Rotate{queries_and_keys, decoder.head_dim, recorder.rotary_table({rope}), queries_and_keys});
  recorder.add(op::StoreKv{index, keys, values});
  if (decoder.sinks) attend.sinks = recorder.vector(recorder.floats(name + "sinks", {decoder.heads}));
  recorder.add(attend);

  const MatrixId output = recorder.linear({{name + "o_proj", decoder.hidden, decoder.output_bias}}, query_width);
  recorder.add(op::MatMul{attend.out, output, out, out == hidden});
}

void Layer::mlp(BufferId in, BufferId out) const {
  const auto linear = [&](const char* name, int rows, int columns) {
    return recorder.linear({{prefix + "mlp." + name, rows, decoder.mlp_bias}}, columns);
  };
  const BufferId inner = recorder.buffer("inner", decoder.intermediate);
  recorder.add(op::GatedMatMul{in, linear("gate_proj", decoder.intermediate, decoder.hidden),
                               linear("up_proj", decoder.intermediate, decoder.hidden), decoder.gating, inner});
  recorder.add(op::MatMul{inner, linear("down_proj", decoder.hidden, decoder.intermediate), out, out == hidden});
}

void pre_norm_layer(const Layer& layer) {
  layer.attention(layer.norm("input_layernorm", layer.hidden), layer.hidden);
  layer.mlp(layer.norm("post_attention_layernorm", layer.hidden), layer.hidden);
}

Model stack(Decoder decoder, std::function<void(const Layer&)> record_layer) {
  Model model{.vocabulary = decoder.vocabulary, .context = decoder.context};
  for (const int window : decoder.windows) model.layers.push_back({decoder.kv_heads, decoder.head_dim, window});
  model.forward = [decoder = std::move(decoder), record_layer = std::move(record_layer)](Recorder& recorder) {
    return record_stack(recorder, decoder, record_layer);
  };
  return model;
}

}  // namespace quire
