"""The tiny models of Llama and Mistral."""

from tiny_recipes.common import COMMON, WINDOW_OFF_BY_ONE, Json, Recipe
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

RECIPES = {
    "llama": LLAMA,
    "llama_odd": LLAMA_ODD,
    "mistral": MISTRAL,
}
