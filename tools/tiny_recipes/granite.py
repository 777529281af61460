"""The tiny models of Granite."""

from tiny_recipes.common import SMALL, Json, Recipe

MULTIPLIERS: Json = {
    "embedding_multiplier": 0.05,  # So small that the norms' epsilon counts.
    "residual_multiplier": 0.02,
    "attention_multiplier": 0.35,
    "logits_scaling": 1.5,
}
GRANITE_COMMON: Json = SMALL | MULTIPLIERS | {"hidden_act": "silu", "rope_theta": 1000.0, "rms_norm_eps": 2e-4}
GRANITE = Recipe(
    GRANITE_COMMON | {"architectures": ["GraniteForCausalLM"], "model_type": "granite"},
    [{"rms_norm_eps": 1e-7}, *({key: value * 1.5} for key, value in MULTIPLIERS.items())],
)
GRANITE_EXPERTS = {
    "experts.gate_up_proj": "input_linear.weight",
    "experts.down_proj": "output_linear.weight",
    "router.": "router.layer.",
}
GRANITEMOE = Recipe(
    GRANITE_COMMON
    | {"architectures": ["GraniteMoeForCausalLM"], "model_type": "granitemoe"}
    | {"num_local_experts": 4, "num_experts_per_tok": 2},
    [{"num_experts_per_tok": 3}],
    renames=GRANITE_EXPERTS,
)
GRANITE_HYBRID = Recipe(
    GRANITEMOE.config
    | {"architectures": ["GraniteMoeHybridForCausalLM"], "model_type": "granitemoehybrid"}
    | {"layer_types": ["mamba", "attention"], "position_embedding_type": "nope", "shared_intermediate_size": 96}
    | {"mamba_n_heads": 4, "mamba_d_head": 32, "mamba_expand": 2, "mamba_d_state": 16, "mamba_n_groups": 1}
    | {"mamba_d_conv": 4, "mamba_chunk_size": 32, "mamba_conv_bias": True, "mamba_proj_bias": False},
    [{"position_embedding_type": "rope"}, {"num_experts_per_tok": 3}, {"time_step_limit": [0.0, 0.5]}],
    renames=GRANITE_EXPERTS,
)
GRANITE_HYBRID_ODD = Recipe(
    GRANITE_HYBRID.config
    | {"layer_types": ["linear_attention", "full_attention"], "position_embedding_type": "rope", "hidden_size": 40}
    | {"num_local_experts": 0, "num_experts_per_tok": 0, "shared_intermediate_size": 44}
    | {"mamba_n_heads": 6, "mamba_d_head": "auto", "mamba_expand": 3, "mamba_d_state": 10, "mamba_n_groups": 2}
    | {"mamba_d_conv": 3, "mamba_conv_bias": False, "mamba_proj_bias": True, "time_step_limit": [0.4, 0.9]},
    [{"position_embedding_type": "nope"}, {"time_step_limit": [0.0, 0.9]}, {"time_step_limit": [0.4, 100.0]}],
)

RECIPES = {
    "granite": GRANITE,
    "granitemoe": GRANITEMOE,
    "granite_hybrid": GRANITE_HYBRID,
    "granite_hybrid_odd": GRANITE_HYBRID_ODD,
}
