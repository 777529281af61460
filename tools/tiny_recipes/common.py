"""What the recipes of all publishers share."""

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
    renames: dict[str, str] = field(default_factory=dict)  # Parts of transformers' tensor names, as they are published.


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
YARN: Json = {"type": "yarn", "factor": 8.0, "original_max_position_embeddings": 256}

# Few weights, so that the fixtures stay small.
SMALL: Json = COMMON | {"dtype": "bfloat16", "intermediate_size": 32, "tie_word_embeddings": True}
NUMBERED_MLP = {".gate_proj.": ".w1.", ".down_proj.": ".w2.", ".up_proj.": ".w3."}
BLOCK_SPARSE_MOE = NUMBERED_MLP | {".mlp.": ".block_sparse_moe."}

# DeepSeek-V3's experts, which other families have too.
GROUPED_EXPERTS: Json = {
    "n_routed_experts": 8,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 32,
    "n_shared_experts": 1,
    "n_group": 4,
    "topk_group": 2,
    "norm_topk_prob": True,
    "routed_scaling_factor": 2.5,
}
EXPERT_MISTAKES: list[Json] = [{"topk_group": 1}, {"norm_topk_prob": False}, {"routed_scaling_factor": 1.0}]


def without(config: Json, *keys: str) -> Json:
    return {key: value for key, value in config.items() if key not in keys}
