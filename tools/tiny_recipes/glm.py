"""The tiny models of GLM."""

from tiny_recipes.common import COMMON, EXPERT_MISTAKES, GROUPED_EXPERTS, SMALL, YARN, Json, Recipe

GLM_COMMON: Json = (
    COMMON
    | {"dtype": "bfloat16", "hidden_act": "silu", "intermediate_size": 64, "num_key_value_heads": 4}
    | {"q_lora_rank": 32, "kv_lora_rank": 32, "qk_nope_head_dim": 32, "qk_rope_head_dim": 16, "v_head_dim": 32}
    | {"n_routed_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 32, "n_shared_experts": 1}
    | {"n_group": 1, "topk_group": 1, "norm_topk_prob": True, "routed_scaling_factor": 1.8, "first_k_dense_replace": 1}
    | {"rope_parameters": {"rope_type": "default", "rope_theta": 1000.0}}
)
GLM4_MOE_LITE = Recipe(
    GLM_COMMON | {"architectures": ["Glm4MoeLiteForCausalLM"], "model_type": "glm4_moe_lite"},
    [{"rope_interleave": False}, {"routed_scaling_factor": 1.0}, {"norm_topk_prob": False}],
    split_experts=True,
)
GLM_YARN: Json = YARN | {"rope_type": "yarn", "rope_theta": 1000.0, "mscale": 1.0, "mscale_all_dim": 1.0}
GLM_ODD = Recipe(
    GLM4_MOE_LITE.config
    | {"num_attention_heads": 3, "num_key_value_heads": 3, "q_lora_rank": None, "rope_interleave": False}
    | {"kv_lora_rank": 40, "qk_nope_head_dim": 12, "qk_rope_head_dim": 6, "v_head_dim": 20, "attention_bias": True}
    | {
        "n_group": 3,
        "topk_group": 1,
        "num_experts_per_tok": 3,
        "n_routed_experts": 12,
        "moe_intermediate_size": 12,
        "n_shared_experts": 2,
    }
    | {"norm_topk_prob": False, "rope_parameters": GLM_YARN},
    [{"topk_group": 3}, {"rope_parameters": GLM_YARN | {"mscale": 0.1, "mscale_all_dim": 0.1}}],
)
GLM_MOE_DSA = Recipe(
    GLM_COMMON
    | {"architectures": ["GlmMoeDsaForCausalLM"], "model_type": "glm_moe_dsa"}
    | {"index_n_heads": 8, "index_head_dim": 32, "index_topk": 24},
    [{"index_topk": 2048}, {"index_topk": 23}, {"index_topk": 25}],
    split_experts=True,
)
GLM_MOE_DSA_FP8 = Recipe(
    GLM_MOE_DSA.config
    | {"num_hidden_layers": 3, "indexer_types": ["full", "shared", "full"], "n_routed_experts": 4, "kv_lora_rank": 64}
    | {"quantization_config": {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [24, 32]}},
    [{"index_topk": 2048}],
    split_experts=True,
)

GLM4_MOE = Recipe(
    SMALL
    | GROUPED_EXPERTS
    | {"architectures": ["Glm4MoeForCausalLM"], "model_type": "glm4_moe", "first_k_dense_replace": 1, "head_dim": 32}
    | {"attention_bias": True, "use_qk_norm": True, "partial_rotary_factor": 0.5, "rope_theta": 1000.0},
    [*EXPERT_MISTAKES, {"partial_rotary_factor": 1.0}],
    split_experts=True,
)

RECIPES = {
    "glm4_moe_lite": GLM4_MOE_LITE,
    "glm_odd": GLM_ODD,
    "glm_moe_dsa": GLM_MOE_DSA,
    "glm_moe_dsa_fp8": GLM_MOE_DSA_FP8,
    "glm4_moe": GLM4_MOE,
}
