"""Writes GGUF models with random weights and a real tokenizer, for the families whose real weights are large."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bench import gguf_file
from bench.gguf_file import Tensors, read_json

FIRST_WORD = 300  # Earlier tokens are control tokens and single bytes.
Shapes = Iterator[tuple[str, tuple[int, ...]]]


@dataclass(frozen=True)
class Recipe:
    architecture: str
    vocabulary: int
    settings: dict[str, Any]


def common(layers: int, width: int, inner: int, heads: int, kv_heads: int, head_size: int) -> dict[str, Any]:
    return {
        "block_count": layers,
        "context_length": 65536,
        "embedding_length": width,
        "feed_forward_length": inner,
        "attention.head_count": heads,
        "attention.head_count_kv": kv_heads,
        "attention.key_length": head_size,
        "attention.value_length": head_size,
        "attention.layer_norm_rms_epsilon": 1e-6,
        "rope.freq_base": 1e6,
    }


RECIPES = {
    "qwen3.5-0.8b": Recipe(
        "qwen35",
        248320,
        common(layers=24, width=1024, inner=3584, heads=8, kv_heads=2, head_size=256)
        | {"full_attention_interval": 4, "rope.dimension_count": 64, "rope.dimension_sections": [11, 11, 10, 0]}
        | {"ssm.conv_kernel": 4, "ssm.state_size": 128, "ssm.inner_size": 2048}
        | {"ssm.group_count": 16, "ssm.time_step_rank": 16},
    ),
    "experts-0.7b": Recipe(
        "qwen3moe",
        49152,
        common(layers=12, width=1024, inner=512, heads=8, kv_heads=2, head_size=128)
        | {"expert_count": 32, "expert_used_count": 4, "expert_feed_forward_length": 512},
    ),
    "two-of-8b": Recipe("llama", 49152, common(layers=2, width=4096, inner=14336, heads=32, kv_heads=8, head_size=128)),
}


def attention_shapes(recipe: Recipe) -> Shapes:
    width, head = recipe.settings["embedding_length"], recipe.settings["attention.key_length"]
    queries, keys = (head * recipe.settings[f"attention.{count}"] for count in ("head_count", "head_count_kv"))
    gates = queries if recipe.architecture == "qwen35" else 0
    yield "attn_q.weight", (queries + gates, width)
    yield "attn_k.weight", (keys, width)
    yield "attn_v.weight", (keys, width)
    yield "attn_output.weight", (width, queries)
    if recipe.architecture != "llama":
        yield "attn_q_norm.weight", (head,)
        yield "attn_k_norm.weight", (head,)


def delta_net_shapes(recipe: Recipe) -> Shapes:
    width = recipe.settings["embedding_length"]
    kernel, head, values, key_heads, heads = (
        recipe.settings[f"ssm.{name}"]
        for name in ("conv_kernel", "state_size", "inner_size", "group_count", "time_step_rank")
    )
    convolved = 2 * key_heads * head + values
    yield "attn_qkv_gate.weight", (convolved + values, width)
    yield "ssm_beta_alpha.weight", (2 * heads, width)
    yield "ssm_conv1d.weight", (convolved, kernel)
    yield "ssm_a", (heads,)
    yield "ssm_dt.bias", (heads,)
    yield "ssm_norm.weight", (head,)
    yield "ssm_out.weight", (width, values)


def layer_shapes(recipe: Recipe, layer: int) -> Shapes:
    settings = recipe.settings
    width, inner = settings["embedding_length"], settings["feed_forward_length"]
    yield "attn_norm.weight", (width,)
    is_recurrent = (layer + 1) % settings.get("full_attention_interval", 1) != 0
    yield from delta_net_shapes(recipe) if is_recurrent else attention_shapes(recipe)
    yield "post_attention_norm.weight" if recipe.architecture == "qwen35" else "ffn_norm.weight", (width,)
    experts, suffix = ((settings["expert_count"],), "_exps") if "expert_count" in settings else ((), "")
    if experts:
        yield "ffn_gate_inp.weight", (*experts, width)
    yield f"ffn_gate{suffix}.weight", (*experts, inner, width)
    yield f"ffn_up{suffix}.weight", (*experts, inner, width)
    yield f"ffn_down{suffix}.weight", (*experts, width, inner)


def shapes(recipe: Recipe) -> Shapes:
    width = recipe.settings["embedding_length"]
    yield "token_embd.weight", (recipe.vocabulary, width)
    for layer in range(recipe.settings["block_count"]):
        yield from ((f"blk.{layer}.{name}", shape) for name, shape in layer_shapes(recipe, layer))
    yield "output_norm.weight", (width,)
    if recipe.architecture != "qwen35":
        yield "output.weight", (recipe.vocabulary, width)


def random_tensors(recipe: Recipe, words: int) -> Tensors:
    generator = np.random.default_rng(0)
    output = "output.weight" if "output.weight" in dict(shapes(recipe)) else "token_embd.weight"
    for name, shape in shapes(recipe):
        if len(shape) == 1:
            # ssm_a is the logarithm of a decay.
            yield name, np.full(shape, -1 if name.endswith("ssm_a") else 1, np.float32)
            continue
        values = generator.standard_normal(shape, np.float32)
        values *= 0.02
        if name == output:
            # Replies are timed by their text, so the tokens that have none must never win.
            values[:FIRST_WORD] /= 8
            values[words:] /= 8
        yield name, values


def write(recipe: Recipe, tokenizer: Path, path: Path) -> None:
    tensors = random_tensors(recipe, len(read_json(tokenizer / "tokenizer.json")["model"]["vocab"]))
    gguf_file.write(path, recipe.architecture, recipe.settings, tensors, vocabulary=(tokenizer, recipe.vocabulary))
