#include "models/latent.h"

#include <cmath>
#include <utility>

#include "models/config_values.h"
#include "spec/kv_format.h"

namespace quire {
namespace {

/// The norms inside the attention do not follow the config.
constexpr float kEpsilon = 1e-6F;

void record_norm(const Layer& layer, const std::string& name, ColumnSlice in, ColumnSlice out) {
  const VectorId weight = layer.recorder.vector(layer.floats("self_attn." + name + ".weight", {in.width}));
  layer.recorder.add(op::Norm{in, weight, kEpsilon, out});
}

void append_rotary(bool pairs_adjacent, const Projection& rows, std::vector<Projection>& parts) {
  if (pairs_adjacent) return append_unpaired(rows, parts);
  parts.push_back(rows);
}

/// Where a head's two parts lie among its rows.
struct HeadRows {
  int heads = 0;
  int plain_dim = 0;
  bool pairs_adjacent = true;
  bool rotary_first = false;
};

/// Projects queries to all the plain parts and then all the rotary parts, and rotates those.
RowQueries record_queries(const Layer& layer, const LatentAttention& shape, BufferId in, const std::string& module,
                          const HeadRows& rows) {
  Recorder& recorder = layer.recorder;
  const int head_dim = rows.plain_dim + shape.rotary_dim;
  const Projection all = layer.linear("self_attn." + module, rows.heads * head_dim, recorder.whole(in).width);
  std::vector<Projection> parts;
  parts.reserve(3 * static_cast<std::size_t>(rows.heads));
  for (int head = 0; head < rows.heads; ++head) {
    parts.push_back(all.take(head * head_dim + (rows.rotary_first ? shape.rotary_dim : 0), rows.plain_dim));
  }
  for (int head = 0; head < rows.heads; ++head) {
    append_rotary(rows.pairs_adjacent,
                  all.take(head * head_dim + (rows.rotary_first ? 0 : rows.plain_dim), shape.rotary_dim), parts);
  }
  const BufferId out = recorder.project(in, parts, "row queries");
  RowQueries queries{{out, 0, rows.heads * rows.plain_dim},
                     {out, rows.heads * rows.plain_dim, rows.heads * shape.rotary_dim}};
  queries.pinned_rotary = recorder.rotate_pinned(queries.rotary, shape.rotary_dim, layer.decoder.rope);
  recorder.rotate(queries.rotary, shape.rotary_dim, layer.decoder.rope);
  return queries;
}

/// A vector for the indexer's key, in the order that `append_rotary` gives its rotary part.
VectorId key_vector(const Layer& layer, const std::string& name, const LatentAttention::Indexer& indexer,
                    int rotary_dim) {
  const std::vector<float> paired = layer.floats("self_attn.indexer.k_norm." + name, {indexer.head_dim});
  if (!indexer.pairs_adjacent) return layer.recorder.vector(paired);
  std::vector<float> values = paired;
  for (int dim = 0; dim < rotary_dim; ++dim) values[dim % 2 * (rotary_dim / 2) + dim / 2] = paired[dim];
  return layer.recorder.vector(values);
}

/// The reference also scales the scores by two positive constants, which cannot change the choice.
void record_indexer(const Layer& layer, const LatentAttention& shape, const LatentAttention::Indexer& indexer,
                    std::pair<BufferId, BufferId> input_and_query_row, BufferId chosen) {
  Recorder& recorder = layer.recorder;
  const auto [in, query_row] = input_and_query_row;
  const int plain_dim = indexer.head_dim - shape.rotary_dim;
  const Projection keys = layer.linear("self_attn.indexer.wk", indexer.head_dim, layer.decoder.hidden);
  std::vector<Projection> parts;
  append_rotary(indexer.pairs_adjacent, keys.take(0, shape.rotary_dim), parts);
  parts.push_back(keys.take(shape.rotary_dim, plain_dim));
  const ColumnSlice key =
      recorder.whole(recorder.project(in, parts, "index key", Recorder::Precision::at_least_8_bits));
  recorder.add(op::LayerNorm{key, key_vector(layer, "weight", indexer, shape.rotary_dim),
                             key_vector(layer, "bias", indexer, shape.rotary_dim), kEpsilon, key});
  recorder.rotate(key, indexer.head_dim, layer.decoder.rope);
  const int state = layer.decoder.first_kv(layer.index) + 1;
  recorder.add(op::StoreRow{state, {key.buffer, shape.rotary_dim, plain_dim}, {key.buffer, 0, shape.rotary_dim}});

  const BufferId weights =
      recorder.project(in, {layer.linear("self_attn.indexer.weights_proj", indexer.heads, layer.decoder.hidden)},
                       "index weights", Recorder::Precision::as_stored);
  const RowQueries queries =
      record_queries(layer, shape, query_row, "indexer.wq_b", {indexer.heads, plain_dim, indexer.pairs_adjacent, true});
  recorder.add(op::ChooseRows{state, queries, recorder.whole(weights), chosen});
}

/// For each head, the matrix that takes its query into the rows' space, and the one that takes its output back.
std::pair<std::vector<MatrixId>, std::vector<MatrixId>> load_heads(const Layer& layer, const LatentAttention& shape) {
  Recorder& recorder = layer.recorder;
  Weights& weights = recorder.weights();
  const std::string name = layer.prefix + "self_attn.";
  const int heads = layer.decoder.heads;
  std::vector<MatrixId> inward;
  std::vector<MatrixId> outward;
  if (weights.has(name + "embed_q.weight") ||
      (weights.method() == Quantization::Method::mlx && !weights.has(name + "kv_b_proj.weight"))) {
    for (const Projection& head : weights.stacked(name + "embed_q", {heads, shape.kv_rank, shape.plain_dim})) {
      inward.push_back(recorder.matrix({head}, shape.plain_dim, Recorder::Precision::at_least_8_bits));
    }
    for (const Projection& head : weights.stacked(name + "unembed_out", {heads, shape.value_dim, shape.kv_rank})) {
      outward.push_back(recorder.matrix({head}, shape.kv_rank));
    }
    weights.skip(name + "kv_b_proj.");  // Some GGUF files hold both forms.
    return {inward, outward};
  }
  const int head_rows = shape.plain_dim + shape.value_dim;
  const Projection both = weights.linear(name + "kv_b_proj", heads * head_rows, shape.kv_rank);
  for (int first = 0; first < heads * head_rows; first += head_rows) {
    inward.push_back(recorder.transposed(both.rows.take(first, shape.plain_dim), shape.kv_rank));
    outward.push_back(recorder.matrix({both.take(first + shape.plain_dim, shape.value_dim)}, shape.kv_rank));
  }
  return {inward, outward};
}

/// YaRN's `mscale_all_dim` sharpens the whole of each score, not only its rotary part.
double read_score_gain(const std::optional<Config>& rope) {
  if (!rope || rope->get<std::string>("rope_type", rope->get<std::string>("type", "default")) == "default") return 1;
  const double gain = 1 + 0.1 * rope->get("mscale_all_dim", 0.0) * std::log(std::max(rope->get("factor", 1.0), 1.0));
  return gain * gain;
}

}  // namespace

void LatentAttention::read(const Config& config, Decoder& decoder) {
  kv_rank = read_size(config, "kv_lora_rank", 512, kMaxHeadDim);
  plain_dim = read_size(config, "qk_nope_head_dim", plain_dim, kMaxHeadDim);
  rotary_dim = read_even_size(config, "qk_rope_head_dim", 64, kMaxHeadDim);
  value_dim = read_size(config, "v_head_dim", value_dim, kMaxHeadDim);
  const bool direct = config.mentions("q_lora_rank") && !config.find<int>("q_lora_rank");
  query_rank = direct ? 0 : read_size(config, "q_lora_rank", query_rank);
  if (indexer) {
    indexer->heads = read_size(config, "index_n_heads", indexer->heads, kMostHeads);
    indexer->head_dim = read_size(config, "index_head_dim", 128, kMaxHeadDim);
    indexer->chosen = read_size(config, "index_topk", 2048, 1 << 20);
    if (indexer->head_dim < rotary_dim) config.reject("index_head_dim", "is less than qk_rope_head_dim");
    config.ignore({"layer_types"});  // They all have one type.
  }

  decoder.head_dim = rotary_dim;
  decoder.read(config);
  decoder.qkv_bias = decoder.output_bias = config.get("attention_bias", false);
  const std::optional<Config> rope = rope_section(config);
  decoder.rope = Rope::read(rope, {decoder.rope_theta, rotary_dim, decoder.context});
  decoder.attention_scale = static_cast<float>(read_score_gain(rope) / std::sqrt(plain_dim + rotary_dim));
  decoder.layers.assign(decoder.layer_count, memory(true));
}

LayerMemory LatentAttention::memory(bool own_indexer) const {
  LayerMemory memory{.kv = {{.head_dim = kv_rank, .key_only_dim = rotary_dim}}};
  if (indexer && own_indexer)
    memory.kv.push_back({.head_dim = indexer->head_dim - rotary_dim, .key_only_dim = rotary_dim});
  return memory;
}

void LatentAttention::record(const Layer& layer, BufferId in) const {
  Recorder& recorder = layer.recorder;
  const Decoder& decoder = layer.decoder;
  const auto linear = [&](const std::string& name, int rows) {
    return layer.linear("self_attn." + name, rows, decoder.hidden, decoder.qkv_bias);
  };
  const Projection row = linear("kv_a_proj_with_mqa", kv_rank + rotary_dim).with_extra_bits(2);
  std::vector<Projection> parts{row.take(0, kv_rank)};
  append_rotary(pairs_adjacent, row.take(kv_rank, rotary_dim), parts);
  if (query_rank != 0) parts.push_back(linear("q_a_proj", query_rank));
  const BufferId low_rank = recorder.project(in, parts, "low rank");

  const op::StoreRow store{decoder.first_kv(layer.index), {low_rank, 0, kv_rank}, {low_rank, kv_rank, rotary_dim}};
  record_norm(layer, "kv_a_layernorm", store.plain, store.plain);
  recorder.rotate(store.rotary, rotary_dim, decoder.rope);
  recorder.add(store);

  const BufferId query_row = query_rank == 0 ? in : recorder.buffer("query row", query_rank);
  if (query_rank != 0) {
    record_norm(layer, "q_a_layernorm", {low_rank, kv_rank + rotary_dim, query_rank}, recorder.whole(query_row));
  }
  op::AttendRows attend{.layer = store.layer,
                        .scale = decoder.attention_scale,
                        .out = recorder.buffer("attended rows", decoder.heads * kv_rank)};
  if (indexer) {
    attend.chosen = recorder.buffer("chosen rows", indexer->chosen);
    if (decoder.layers[layer.index].kv.size() > 1) {
      record_indexer(layer, *this, *indexer, {in, query_row}, *attend.chosen);
    } else {
      recorder.weights().skip(layer.prefix + "self_attn.indexer.");
    }
  }

  auto [inward, outward] = load_heads(layer, *this);
  attend.queries = record_queries(layer, *this, query_row, query_rank == 0 ? "q_proj" : "q_b_proj",
                                  {decoder.heads, plain_dim, pairs_adjacent});
  const ColumnSlice absorbed = recorder.whole(recorder.buffer("absorbed queries", decoder.heads * kv_rank));
  recorder.add(op::HeadMatMul{std::exchange(attend.queries.plain, absorbed), std::move(inward), absorbed.buffer});
  recorder.add(attend);
  const BufferId values = recorder.buffer("attended", decoder.heads * value_dim);
  recorder.add(op::HeadMatMul{recorder.whole(attend.out), std::move(outward), values});
  layer.output("self_attn.o_proj", values, layer.hidden, decoder.output_bias);
}

RecordLayer latent_layer(const LatentAttention& attention, MoeBlock block) {
  return [attention, block = std::move(block)](const Layer& layer) {
    attention.record(layer, layer.norm("input_layernorm", layer.hidden));
    block.record(layer, layer.norm("post_attention_layernorm", layer.hidden));
  };
}

}  // namespace quire
