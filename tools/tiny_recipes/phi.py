"""The tiny models of Phi."""

from tiny_recipes.common import SMALL, WINDOW_OFF_BY_ONE, Json, Recipe

LONGROPE: Json = {
    "type": "longrope",
    "short_factor": [1 + pair / 8 for pair in range(12)],
    "long_factor": [1 + pair * pair / 4 for pair in range(12)],
}
PHI3 = Recipe(
    SMALL
    | {"architectures": ["Phi3ForCausalLM"], "model_type": "phi3", "num_attention_heads": 2, "num_key_value_heads": 1}
    | {"partial_rotary_factor": 0.75, "rope_theta": 1000.0, "rope_scaling": LONGROPE, "sliding_window": 40}
    | {"original_max_position_embeddings": 64},
    [
        *WINDOW_OFF_BY_ONE,
        {"rope_scaling": LONGROPE | {"long_factor": LONGROPE["short_factor"]}},
        {"rope_scaling": LONGROPE | {"attention_factor": 1.0}},
    ],
)

RECIPES = {
    "phi3": PHI3,
}
