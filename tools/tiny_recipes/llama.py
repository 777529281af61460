"""The tiny models of Llama, Mistral and SmolLM3."""

from tiny_recipes.common import BLOCK_SPARSE_MOE, COMMON, SMALL, WINDOW_OFF_BY_ONE, Json, Recipe
from tiny_tokenizer import VOCABULARY_SIZE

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

MIXTRAL = Recipe(
    SMALL
    | {"architectures": ["MixtralForCausalLM"], "model_type": "mixtral", "rope_theta": 1000.0, "sliding_window": None}
    | {"num_local_experts": 4, "num_experts_per_tok": 2},
    [{"num_experts_per_tok": 3}, {"sliding_window": 40}],
    split_experts=True,
    renames=BLOCK_SPARSE_MOE,
)
MINISTRAL3_ROPE: Json = {
    "rope_type": "yarn",
    "rope_theta": 1000.0,
    "factor": 64.0,
    "original_max_position_embeddings": 32,
} | {"beta_fast": 32.0, "beta_slow": 1.0, "mscale": 1.0, "mscale_all_dim": 1.0, "llama_4_scaling_beta": 0.25}
MINISTRAL3 = Recipe(
    SMALL
    | {"architectures": ["Ministral3ForCausalLM"], "model_type": "ministral3", "head_dim": 32}
    | {"rope_parameters": MINISTRAL3_ROPE, "sliding_window": None},
    [{"rope_parameters": MINISTRAL3_ROPE | {key: 0.0}} for key in ["llama_4_scaling_beta", "mscale_all_dim"]],
)
SMOLLM3 = Recipe(
    SMALL
    | {"architectures": ["SmolLM3ForCausalLM"], "model_type": "smollm3", "rope_theta": 5000.0, "num_hidden_layers": 3}
    | {"no_rope_layers": [1, 0, 1], "use_sliding_window": False, "sliding_window": None},
    [{"no_rope_layers": [1, 1, 1]}, {"use_sliding_window": True, "sliding_window": 40}],
)

RECIPES = {
    "llama": LLAMA,
    "llama_odd": LLAMA_ODD,
    "mistral": MISTRAL,
    "mixtral": MIXTRAL,
    "ministral3": MINISTRAL3,
    "smollm3": SMOLLM3,
}
