"""The tiny models of gpt-oss."""

from tiny_recipes.common import COMMON, WINDOW_OFF_BY_ONE, Json, Recipe

GPT_OSS_YARN: Json = {
    "rope_type": "yarn",
    "factor": 256.0,
    "beta_fast": 32.0,
    "beta_slow": 1.0,
    "original_max_position_embeddings": 512,  # Short, so that 200 tokens show whether the ramp is truncated.
    "truncate": False,
}
GPT_OSS_COMMON: Json = (
    COMMON
    | {"architectures": ["GptOssForCausalLM"], "model_type": "gpt_oss", "hidden_act": "silu", "attention_bias": True}
    | {"head_dim": 32, "max_position_embeddings": 131072, "swiglu_limit": 7.0}
    | {"num_local_experts": 4, "num_experts_per_tok": 2, "experts_per_token": 2}
    | {"sliding_window": 40, "layer_types": ["sliding_attention", "full_attention"]}
)
GPT_OSS = Recipe(
    GPT_OSS_COMMON
    | {"dtype": "bfloat16", "intermediate_size": 32, "rope_parameters": GPT_OSS_YARN | {"rope_theta": 150000.0}},
    [
        *WINDOW_OFF_BY_ONE,
        {"num_experts_per_tok": 3},
        {"rope_parameters": GPT_OSS_YARN | {"rope_theta": 150000.0, "truncate": True}},
    ],
)
UNQUANTIZED = ["model.layers.*.self_attn", "model.layers.*.mlp.router", "model.embed_tokens", "lm_head"]
GPT_OSS_MXFP4 = Recipe(
    GPT_OSS_COMMON
    | {"intermediate_size": 96, "rope_theta": 150000, "rope_scaling": GPT_OSS_YARN}
    | {"quantization_config": {"modules_to_not_convert": UNQUANTIZED, "quant_method": "mxfp4"}},
    [*WINDOW_OFF_BY_ONE, {"rope_scaling": GPT_OSS_YARN | {"truncate": True}}],
)

RECIPES = {
    "gpt_oss": GPT_OSS,
    "gpt_oss_mxfp4": GPT_OSS_MXFP4,
}
