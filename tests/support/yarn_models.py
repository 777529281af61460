"""The tiny Qwen2, whose YaRN stretches 256 tokens by 8, with other YaRN settings."""

import json
import shutil
from pathlib import Path

from gguf_file import FIXTURES, fixture

ORIGINAL = FIXTURES.parent / "models/qwen2"


def yarn_folder(path: Path, context: int = 2048, **rope: float) -> Path:
    shutil.copytree(ORIGINAL, path)
    config = json.loads((path / "config.json").read_text())
    config["rope_scaling"] |= rope
    (path / "config.json").write_text(json.dumps(config | {"max_position_embeddings": context}))
    return path


def yarn_gguf(path: Path, context: int = 2048, **rope: float) -> Path:
    file = fixture("qwen2")
    file.keys |= {f"qwen2.rope.scaling.{key}": value for key, value in rope.items()}
    file.keys["qwen2.context_length"] = context
    return Path(file.write(path.with_suffix(".gguf")))


# Each has records in fixtures/cache_unrevised: how to make it, and whether those still hold.
STORED_VARIANTS = {
    "plain": (yarn_folder, {}, True),
    "extended": (yarn_folder, {"context": 256}, True),
    "attention_factor": (yarn_folder, {"attention_factor": 1.5}, True),
    "attn_factor": (yarn_folder, {"attn_factor": 0.75}, False),
    "gguf_plain": (yarn_gguf, {}, True),
    "gguf_gain": (yarn_gguf, {"yarn_attn_factor": 1.5}, True),
    "gguf_multiplier": (yarn_gguf, {"yarn_attn_factor": 0.75}, False),
}
STORED_FLAGS = ("--kv-bits", "4")
STORED_PROMPT = list(range(10, 43))
