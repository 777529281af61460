"""The tiny models of Gemma."""

from tiny_recipes.common import COMMON, WINDOW_OFF_BY_ONE, Json, Recipe
from tiny_tokenizer import END_TOKEN, VOCABULARY_SIZE

GEMMA3_TEXT: Json = {
    "model_type": "gemma3_text",
    "vocab_size": VOCABULARY_SIZE,
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "query_pre_attn_scalar": 20,
    "sliding_window": 40,
    "max_position_embeddings": 2048,
}
GEMMA3_ROPES: Json = {
    "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 100000.0},
    "sliding_attention": {"rope_type": "default", "rope_theta": 500.0},
}
GEMMA3 = Recipe(
    COMMON
    | GEMMA3_TEXT
    | {"architectures": ["Gemma3ForCausalLM"], "dtype": "bfloat16", "hidden_activation": "gelu_pytorch_tanh"}
    | {"tie_word_embeddings": True, "rms_norm_eps": 1e-6, "rope_parameters": GEMMA3_ROPES}
    | {"layer_types": ["sliding_attention", "sliding_attention", "full_attention"]},
    [
        *WINDOW_OFF_BY_ONE,
        {"query_pre_attn_scalar": 32},
        {"hidden_activation": "silu"},
        *({"rope_parameters": dict.fromkeys(GEMMA3_ROPES, rope)} for rope in GEMMA3_ROPES.values()),
    ],
)
# Like the published ones, this text config leaves the rope bases, the norms' epsilon and the tying to the defaults.
GEMMA3_VISION = Recipe(
    {"architectures": ["Gemma3ForConditionalGeneration"], "model_type": "gemma3", "torch_dtype": "bfloat16"}
    | {"eos_token_id": [0, END_TOKEN], "mm_tokens_per_image": 4, "image_token_index": VOCABULARY_SIZE + 2}
    | {"boi_token_index": VOCABULARY_SIZE, "eoi_token_index": VOCABULARY_SIZE + 1}
    | {
        "text_config": GEMMA3_TEXT
        | {"sliding_window_pattern": 2, "rope_scaling": {"rope_type": "linear", "factor": 8.0}},
        "vision_config": {"model_type": "siglip_vision_model", "hidden_size": 16, "intermediate_size": 16}
        | {"image_size": 16, "patch_size": 4, "num_attention_heads": 2, "num_hidden_layers": 1}
        | {"vision_use_head": False},
    },
    [*WINDOW_OFF_BY_ONE, {"rope_scaling": None}, {"rope_theta": 10000.0}, {"rope_local_base_freq": 1000000.0}],
)

GEMMA4_ROPES: Json = {
    "full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 100000.0},
    "sliding_attention": {"rope_type": "default", "rope_theta": 500.0},
}
GEMMA4_COMMON: Json = (
    COMMON
    | {"architectures": ["Gemma4ForCausalLM"], "model_type": "gemma4_text", "dtype": "bfloat16", "rms_norm_eps": 1e-6}
    | {"hidden_activation": "gelu_pytorch_tanh", "tie_word_embeddings": True, "final_logit_softcapping": 10.0}
    | {"intermediate_size": 32, "num_attention_heads": 2, "head_dim": 32, "global_head_dim": 64}
    | {"sliding_window": 40, "rope_parameters": GEMMA4_ROPES, "vocab_size_per_layer_input": VOCABULARY_SIZE}
)
GEMMA4 = Recipe(
    GEMMA4_COMMON
    | {"num_hidden_layers": 4, "layer_types": ["sliding_attention", "full_attention"] * 2, "num_key_value_heads": 1}
    | {"num_kv_shared_layers": 2, "use_double_wide_mlp": True, "hidden_size_per_layer_input": 32},
    [
        *WINDOW_OFF_BY_ONE,
        {"final_logit_softcapping": None},
        {"rope_parameters": GEMMA4_ROPES | {"full_attention": {"rope_type": "default", "rope_theta": 100000.0}}},
    ],
)
GEMMA4_MOE = Recipe(
    GEMMA4_COMMON
    | {"layer_types": ["sliding_attention", "full_attention"], "hidden_size_per_layer_input": 0}
    | {"attention_k_eq_v": True, "num_global_key_value_heads": 1, "num_kv_shared_layers": 0}
    | {"enable_moe_block": True, "num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 32},
    [{"top_k_experts": 3}],
)

RECIPES = {
    "gemma3": GEMMA3,
    "gemma3_vision": GEMMA3_VISION,
    "gemma4": GEMMA4,
    "gemma4_moe": GEMMA4_MOE,
}
