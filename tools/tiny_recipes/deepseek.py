"""The tiny models of DeepSeek."""

from tiny_recipes.common import EXPERT_MISTAKES, GROUPED_EXPERTS, SMALL, YARN, Json, Recipe

DEEPSEEK_YARN: Json = YARN | {"beta_fast": 32, "beta_slow": 1, "mscale": 1.0, "mscale_all_dim": 1.0}
DEEPSEEK_V3 = Recipe(
    SMALL
    | GROUPED_EXPERTS
    | {"architectures": ["DeepseekV3ForCausalLM"], "model_type": "deepseek_v3", "first_k_dense_replace": 1}
    | {"num_attention_heads": 2, "q_lora_rank": 32, "kv_lora_rank": 32, "scoring_func": "sigmoid"}
    | {"qk_nope_head_dim": 32, "qk_rope_head_dim": 16, "v_head_dim": 32}
    | {"rope_theta": 1000.0, "rope_scaling": DEEPSEEK_YARN},
    [
        *EXPERT_MISTAKES,
        {"rope_interleave": False},
        {"rope_scaling": DEEPSEEK_YARN | {"mscale": 0.1, "mscale_all_dim": 0.1}},
    ],
    split_experts=True,
)
DEEPSEEK_V32 = Recipe(
    DEEPSEEK_V3.config
    | {"architectures": ["DeepseekV32ForCausalLM"], "model_type": "deepseek_v32"}
    | {"index_n_heads": 8, "index_head_dim": 32, "index_topk": 24},
    [{"index_topk": 2048}, {"index_topk": 22}, {"index_topk": 26}],
    split_experts=True,
)

RECIPES = {
    "deepseek_v3": DEEPSEEK_V3,
    "deepseek_v32": DEEPSEEK_V32,
}
