"""The configs of the tiny models, and for each the mistakes that its logprobs must show."""

from dataclasses import dataclass, field
from typing import Any

from tiny_tokenizer import END_TOKEN, VOCABULARY_SIZE

Json = dict[str, Any]


@dataclass(frozen=True)
class Recipe:
    config: Json
    mistakes: list[Json] = field(default_factory=list)  # Changes to the text config that must be noticed.
    shards: int = 1
    split_experts: bool = False  # One tensor for each expert, as most publishers store them.


COMMON: Json = {
    "vocab_size": VOCABULARY_SIZE,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 2048,
    "rms_norm_eps": 1e-5,
    "tie_word_embeddings": False,
    "bos_token_id": 1,
    "eos_token_id": END_TOKEN,
    "pad_token_id": 0,
}
WINDOW_OFF_BY_ONE: list[Json] = [{"sliding_window": 39}, {"sliding_window": 41}]

# Published checkpoints write rope_theta, rope_scaling and torch_dtype; transformers 5 writes rope_parameters and dtype.
LLAMA3_ROPE: Json = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
LLAMA = Recipe(
    COMMON
    | {"architectures": ["LlamaForCausalLM"], "model_type": "llama", "torch_dtype": "bfloat16", "hidden_act": "silu"}
    | {"head_dim": 32, "tie_word_embeddings": True, "rope_theta": 5000.0, "rope_scaling": LLAMA3_ROPE},
    [{"rope_scaling": None}, {"rope_theta": 10000.0}, {"rope_scaling": LLAMA3_ROPE | {"high_freq_factor": 1.01}}],
)
LLAMA_ODD = Recipe(
    COMMON
    | {"architectures": ["LlamaForCausalLM"], "model_type": "llama", "dtype": "float32", "hidden_act": "silu"}
    | {"vocab_size": VOCABULARY_SIZE + 3, "hidden_size": 72, "intermediate_size": 100, "head_dim": 24}
    | {"num_attention_heads": 3, "num_key_value_heads": 1, "attention_bias": True, "mlp_bias": True}
    | {"rope_parameters": {"rope_type": "linear", "factor": 4.0, "rope_theta": 1000.0}},
    [{"rope_parameters": {"rope_type": "default", "rope_theta": 1000.0}}],
    shards=3,
)
MISTRAL = Recipe(
    COMMON
    | {"architectures": ["MistralForCausalLM"], "model_type": "mistral", "torch_dtype": "float16", "hidden_act": "silu"}
    | {"num_hidden_layers": 3, "intermediate_size": 96, "head_dim": 16, "sliding_window": 40, "rope_theta": 1000000.0},
    [*WINDOW_OFF_BY_ONE, {"rope_theta": 10000.0}],
)
QWEN2_YARN: Json = {"type": "yarn", "factor": 8.0, "original_max_position_embeddings": 256}
QWEN2 = Recipe(
    COMMON
    | {"architectures": ["Qwen2ForCausalLM"], "model_type": "qwen2", "torch_dtype": "bfloat16", "hidden_act": "silu"}
    | {"sliding_window": 40, "use_sliding_window": False, "max_window_layers": 1}
    | {"rope_theta": 10000.0, "rope_scaling": QWEN2_YARN},
    [{"rope_scaling": None}, {"rope_scaling": QWEN2_YARN | {"attention_factor": 1.0}}, {"use_sliding_window": True}],
)
QWEN3 = Recipe(
    COMMON
    | {"architectures": ["Qwen3ForCausalLM"], "model_type": "qwen3", "dtype": "bfloat16", "hidden_act": "silu"}
    | {"head_dim": 64, "num_attention_heads": 2, "num_key_value_heads": 1, "tie_word_embeddings": True}
    | {"attention_bias": False, "rms_norm_eps": 1e-6, "layer_types": ["full_attention"] * 2}
    | {"rope_parameters": {"rope_type": "default", "rope_theta": 1000000.0}},
    [{"rope_parameters": {"rope_type": "default", "rope_theta": 10000.0}}],
)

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

LFM2 = Recipe(
    {key: value for key, value in COMMON.items() if key not in {"intermediate_size", "tie_word_embeddings"}}
    | {"architectures": ["Lfm2ForCausalLM"], "model_type": "lfm2", "torch_dtype": "bfloat16", "norm_eps": 1e-5}
    | {"block_dim": 64}
    | {"block_ff_dim": 120, "block_auto_adjust_ff_dim": True, "block_multiple_of": 32, "block_ffn_dim_multiplier": 1.0}
    | {"num_hidden_layers": 3, "full_attn_idxs": [1], "conv_L_cache": 3, "conv_bias": False, "rope_theta": 1000000.0},
    [{"rope_theta": 1000.0}],
)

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
GLM_YARN: Json = QWEN2_YARN | {"rope_type": "yarn", "rope_theta": 1000.0, "mscale": 1.0, "mscale_all_dim": 1.0}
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
    "llama": LLAMA,
    "llama_odd": LLAMA_ODD,
    "mistral": MISTRAL,
    "qwen2": QWEN2,
    "qwen3": QWEN3,
    "gemma3": GEMMA3,
    "gemma3_vision": GEMMA3_VISION,
    "gpt_oss": GPT_OSS,
    "gpt_oss_mxfp4": GPT_OSS_MXFP4,
    "qwen3_moe": QWEN3_MOE,
    "qwen3_moe_odd": QWEN3_MOE_ODD,
    "qwen3_5": QWEN3_5,
    "qwen3_5_moe": QWEN3_5_MOE,
    "qwen3_5_odd": QWEN3_5_ODD,
    "lfm2": LFM2,
    "glm4_moe_lite": GLM4_MOE_LITE,
    "glm_odd": GLM_ODD,
    "glm_moe_dsa": GLM_MOE_DSA,
    "glm_moe_dsa_fp8": GLM_MOE_DSA_FP8,
    "gemma4": GEMMA4,
    "gemma4_moe": GEMMA4_MOE,
}
