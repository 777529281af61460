"""Converts some of the tiny models with mlx-lm, and stores the logprobs that mlx-lm gives for the result in fp32.

Needs mlx and mlx-lm. Run make_tiny_models.py first. Arguments name the models to convert; all by default.
"""

import json
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import mlx.core as mx
from mlx_lm import convert
from mlx_lm.utils import load_model

from reference import FIXTURES, write_reference

MODELS = FIXTURES / "models"
Choice = bool | dict[str, Any]


def mixed_widths(path: str, _module: object) -> Choice:
    if path.endswith(("mlp.gate", "shared_expert_gate", "embed_tokens")):
        return {"bits": 8, "group_size": 64}
    if path.endswith(("v_proj", "down_proj", "in_proj_z")):
        return {"bits": 6, "group_size": 32}
    return not path.endswith("in_proj_a")


def narrow_widths(path: str, _module: object) -> Choice:
    if path.endswith(("embed_tokens", "v_proj", "down_proj")):
        return {"bits": 5, "group_size": 64}
    return {"bits": 2, "group_size": 32} if path.endswith(("k_proj", "up_proj")) else True


def everything(_path: str, _module: object) -> Choice:
    return True


CONVERSIONS: dict[str, tuple[dict[str, Any], Callable[[str, object], Choice]]] = {
    "qwen3_5_moe": ({"q_bits": 4, "q_group_size": 32}, mixed_widths),
    "gpt_oss_mxfp4": ({"q_bits": 8, "q_group_size": 32}, everything),
    "glm4_moe_lite": ({"q_bits": 6, "q_group_size": 32}, everything),
    "gemma4_moe": ({"q_bits": 8, "q_group_size": 32}, everything),
    "qwen3": ({"q_bits": 3, "q_group_size": 32}, narrow_widths),
    "lfm2": ({"q_bits": 4, "q_group_size": 32}, everything),
}


def as_published(config: dict[str, Any]) -> dict[str, Any]:
    """mlx-lm knows Qwen3.5 only by its multimodal config, and ropes only by their older keys. It truncates YaRN."""
    if config["model_type"] == "gpt_oss":
        return config | {"rope_scaling": config["rope_scaling"] | {"truncate": True}}
    if config["model_type"].startswith("qwen3_5"):
        return {"model_type": config["model_type"].removesuffix("_text"), "text_config": config}
    rope = config.get("rope_parameters", {})
    if "rope_theta" not in rope:
        return config
    return config | {"rope_theta": rope["rope_theta"], "rope_scaling": None if rope["rope_type"] == "default" else rope}


def make_model(name: str) -> None:
    options, choose = CONVERSIONS[name]
    folder = MODELS / f"{name}_mlx"
    shutil.rmtree(folder, ignore_errors=True)
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(shutil.copytree(MODELS / name, Path(scratch) / "source"))
        config = json.loads((source / "config.json").read_text())
        (source / "config.json").write_text(json.dumps(as_published(config)))
        converted = Path(scratch) / "converted"
        convert(str(source), str(converted), quantize=True, quant_predicate=choose, **options)
        shutil.copytree(MODELS / name, folder)
        for file in ("config.json", "model.safetensors"):
            shutil.copy(converted / file, folder)

    tokens = json.loads((folder / "reference.json").read_text())["tokens"]
    model, _ = load_model(folder)
    model.set_dtype(mx.float32)
    logits = model(mx.array([tokens]))[0, :-1]
    logprobs = (logits - mx.logsumexp(logits, -1, keepdims=True))[mx.arange(len(tokens) - 1), mx.array(tokens[1:])]
    write_reference(folder / "reference.json", tokens, [round(value, 5) for value in logprobs.tolist()])


if __name__ == "__main__":
    for model_name in sys.argv[1:] or CONVERSIONS:
        make_model(model_name)
