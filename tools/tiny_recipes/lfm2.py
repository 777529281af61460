"""The tiny models of LFM2."""

from tiny_recipes.common import COMMON, NUMBERED_MLP, SMALL, Recipe, without

LFM2 = Recipe(
    {key: value for key, value in COMMON.items() if key not in {"intermediate_size", "tie_word_embeddings"}}
    | {"architectures": ["Lfm2ForCausalLM"], "model_type": "lfm2", "torch_dtype": "bfloat16", "norm_eps": 1e-5}
    | {"block_dim": 64}
    | {"block_ff_dim": 120, "block_auto_adjust_ff_dim": True, "block_multiple_of": 32, "block_ffn_dim_multiplier": 1.0}
    | {"num_hidden_layers": 3, "full_attn_idxs": [1], "conv_L_cache": 3, "conv_bias": False, "rope_theta": 1000000.0},
    [{"rope_theta": 1000.0}],
)
LFM2_MOE = Recipe(
    without(SMALL, "rms_norm_eps")
    | {"architectures": ["Lfm2MoeForCausalLM"], "model_type": "lfm2_moe", "norm_eps": 1e-5, "rope_theta": 1000.0}
    | {"num_hidden_layers": 3, "layer_types": ["conv", "full_attention", "conv"], "conv_L_cache": 3}
    | {"intermediate_size": 64, "num_dense_layers": 1, "num_experts": 4, "num_experts_per_tok": 2}
    | {"moe_intermediate_size": 32, "use_expert_bias": True, "norm_topk_prob": True, "routed_scaling_factor": 1.5},
    [{"norm_topk_prob": False}, {"routed_scaling_factor": 1.0}, {"num_experts_per_tok": 3}],
    split_experts=True,
    renames=NUMBERED_MLP,
)

RECIPES = {
    "lfm2": LFM2,
    "lfm2_moe": LFM2_MOE,
}
