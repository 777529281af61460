#include <array>
#include <string>

#include "models/gguf/architectures.h"
#include "models/gguf/model.h"
#include "models/gguf/translation.h"

namespace quire::gguf {
namespace {

constexpr auto kHarmlessArchitectureKeys = std::to_array<HarmlessKey>({
    // What the families compute whatever the file says.
    {"yarn_ext_factor", {"1", "-1"}},
    {"attn_factor", {"1"}},
    {"expert_gating_func", {"1"}},
    {"expert_weights_norm", {"true"}},
    {"expert_weights_scale", {"0", "1"}},
    {"expert_group_*count", {"0", "1"}},
    // These only qualify a key that is read, or that would be named itself.
    {"original_context_length"},
    {"yarn_beta_*"},
    {"yarn_truncate"},
    {"finetuned"},
    {"dimension_sections"},
    {"sliding_window_pattern"},
    {"full_attention_interval"},
    {"layer_norm_epsilon"},
    // Sizes that the tensors' shapes are checked for.
    {"vocab_size"},
    {"*feed_forward_length"},
    {"key_length"},
    {"value_length*"},
    {"head_count_kv"},
    {"leading_dense_block_count"},
    {"n_deepstack_layers"},
    {"output_labels"},
});

/// What the tokenizer reads from its own copy of the header, and roles of tokens that replies have no use for.
constexpr auto kTokenizerKeys = std::to_array<HarmlessKey>({
    {"model"},
    {"pre"},
    {"tokens"},
    {"token_type*"},
    {"scores"},
    {"merges"},
    {"add_*_token"},
    {"add_space_prefix"},
    {"prepend_scheme"},
    {"nfc"},
    {"lowercase"},
    {"strip_accents"},
    {"precompiled_charsmap"},
    {"suppress_tokens"},
    {"*_token_id"},
    {"*_token_ids"},
    {"clean_spaces"},
});

constexpr auto kHarmlessProjectorKeys = std::to_array<HarmlessKey>({
    {"layer_norm_epsilon", {"1e-06"}},
    {"feed_forward_length"},
    {"projection_dim"},
    {"image_size"},
    {"has_*_encoder"},
    {"use_gelu"},
    {"use_silu"},
    {"projector_type"},
    {"clip.audio.*"},
});

}  // namespace

std::vector<UnreadKeys> unapplied_keys(const Files& files, const Files* projector) {
  const Translation model(files);
  const std::string head = fmt::to_string(model.head_dim());
  const std::string window_head =
      fmt::to_string(model.find<int>("attention.key_length_swa").value_or(model.head_dim()));
  const std::string theta = fmt::to_string(model.find<double>("rope.freq_base").value_or(0));
  const auto restated = std::to_array<HarmlessKey>(
      {{"dimension_count", {head}}, {"dimension_count_swa", {window_head}}, {"freq_base_swa", {theta}}});

  const Metadata& metadata = files.metadata();
  const bool is_unigram = metadata.find<std::string_view>("tokenizer.ggml.model") == "t5";
  const auto spaces = std::to_array<HarmlessKey>({{"remove_extra_whitespaces", {is_unigram ? "true" : "false"}}});
  std::vector<UnreadKeys> unapplied{
      metadata.unread(fmt::format("{}.", architecture_of(files).name)).without({restated, kHarmlessArchitectureKeys}),
      metadata.unread("tokenizer.ggml.").without({kTokenizerKeys, spaces})};
  if (projector != nullptr)
    unapplied.push_back(projector->metadata().unread("clip.").without({kHarmlessProjectorKeys}));
  return unapplied;
}

}  // namespace quire::gguf
