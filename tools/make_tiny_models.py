"""Writes tests/fixtures/models: a tiny random model of each family, with its logprobs from transformers.

Needs torch, transformers 5 and accelerate. Each model is then broken in the ways that an implementation could get it
wrong, and the script fails unless every such mistake moves the median logprob well past the tests' tolerance.
"""

import argparse
import json
import random
import shutil
import statistics
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import save_file

from reference import FIXTURES, load_fp32, score, spread_tiles, write_reference
from tiny_recipes import RECIPES
from tiny_recipes.common import Json, Recipe
from tiny_tokenizer import SPECIAL_TOKENS, VOCABULARY_SIZE, write_tokenizer

Tensors = dict[str, torch.Tensor]

REFERENCE_TOKENS = 200
LEAST_SHIFT = 0.04  # Twice the tests' tolerance.


def write_json(file: Path, value: Json) -> None:
    file.write_text(json.dumps(value, indent=2, sort_keys=True) + "\n")


def published_name(name: str) -> str:
    """transformers renames a multimodal checkpoint's tensors as it loads them; this goes the other way."""
    if name.startswith("model.language_model."):
        return name.replace("model.language_model.", "language_model.model.")
    if name.startswith("model.vision_tower."):
        return "vision_tower.vision_model." + name.removeprefix("model.vision_tower.").removeprefix("vision_model.")
    return name.replace("model.multi_modal_projector.", "multi_modal_projector.")


def norm_offset(name: str, family: str) -> int:
    """What a model adds to a norm's stored weights."""
    return family.startswith(("gemma3", "qwen3_5", "qwen3_next")) and "linear_attn" not in name


def mean_and_deviation(name: str, shape: torch.Size, family: str) -> tuple[float, float]:
    """Keeps activations near 1, attention neither flat nor one-hot, and logits a few units wide."""
    is_gemma = family.startswith("gemma")
    embedding = 0.125 if is_gemma else 0.4  # Gemma multiplies its embeddings by the root of their length.
    if "embed_tokens" in name or ".embeddings.weight" in name or "lm_head" in name:
        return 0, embedding
    if name.endswith("sinks"):
        return 3, 1
    if name.endswith("A_log"):  # Some heads forget within a few tokens, and some remember a hundred.
        return -2, 1.2
    if name.endswith(("layer_scalar", "router.scale", "per_expert_scale", ".D")):
        return 1, 0.3
    if name.endswith("bias"):
        return 0, 0.5 if "gate_up" in name or "router" in name or "dt_" in name else 0.3
    if "norm" in name:
        gain = 0.4 / embedding if name.endswith("model.norm.weight") else 1
        if family.startswith("gemma4") and name.endswith(("q_norm.weight", "k_norm.weight")):
            gain = 0.5  # Its scores are not divided by the root of a head's length.
        return gain - norm_offset(name, family), 0.3 * gain
    if ".experts." in name and family == "gpt_oss":
        # Stored as [expert, input, output]. The first product must reach the clamp at 7.
        return 0, (3.5 if "gate_up" in name else 0.08) / shape[1] ** 0.5
    return 0, (2.5 if "o_proj" in name else 1) / shape[-1] ** 0.5


