"""The tiny models of MiniMax."""

from tiny_recipes.common import BLOCK_SPARSE_MOE, SMALL, Recipe

MINIMAX_M2 = Recipe(
    SMALL
    | {"architectures": ["MiniMaxM2ForCausalLM"], "model_type": "minimax_m2", "head_dim": 32, "rotary_dim": 16}
    | {"rope_theta": 1000.0, "num_local_experts": 4, "num_experts_per_tok": 2, "scoring_func": "sigmoid"},
    [{"rotary_dim": 32}, {"num_experts_per_tok": 3}],
    split_experts=True,
    renames=BLOCK_SPARSE_MOE,
)

RECIPES = {
    "minimax_m2": MINIMAX_M2,
}
