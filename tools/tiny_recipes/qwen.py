"""The tiny models of Qwen."""

from tiny_recipes.common import COMMON, YARN, Json, Recipe, without

QWEN2 = Recipe(
    COMMON
    | {"architectures": ["Qwen2ForCausalLM"], "model_type": "qwen2", "torch_dtype": "bfloat16", "hidden_act": "silu"}
    | {"sliding_window": 40, "use_sliding_window": False, "max_window_layers": 1}
    | {"rope_theta": 10000.0, "rope_scaling": YARN},
    [{"rope_scaling": None}, {"rope_scaling": YARN | {"attention_factor": 1.0}}, {"use_sliding_window": True}],
)
QWEN3 = Recipe(
    COMMON
    | {"architectures": ["Qwen3ForCausalLM"], "model_type": "qwen3", "dtype": "bfloat16", "hidden_act": "silu"}
    | {"head_dim": 64, "num_attention_heads": 2, "num_key_value_heads": 1, "tie_word_embeddings": True}
    | {"attention_bias": False, "rms_norm_eps": 1e-6, "layer_types": ["full_attention"] * 2}
    | {"rope_parameters": {"rope_type": "default", "rope_theta": 1000000.0}},
    [{"rope_parameters": {"rope_type": "default", "rope_theta": 10000.0}}],
)

QWEN3_MOE = Recipe(
    COMMON
    | {"architectures": ["Qwen3MoeForCausalLM"], "model_type": "qwen3_moe", "dtype": "bfloat16", "hidden_act": "silu"}
    | {"head_dim": 32, "intermediate_size": 64, "rope_theta": 1000000.0, "decoder_sparse_step": 1}
    | {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 32, "norm_topk_prob": True},
    [{"norm_topk_prob": False}, {"num_experts_per_tok": 3}],
    split_experts=True,
)
QWEN3_MOE_ODD = Recipe(
    QWEN3_MOE.config | {"norm_topk_prob": False, "mlp_only_layers": [0], "moe_intermediate_size": 24},
    [{"norm_topk_prob": True}],
)

QWEN3_5_ROPE: Json = {
    "rope_type": "default",
    "rope_theta": 1000.0,
    "partial_rotary_factor": 0.25,
    "mrope_interleaved": True,
    "mrope_section": [3, 3, 2],
}
QWEN3_5_COMMON: Json = (
    COMMON
    | {"dtype": "bfloat16", "hidden_act": "silu", "rms_norm_eps": 1e-6, "rope_parameters": QWEN3_5_ROPE}
    | {"head_dim": 64, "num_attention_heads": 2, "num_key_value_heads": 1, "linear_conv_kernel_dim": 4}
    | {"linear_num_key_heads": 2, "linear_num_value_heads": 4, "linear_key_head_dim": 16, "linear_value_head_dim": 16}
    | {"num_hidden_layers": 3, "full_attention_interval": 2}
    | {"layer_types": ["linear_attention", "full_attention", "linear_attention"]}
)
QWEN3_5 = Recipe(
    QWEN3_5_COMMON
    | {"architectures": ["Qwen3_5ForCausalLM"], "model_type": "qwen3_5_text", "tie_word_embeddings": True}
    | {"intermediate_size": 64, "linear_key_head_dim": 32, "linear_value_head_dim": 32},
    [{"rope_parameters": QWEN3_5_ROPE | {"partial_rotary_factor": 0.5}}],
)
QWEN3_5_MOE = Recipe(
    {key: value for key, value in QWEN3_5_COMMON.items() if key != "intermediate_size"}
    | {"architectures": ["Qwen3_5MoeForCausalLM"], "model_type": "qwen3_5_moe_text"}
    | {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32, "shared_expert_intermediate_size": 32},
    [{"num_experts_per_tok": 3}],
)
QWEN3_5_ODD = Recipe(
    QWEN3_5_MOE.config
    | {"hidden_size": 40, "moe_intermediate_size": 20, "shared_expert_intermediate_size": 12, "num_hidden_layers": 2}
    | {"linear_num_key_heads": 1, "linear_num_value_heads": 3, "linear_key_head_dim": 10, "linear_value_head_dim": 21}
    | {"linear_conv_kernel_dim": 2, "layer_types": ["linear_attention", "full_attention"]},
    split_experts=True,
)
QWEN3_NEXT = Recipe(
    without(QWEN3_5_MOE.config, "rope_parameters", "layer_types")
    | {"architectures": ["Qwen3NextForCausalLM"], "model_type": "qwen3_next", "tie_word_embeddings": True}
    | {"rope_theta": 1000.0, "partial_rotary_factor": 0.25, "linear_value_head_dim": 8, "head_dim": 32}
    | {"num_hidden_layers": 2, "mlp_only_layers": [], "decoder_sparse_step": 1, "norm_topk_prob": True},
    [{"norm_topk_prob": False}, {"partial_rotary_factor": 0.5}],
    split_experts=True,
)
QWEN3_NEXT_ODD = Recipe(
    QWEN3_NEXT.config
    | {"hidden_size": 40, "intermediate_size": 28, "mlp_only_layers": [0], "norm_topk_prob": False}
    | {"linear_num_key_heads": 3, "linear_num_value_heads": 3, "linear_key_head_dim": 10, "linear_value_head_dim": 7},
    [{"norm_topk_prob": True}],
)

RECIPES = {
    "qwen2": QWEN2,
    "qwen3": QWEN3,
    "qwen3_moe": QWEN3_MOE,
    "qwen3_moe_odd": QWEN3_MOE_ODD,
    "qwen3_5": QWEN3_5,
    "qwen3_5_moe": QWEN3_5_MOE,
    "qwen3_5_odd": QWEN3_5_ODD,
    "qwen3_next": QWEN3_NEXT,
    "qwen3_next_odd": QWEN3_NEXT_ODD,
}