def random_mxfp4(name: str, shape: torch.Size, deviation: float) -> Tensors:
    """Random codes and exponents for an [expert, input, output] tensor, in the published layout."""
    experts, inputs, outputs = shape
    exponent = 127 + round(torch.tensor(deviation / 4).log2().item())  # Such codes, so scaled, have a spread of 4.
    return {
        f"{name}_blocks": torch.randint(256, (experts, outputs, inputs // 32, 16), dtype=torch.uint8),
        f"{name}_scales": torch.randint(
            exponent - 1, exponent + 2, (experts, outputs, inputs // 32), dtype=torch.uint8
        ),
    }


def split_experts(tensors: Tensors) -> Tensors:
    split: Tensors = {}
    for name, tensor in tensors.items():
        module, _, kind = name.rpartition(".experts.")
        if not module:
            split[name] = tensor
            continue
        kinds = ["gate_proj", "up_proj"] if kind == "gate_up_proj" else [kind]
        for expert, matrix in enumerate(tensor):
            for part, rows in zip(kinds, matrix.chunk(len(kinds)), strict=True):
                split[f"{module}.experts.{expert}.{part}.weight"] = rows.clone()
    return split


def to_fp8(name: str, matrix: torch.Tensor, tile: list[int]) -> Tensors:
    """Codes and a scale for each tile. The scales vary more than they need to, so that a wrong one shows."""
    rows, columns = (-(-size // side) for size, side in zip(matrix.shape, tile, strict=True))
    scales = matrix.abs().max().float() / 448 * (1 + 7 * torch.rand(rows, columns))
    return {
        name: (matrix / spread_tiles(scales, tile, matrix.shape)).to(torch.float8_e4m3fn),
        f"{name}_scale_inv": scales,
    }


def random_tensors(folder: Path, recipe: Recipe) -> Tensors:
    config = recipe.config
    quantization = config.get("quantization_config", {})
    dtype = getattr(torch, config.get("dtype") or config.get("torch_dtype") or "bfloat16")
    model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.from_pretrained(folder))
    stored_buffers = [(name, buffer) for name, buffer in model.named_buffers() if name in model.state_dict()]
    tensors: Tensors = {}
    for inner_name, parameter in [*model.named_parameters(), *stored_buffers]:
        name = published_name(inner_name)
        torch.manual_seed(zlib.crc32(f"{folder.name}/{name}".encode()))
        mean, deviation = mean_and_deviation(name, parameter.shape, config["model_type"])
        if quantization.get("quant_method") == "mxfp4" and parameter.dim() == 3:
            tensors |= random_mxfp4(name, parameter.shape, deviation)
        else:
            tensors[name] = (mean + deviation * torch.randn(parameter.shape)).to(dtype)
    if recipe.split_experts:
        tensors = split_experts(tensors)
    for inner, published in recipe.renames.items():
        tensors = {name.replace(inner, published): tensor for name, tensor in tensors.items()}
    if quantization.get("quant_method") == "fp8":
        for name, tensor in list(tensors.items()):
            if tensor.dim() == 2 and ".layers." in name and not name.endswith(("gate.weight", "weights_proj.weight")):
                tensors |= to_fp8(name, tensor, quantization["weight_block_size"])
    return tensors


def write_weights(folder: Path, tensors: Tensors, shards: int) -> None:
    if shards == 1:
        save_file(tensors, folder / "model.safetensors", {"format": "pt"})
        return
    files = [f"model-{shard + 1:05}-of-{shards:05}.safetensors" for shard in range(shards)]
    weight_map = {name: files[at * shards // len(tensors)] for at, name in enumerate(tensors)}
    for file in files:
        save_file(
            {name: tensors[name] for name in tensors if weight_map[name] == file}, folder / file, {"format": "pt"}
        )
    metadata = {"total_size": sum(tensor.nbytes for tensor in tensors.values())}
    write_json(folder / "model.safetensors.index.json", {"metadata": metadata, "weight_map": weight_map})


def broken_models(folder: Path, recipe: Recipe) -> Iterator[tuple[str, Any]]:
    """The model with each of its recipe's mistakes, and without each kind of bias, norm weight and sink."""
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(shutil.copytree(folder, Path(scratch) / "model"))
        for mistake in recipe.mistakes:
            change = (
                {"text_config": recipe.config["text_config"] | mistake} if "text_config" in recipe.config else mistake
            )
            write_json(copy / "config.json", recipe.config | change)
            yield json.dumps(mistake), load_fp32(copy)

    model = load_fp32(folder)
    kinds: dict[tuple[str, float], list[torch.Tensor]] = {}
    for name, parameter in model.get_decoder().named_parameters():
        neutral = {"bias": 0, "sinks": -1e4, "norm.weight": 1 - norm_offset(name, recipe.config["model_type"])}
        for ending, value in neutral.items():
            if name.endswith(ending):
                kinds.setdefault((".".join(name.split(".")[-2:]), value), []).append(parameter)
    for (kind, value), parameters in kinds.items():
        originals = [parameter.data for parameter in parameters]
        for parameter in parameters:
            parameter.data = torch.full_like(parameter, value)
        yield f"no {kind}", model
        for parameter, original in zip(parameters, originals, strict=True):
            parameter.data = original


def make_model(folder: Path, recipe: Recipe) -> bool:
    """Returns whether every mistake shows."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    write_json(folder / "config.json", recipe.config)
    write_tokenizer(folder)
    write_weights(folder, random_tensors(folder, recipe), recipe.shards)

    tokens = random.Random(folder.name).choices(range(len(SPECIAL_TOKENS), VOCABULARY_SIZE), k=REFERENCE_TOKENS)
    logprobs = score(load_fp32(folder), tokens)
    write_reference(folder / "reference.json", tokens, logprobs)

    shifts = sorted(
        (
            statistics.median(abs(wrong - right) for wrong, right in zip(score(model, tokens), logprobs, strict=True)),
            name,
        )
        for name, model in broken_models(folder, recipe)
    )
    print(f"{folder.name}: the least of {len(shifts)} mistakes moves the median by {shifts[0][0]:.3f}: {shifts[0][1]}")
    return shifts[0][0] >= LEAST_SHIFT


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(RECIPES)}; all by default")
    names = parser.parse_args().names or RECIPES
    torch.set_num_threads(1)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    blunt = [name for name in names if not make_model(FIXTURES / "models" / name, RECIPES[name])]
    if blunt:
        raise SystemExit(f"a mistake moves the median by less than {LEAST_SHIFT} in: {', '.join(blunt)}")


if __name__ == "__main__":
    main()
