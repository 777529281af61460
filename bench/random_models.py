"""Writes a model with random weights and a real tokenizer. It runs in the Python that has torch."""

import argparse
from pathlib import Path
from typing import Any

import torch
import transformers

COMMON: dict[str, Any] = {"hidden_size": 1024, "max_position_embeddings": 32768, "bos_token_id": 1, "eos_token_id": 2}
CONFIGS: dict[str, dict[str, Any]] = {
    "qwen3.5-0.8b": COMMON
    | {"model_type": "qwen3_5_text", "vocab_size": 248320, "tie_word_embeddings": True, "intermediate_size": 3584}
    | {"num_hidden_layers": 24, "num_attention_heads": 8, "num_key_value_heads": 2, "head_dim": 256}
    | {"linear_num_key_heads": 16, "linear_num_value_heads": 16, "full_attention_interval": 4}
    | {"rope_parameters": {"rope_theta": 1e7, "partial_rotary_factor": 0.25, "mrope_section": [11, 11, 10]}},
    "experts-0.7b": COMMON
    | {"model_type": "qwen3_moe", "vocab_size": 49152, "num_hidden_layers": 12, "norm_topk_prob": True}
    | {"num_attention_heads": 8, "num_key_value_heads": 2, "head_dim": 128}
    | {"num_experts": 32, "num_experts_per_tok": 4, "moe_intermediate_size": 512},
    "two-of-8b": COMMON
    | {"model_type": "llama", "vocab_size": 49152, "num_hidden_layers": 2, "max_position_embeddings": 65536}
    | {"hidden_size": 4096, "intermediate_size": 14336, "num_attention_heads": 32, "num_key_value_heads": 8},
}
FIRST_WORD = 300  # Earlier tokens are control tokens and single bytes.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=CONFIGS)
    parser.add_argument("tokenizer", type=Path)
    parser.add_argument("out", type=Path)
    arguments = parser.parse_args()

    torch.manual_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.tokenizer)
    config = transformers.AutoConfig.for_model(**CONFIGS[arguments.name])
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    # Replies are timed by their text, so the tokens that have none must never win.
    for silent in (slice(FIRST_WORD), slice(len(tokenizer), None)):
        model.get_output_embeddings().weight.data[silent] /= 8
    model.save_pretrained(arguments.out)
    tokenizer.save_pretrained(arguments.out)


if __name__ == "__main__":
    main()
