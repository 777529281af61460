// BERT, and RoBERTa and XLM-RoBERTa, which count positions from after their padding token. Every token sees the whole
// text, and norms follow the residual sums. Nothing is kept between layers, so they all use one layer's pages.

#include <algorithm>
#include <cmath>

#include "models/config_values.h"
#include "models/families.h"
#include "models/recorder.h"
#include "models/vision_transformer.h"

namespace quire::families {
namespace {

struct Bert {
  int vocabulary = 0;
  int hidden = 0;
  int intermediate = 0;
  int layers = 0;
  int heads = 0;
  int positions = 0;
  int first_position = 0;
  int token_types = 0;
  float epsilon = 0;
  Activation activation = Activation::gelu;
};

class BertRecorder {
 public:
  BertRecorder(const Bert& bert, Recorder& recorder)
      : bert_(bert),
        recorder_(recorder),
        weights_(recorder.weights()),
        body_(weights_.find_prefix({"", "bert.", "roberta."}, "embeddings.word_embeddings.weight").value_or("")),
        hidden_(recorder.buffer("hidden", bert.hidden)) {}

  BufferId record() {
    record_embeddings();
    for (int index = 0; index < bert_.layers; ++index) record_layer(fmt::format("{}encoder.layer.{}.", body_, index));
    const BufferId last = recorder_.buffer("last", bert_.hidden, Buffer::Rows::outputs);
    recorder_.add(op::SelectOutputs{hidden_, last});
    if (recorder_.task() == Task::rerank) record_classifier();
    for (const char* part : {"pooler.", "embeddings.position_ids"}) weights_.skip(body_ + part);
    for (const char* head : {"cls.", "lm_head."}) weights_.skip(head);
    return last;
  }

 private:
  void record_embeddings() {
    const std::string module = body_ + "embeddings.";
    const Projection words = weights_.linear(module + "word_embeddings", bert_.vocabulary, bert_.hidden);
    recorder_.add(op::Embed{recorder_.matrix({words}, bert_.hidden, Recorder::Precision::at_least_8_bits), 1, hidden_});
    LearnedPositions added{recorder_.buffer("positions", bert_.hidden), bert_.hidden,
                           weights_.floats(module + "position_embeddings.weight", {bert_.positions, bert_.hidden}),
                           weights_.floats(module + "token_type_embeddings.weight", {bert_.token_types, bert_.hidden})};
    added.positions.erase(added.positions.begin(),
                          added.positions.begin() + std::ptrdiff_t{bert_.first_position} * bert_.hidden);
    recorder_.add(op::Add{added.buffer, hidden_});
    recorder_.set_positions(std::move(added));
    norm(module + "LayerNorm");
  }

  void record_layer(const std::string& layer) {
    const auto linear = [&](const char* module, int rows, int columns) {
      return weights_.linear(layer + module, rows, columns, /*bias=*/true);
    };
    const auto add_product = [&](const char* module, BufferId in) {
      const int columns = recorder_.whole(in).width;
      recorder_.add(op::MatMul{in, recorder_.matrix({linear(module, bert_.hidden, columns)}, columns), hidden_, true});
    };
    const int width = bert_.hidden;
    const BufferId all =
        recorder_.project(hidden_,
                          {linear("attention.self.query", width, width), linear("attention.self.key", width, width),
                           linear("attention.self.value", width, width)},
                          "qkv");
    const BufferId attended = recorder_.buffer("attended", width);
    const int head_dim = width / bert_.heads;
    recorder_.add(op::StoreKv{0, {all, width, width}, {all, 2 * width, width}});
    recorder_.add(
        op::Attend{.queries = {all, 0, width}, .scale = 1 / std::sqrt(static_cast<float>(head_dim)), .out = attended});
    add_product("attention.output.dense", attended);
    norm(layer + "attention.output.LayerNorm");

    const BufferId inner =
        recorder_.project(hidden_, {linear("intermediate.dense", bert_.intermediate, width)}, "inner");
    recorder_.add(op::Activate{inner, bert_.activation});
    add_product("output.dense", inner);
    norm(layer + "output.LayerNorm");
  }

  /// The oldest checkpoints have other names for a norm's weights.
  void norm(const std::string& module) {
    const bool is_old = weights_.has(module + ".gamma");
    const auto vector = [&](const char* name) {
      return recorder_.vector(weights_.floats(module + name, {bert_.hidden}));
    };
    const ColumnSlice all = recorder_.whole(hidden_);
    recorder_.add(op::LayerNorm{all, vector(is_old ? ".gamma" : ".weight"), vector(is_old ? ".beta" : ".bias"),
                                bert_.epsilon, all});
  }

  void record_classifier() {
    const bool has_own_dense = weights_.has("classifier.dense.weight");
    HeadLayer dense = HeadLayer::read(weights_, has_own_dense ? "classifier.dense" : body_ + "pooler.dense",
                                      bert_.hidden, bert_.hidden);
    dense.has_tanh = true;
    recorder_.add_to_head(std::move(dense));
    recorder_.add_to_head(
        HeadLayer::read(weights_, has_own_dense ? "classifier.out_proj" : "classifier", 1, bert_.hidden));
  }

  const Bert& bert_;
  Recorder& recorder_;
  Weights& weights_;
  std::string body_;
  BufferId hidden_;
};

Model describe_bert(const Config& config, int first_position) {
  const Bert bert{.vocabulary = read_size(config, "vocab_size", 0),
                  .hidden = read_size(config, "hidden_size", 768),
                  .intermediate = read_size(config, "intermediate_size", 3072),
                  .layers = read_size(config, "num_hidden_layers", 12, kMostLayers),
                  .heads = read_size(config, "num_attention_heads", 12, kMostHeads),
                  .positions = read_size(config, "max_position_embeddings", 512, 1 << 15),
                  .first_position = first_position,
                  .token_types = read_size(config, "type_vocab_size", 2, 16),
                  .epsilon = static_cast<float>(read_positive(config, "layer_norm_eps", 1e-12)),
                  .activation = read_activation(config, "hidden_act", Activation::gelu)};
  if (bert.hidden % bert.heads != 0 || bert.hidden / bert.heads > kMaxHeadDim) {
    config.reject("num_attention_heads",
                  fmt::format("must divide 'hidden_size' into heads of at most {}", kMaxHeadDim));
  }
  if (first_position >= bert.positions) config.reject("max_position_embeddings", "leaves no position for a token");
  if (config.get<std::string>("position_embedding_type", "absolute") != "absolute") {
    config.reject("position_embedding_type", "must be 'absolute'");
  }
  if (config.get("is_decoder", false)) config.reject("is_decoder", "is not supported for this architecture");
  config.ignore({"add_cross_attention", "directionality", "output_past", "sbert_ce_default_activation_function",
                 "sentence_transformers", "pooler_fc_size", "pooler_num_attention_heads", "pooler_num_fc_layers",
                 "pooler_size_per_head", "pooler_type"});

  return {.vocabulary = bert.vocabulary,
          .context = bert.positions - first_position,
          .layers = {{.kv_heads = bert.heads, .head_dim = bert.hidden / bert.heads, .bidirectional = true}},
          .is_text_encoder = true,
          .pooling = Pooling(),
          .forward = [bert](Recorder& recorder) { return BertRecorder(bert, recorder).record(); }};
}

}  // namespace

Model bert(const Config& config) {
  return describe_bert(config, 0);
}

Model roberta(const Config& config) {
  return describe_bert(config, std::clamp(config.get("pad_token_id", 1), 0, kLargestSize) + 1);
}

}  // namespace quire::families
