"""The tiny models of LFM2."""

from tiny_recipes.common import COMMON, Recipe

LFM2 = Recipe(
    {key: value for key, value in COMMON.items() if key not in {"intermediate_size", "tie_word_embeddings"}}
    | {"architectures": ["Lfm2ForCausalLM"], "model_type": "lfm2", "torch_dtype": "bfloat16", "norm_eps": 1e-5}
    | {"block_dim": 64}
    | {"block_ff_dim": 120, "block_auto_adjust_ff_dim": True, "block_multiple_of": 32, "block_ffn_dim_multiplier": 1.0}
    | {"num_hidden_layers": 3, "full_attn_idxs": [1], "conv_L_cache": 3, "conv_bias": False, "rope_theta": 1000000.0},
    [{"rope_theta": 1000.0}],
)

RECIPES = {
    "lfm2": LFM2,
}
