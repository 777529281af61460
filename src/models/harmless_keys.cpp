#include "models/harmless_keys.h"

#include <array>

#include "formats/generation_config.h"

namespace quire {
namespace {

constexpr auto kHarmlessModelKeys = std::to_array<HarmlessKey>({
    // What the families compute whatever the config says.
    {"is_causal", {"true"}},
    {"layer_types", {"full_attention"}},
    {"hidden_act", {"gelu_pytorch_tanh"}},
    {"attn_output_gate", {"true"}},
    {"output_gate_type", {"swish", "silu"}},
    {"swiglu_alpha", {"1.702"}},
    {"norm_topk_prob", {"true"}},
    {"scoring_func", {"sigmoid"}},
    {"topk_method", {"noaux_tc"}},
    {"moe_layer_freq", {"1"}},
    {"decoder_sparse_step", {"1"}},
    {"rope_interleave", {"true"}},
    {"indexer_rope_interleave", {"true"}},
    {"mrope_interleaved", {"true"}},
    {"extrapolation_factor", {"1"}},
    {"*vision_config.rope_*.rope_type", {"default", "axial"}},
    {"block_use_swiglu", {"true"}},
    {"interpolate_factor", {"1"}},
    {"full_attn_mod", {"1"}},
    {"use_pos_enc", {"true"}},
    {"use_qk_norm", {"true"}},
    {"qk_norm_type", {"per_layer"}},
    {"use_routing_bias", {"true"}},
    {"normalization_function", {"rmsnorm"}},
    {"in_channels", {"3"}},
    {"in_chans", {"3"}},
    {"num_channels", {"3"}},
    {"activation_scheme", {"dynamic"}},
    // Parameters of other types of rope than the one that the config names.
    {"*rope_*.original_max_position_embeddings"},
    {"beta_fast"},
    {"beta_slow"},
    {"truncate"},
    {"mrope_section"},
    // Other names for what is read, and sizes that the tensors' shapes are checked for.
    {"block_dim"},
    {"block_norm_eps"},
    {"conv_dim"},
    {"conv_dim_out"},
    {"num_heads"},
    {"experts_per_token"},
    {"initial_context_length"},
    {"max_sequence_length"},
    {"*seq_length"},
    {"qk_head_dim"},
    {"first_k_dense_replace"},
    {"global_head_dim"},
    {"num_global_key_value_heads"},
    {"vocab_size_per_layer_input"},
    {"moe_intermediate_size"},
    {"expert_intermediate_size"},
    {"pixel_shuffle_factor"},
    {"tie_word_embeddings"},
    {"vision_config.size"},
    {"vision_config.max_image_size"},
    {"vision_config.max_position_embeddings"},
    {"spatial_patch_size"},
    {"model_patch_size"},
    {"output_proj_dims"},
    {"deepstack_visual_indexes"},
    // The tensors themselves say how they are stored.
    {"*dtype"},
    {"quantization_config"},
    {"bits"},
    {"group_size"},
    {"scale_fmt"},
    {"modules_to_not_convert"},
    {"ignored_layers"},
    // Parts that are not loaded. A request that needs one is refused.
    {"vision_config"},
    {"audio_config"},
    {"perceiver_config"},
    {"vision_use_head"},
    {"tokens_per_second"},
    {"*tokens_per_image"},
    {"default_output_length"},
    {"num_soft_tokens"},
    {"skip_vision"},
    {"num_nextn_predict_layers"},
    // How the publisher's code divides and holds its work.
    {"*chunk_size"},
    {"use_mamba_kernels"},
    {"residual_in_fp32"},
    {"moe_shared_expert_overlap"},
    {"num_logits_to_keep"},
    // Training.
    {"*_pdrop"},
    {"init_method"},
    {"rescale_prenorm_residual"},
    {"time_step_m??"},
    {"time_step_floor"},
    {"time_step_rank"},
    {"mamba_dt_m??"},
    {"mamba_dt_init_floor"},
    {"router_jitter_noise"},
    {"aux_loss_alpha"},
    {"seq_aux"},
    {"*dropout*"},
    {"initializer_range"},
    {"*_init"},
    {"*_init_scale"},
    {"*_loss_coef"},
    {"output_router_logits"},
    {"neftune_noise_alpha"},
    {"gradient_checkpointing"},
    {"pretraining_tp"},
    {"ep_size"},
    {"finetuned"},
    // Bookkeeping.
    {"architectures"},
    {"model_type"},
    {"model_name"},
    {"auto_map"},
    {"id2label"},
    {"label2id"},
    {"tokenizer_class"},
    {"*_token_index"},
    {"is_decoder"},
    {"is_llama_config"},
    {"use_base_siglip"},
    {"*transformers.js_config"},
    {"unsloth_*"},
});

constexpr auto kHarmlessPreprocessorKeys = std::to_array<HarmlessKey>({
    {"do_resize", {"true"}},
    // The encoder's own config has these.
    {"*patch_size"},
    {"merge_size"},
    {"pooling_kernel_size"},
    {"image_seq_len*"},
    // These only qualify a setting that is read, or that would be named itself.
    {"rescale_factor"},
    {"crop_size"},
    {"pan_and_scan_*"},
    {"default_to_square"},
    // Batches, tensors and videos.
    {"do_convert_rgb"},
    {"do_pad"},
    {"*data_format"},
    {"device"},
    {"disable_grouping"},
    {"return_*"},
    {"video_*"},
    // Bookkeeping.
    {"_*"},
    {"*_type"},
    {"processor_class"},
    {"auto_map"},
});

}  // namespace

UnreadKeys unapplied_model_keys(const Config& config) {
  return config.unread().without({kHarmlessModelKeys, harmless_generation_keys()});
}

UnreadKeys unapplied_preprocessor_keys(const Config& preprocessor) {
  return preprocessor.unread().without({kHarmlessPreprocessorKeys});
}

}  // namespace quire
