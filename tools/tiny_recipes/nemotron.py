"""The tiny models of Nemotron."""

from tiny_recipes.common import EXPERT_MISTAKES, GROUPED_EXPERTS, SMALL, Recipe, without

NEMOTRON_H = Recipe(
    without(SMALL, "rms_norm_eps")
    | {"architectures": ["NemotronHForCausalLM"], "model_type": "nemotron_h", "layer_norm_epsilon": 1e-5}
    | {"hybrid_override_pattern": "M-*M", "num_hidden_layers": 4, "head_dim": 32, "tie_word_embeddings": False}
    | {"mamba_num_heads": 4, "mamba_head_dim": 16, "ssm_state_size": 16, "n_groups": 2, "conv_kernel": 4}
    | {"mlp_hidden_act": "relu2", "chunk_size": 32},
    [{"mlp_hidden_act": "relu"}, {"time_step_limit": [0.0, 0.5]}],
    renames={"model.": "backbone."},
)
NEMOTRON_H_MOE = Recipe(
    NEMOTRON_H.config
    | GROUPED_EXPERTS
    | {"hybrid_override_pattern": "ME*", "num_hidden_layers": 3, "moe_shared_expert_intermediate_size": 64},
    EXPERT_MISTAKES,
    split_experts=True,
    renames=NEMOTRON_H.renames,
)
# As transformers 5 holds it: a list of layers, stacked experts, and an infinity that JSON cannot spell.
NEMOTRON_H_ODD = Recipe(
    without(NEMOTRON_H_MOE.config, "hybrid_override_pattern", "num_hidden_layers")
    | {"layers_block_type": ["linear_attention", "moe", "full_attention", "mlp"], "moe_latent_size": 24}
    | {"moe_intermediate_size": 20, "mlp_bias": True, "use_bias": True, "mamba_head_dim": 12, "ssm_state_size": 6}
    | {"time_step_limit": [0.0, {"__float__": "Infinity"}]},
    [{"routed_scaling_factor": 1.0}],
)

RECIPES = {
    "nemotron_h": NEMOTRON_H,
    "nemotron_h_moe": NEMOTRON_H_MOE,
    "nemotron_h_odd": NEMOTRON_H_ODD,
}
