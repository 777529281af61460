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
