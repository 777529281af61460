// Attention with a key and a value for each KV head.

#include "models/layers.h"

namespace quire {
namespace {

/// Converters part a fused matrix.
Projection read_projection(const Layer& layer, const LayerState& state, const AttentionOptions& options, char letter) {
  const Decoder& decoder = layer.decoder;
  const int queries = (options.gated ? 2 : 1) * decoder.heads * state.head_dim;
  const int keys = state.kv_heads * state.head_dim;
  const int rows = letter == 'q' ? queries : keys;
  const std::string own = fmt::format("{}.{}_proj", options.module, letter);
  if (!options.fused || layer.has(own)) return layer.linear(own, rows, decoder.hidden, decoder.qkv_bias);
  const std::string all = fmt::format("{}.qkv_proj", options.module);
  const int first = letter == 'q' ? 0 : queries + (letter == 'k' ? 0 : keys);
  return layer.linear(all, queries + 2 * keys, decoder.hidden, decoder.qkv_bias).take(first, rows);
}

/// The rows of the layer's one input matrix: queries, then keys and values unless it has none of its own, then gates.
std::vector<Projection> read_inputs(const Layer& layer, const LayerState& state, const AttentionOptions& options) {
  const Decoder& decoder = layer.decoder;
  const int dim = state.head_dim;
  const auto linear = [&](char letter) { return read_projection(layer, state, options, letter); };
  std::vector<Projection> parts;
  const auto append_rotary = [&](const Projection& heads) {
    if (!layer.recorder.weights().conventions().rotary_pairs_adjacent) return parts.push_back(heads);
    for (int first = 0; first < heads.rows.count; first += dim) append_unpaired(heads.take(first, dim), parts);
  };

  const Projection queries = linear('q');
  for (int head = 0; options.gated && head < decoder.heads; ++head) append_rotary(queries.take(2 * head * dim, dim));
  if (!options.gated) append_rotary(queries);
  if (options.alias_of) {
    for (const char* own : {"k_", "v_"}) layer.recorder.weights().skip(layer.prefix + "self_attn." + own);
  } else {
    // A head that several queries share is both cheaper to keep precise and more harmful to round.
    const int bits = state.kv_heads < decoder.heads ? 2 : 1;
    append_rotary(linear('k').with_extra_bits(bits));
    if (!options.keys_as_values) parts.push_back(linear('v').with_extra_bits(bits));
  }
  for (int head = 0; options.gated && head < decoder.heads; ++head) {
    parts.push_back(queries.take((2 * head + 1) * dim, dim));
  }
  return parts;
}

/// Rotates the queries, and the keys that lie after them. Gives the queries for any pinned keys.
std::optional<ColumnSlice> record_rotation(const Layer& layer, const LayerState& state, ColumnSlice queries,
                                           ColumnSlice keys) {
  Recorder& recorder = layer.recorder;
  const Rope& rope = state.window == kUnlimited ? layer.decoder.rope : layer.decoder.window_rope;
  Rope query_rope = rope;
  query_rope.growth = layer.decoder.query_growth;
  const std::optional<ColumnSlice> pinned = recorder.rotate_pinned(queries, state.head_dim, query_rope);
  if (query_rope.growth) {
    recorder.rotate(queries, state.head_dim, query_rope);
    recorder.rotate(keys, state.head_dim, rope);
  } else {
    recorder.rotate({queries.buffer, queries.offset, queries.width + keys.width}, state.head_dim, rope);
  }
  return pinned;
}

}  // namespace

void Layer::attention(BufferId in, BufferId out, const AttentionOptions& options) const {
  const int owner = options.alias_of.value_or(index);
  const LayerState& state = decoder.layers[owner].kv.front();
  const int dim = state.head_dim;
  const auto name = [&](std::string_view part) { return fmt::format("{}.{}", options.module, part); };

  const ColumnSlice all = recorder.whole(recorder.project(in, read_inputs(*this, state, options), "qkv"));
  const ColumnSlice queries{all.buffer, 0, decoder.heads * dim};
  const ColumnSlice keys{all.buffer, queries.width, options.alias_of ? 0 : state.kv_heads * dim};
  ColumnSlice values{all.buffer, keys.offset + (options.keys_as_values ? 0 : keys.width), keys.width};
  if (options.value_norm && !options.alias_of) {
    const ColumnSlice raw = std::exchange(values, recorder.whole(recorder.buffer("values", values.width)));
    recorder.add(
        op::Norm{raw, recorder.vector(std::vector<float>(dim, 1)), static_cast<float>(decoder.epsilon), values});
  }
  if (decoder.head_norms) {
    norm(name(options.query_norm), options.wide_norms ? queries.width : dim, queries, queries);
    if (!options.alias_of) norm(name(options.key_norm), options.wide_norms ? keys.width : dim, keys, keys);
  }

  op::Attend attend{.layer = decoder.first_kv(owner),
                    .queries = queries,
                    .pinned_queries = options.rotary ? record_rotation(*this, state, queries, keys) : queries,
                    .scale = decoder.attention_scale,
                    .out = recorder.buffer("attended", queries.width)};
  if (!options.alias_of) recorder.add(op::StoreKv{attend.layer, keys, values});
  if (decoder.sinks) attend.sinks = recorder.vector(floats(name("sinks"), {decoder.heads}));
  recorder.add(attend);

  if (options.gated) {
    const ColumnSlice gates{all.buffer, all.width - queries.width, queries.width};
    recorder.add(op::Multiply{gates, Activation::sigmoid, recorder.whole(attend.out), recorder.whole(attend.out)});
  }
  output(name(options.output), attend.out, out, decoder.output_bias);
}

}  // namespace quire
