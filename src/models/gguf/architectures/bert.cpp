#include <array>

#include "models/gguf/architectures/common.h"
#include "models/pooling.h"

namespace quire::gguf {
namespace {

/// The converter has cut off the positions that RoBERTa does not use, so all of these models are BERTs.
void bert(Translation& model) {
  model.set("intermediate_size", model.in_all_layers("feed_forward_length"));
  model.set("max_position_embeddings", model.rows_of("position_embd.weight"));
  const std::vector<std::int64_t>& types = model.shape_of("token_types.weight");
  model.set("type_vocab_size", types.size() > 1 ? types.front() : 1);
  model.copy("attention.layer_norm_epsilon", "layer_norm_eps");
  if (!model.has_tensor("cls.output.weight")) return;
  model.set(kGgufPoolingKey, static_cast<int>(GgufPooling::rank));
  if (!model.has_tensor("cls.weight")) {
    model.reject("classifier.output_labels",
                 "marks a reranker, but the converter has dropped the pooler that its scores need; use the model's "
                 "safetensors release");
  }
}

constexpr auto kBertNames = std::to_array<Rename>({
    {"token_embd", "embeddings.word_embeddings"},
    {"position_embd", "embeddings.position_embeddings"},
    {"token_types", "embeddings.token_type_embeddings"},
    {"token_embd_norm", "embeddings.LayerNorm"},
    {"attn_q", "attention.self.query"},
    {"attn_k", "attention.self.key"},
    {"attn_v", "attention.self.value"},
    {"attn_output", "attention.output.dense"},
    {"attn_output_norm", "attention.output.LayerNorm"},
    {"ffn_up", "intermediate.dense"},
    {"ffn_down", "output.dense"},
    {"layer_output_norm", "output.LayerNorm"},
    {"cls", "classifier.dense"},
    {"cls.output", "classifier.out_proj"},
});

}  // namespace

std::span<const Architecture> bert_architectures() {
  static constexpr std::array kAll{Architecture{
      .name = "bert", .model_type = "bert", .translate = bert, .renames = kBertNames, .is_text_encoder = true}};
  return kAll;
}

}  // namespace quire::gguf
