"""Writes tests/fixtures/quantized: tiny models as each method publishes them, and one as llama.cpp converts it.

The reference of each is fp32 transformers on the weights that the method's own package reads back. See quantizers.py
for what this needs, besides llama.cpp's source. Run make_tiny_models.py first.
"""

import argparse
import json
import re
import shutil
import sys
import tempfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file

import make_gguf_fixtures
import quantizers as q
from reference import FIXTURES, load_fp32, score, write_reference

FOLDER = FIXTURES / "quantized"
ROUTER_OR_EMBEDDING = ("mlp.gate", "embed_tokens")


@dataclass
class Recipe:
    base: str
    quantization: dict[str, Any]
    choose: Callable[[str], q.Quantizer | None]  # For a module.
    own_file: str | None = None  # Which holds `quantization` in place of config.json.
    sizes: dict[str, int] = field(default_factory=dict)  # Of the config, each 32 more than the base's,
    grown: dict[str, int] = field(default_factory=dict)  # and the axis that it lengthens in the tensors that match.
    extras: q.Tensors = field(default_factory=dict)


def in_layers(quantizer: q.Quantizer) -> Callable[[str], q.Quantizer | None]:
    return lambda module: quantizer if ".layers." in module and not module.endswith(ROUTER_OR_EMBEDDING) else None


def act_ordered(module: str) -> q.Quantizer | None:
    """In layer 0 the matrices that share an input share an order, as after calibration, and one expert has none."""
    if module.endswith(ROUTER_OR_EMBEDDING):
        return None
    shared = re.sub(r"\.(q|k|v|gate|up)_proj$", "", module) if ".layers.0." in module else module
    seed = None if ".layers.0.mlp.experts.2." in module else zlib.crc32(shared.encode())
    return q.auto_gptq(8 if module.endswith("o_proj") else 4, 32, order_seed=seed)


INT4 = {"num_bits": 4, "symmetric": False, "group_size": 32}
ATTENTION = q.Compressed("pack-quantized", INT4, ("re:.*self_attn.*",), order_seed=1)
DENSE = q.Compressed("pack-quantized", INT4, (r"re:.*mlp\.(gate|up)_proj$",), order_seed=2)
EXPERTS = q.Compressed("float-quantized", {"type": "float", "strategy": "channel"}, (r"re:.*\.experts\.\d+",))
OTHERS = q.Compressed("int-quantized", {"num_bits": 8, "strategy": "channel"})
NVFP4 = q.Compressed(
    "nvfp4-pack-quantized",
    {"num_bits": 4, "type": "float", "strategy": "tensor_group", "group_size": 16, "scale_dtype": torch.float8_e4m3fn},
)
EMBEDDING = q.Compressed("pack-quantized", {"num_bits": 8, "strategy": "channel"}, ("Embedding",))


def mixed_groups(module: str) -> q.Quantizer | None:
    if module.endswith((*ROUTER_OR_EMBEDDING, "q_a_proj")):
        return None
    if module.endswith("mlp.up_proj"):
        return q.Compressed(DENSE.format, INT4, order_seed=3)
    groups = [group for group in (ATTENTION, DENSE, EXPERTS) if re.match(group.targets[0].removeprefix("re:"), module)]
    return groups[0] if groups else OTHERS


def mixed_algorithms(module: str) -> q.Quantizer | None:
    if module.endswith(ROUTER_OR_EMBEDDING):
        return None
    return q.modelopt_fp8() if "self_attn" in module else q.modelopt_nvfp4


MIXED_LAYERS = {
    **{f"model.layers.{layer}.self_attn.{part}_proj": {"quant_algo": "FP8"} for layer in (0, 1) for part in "qkvo"},
    **{
        module: {"quant_algo": "NVFP4", "group_size": 16}
        for module in ("model.layers.0.mlp.experts", "model.layers.1.mlp.experts", "lm_head")
    },
}
WIDER_EXPERTS = {r"experts\.\d+\.(gate|up)_proj": 0, r"experts\.\d+\.down_proj": 1}

RECIPES = {
    "qwen2_awq": Recipe(
        "qwen2",
        {"quant_method": "awq", "bits": 4, "group_size": 32, "version": "gemm", "zero_point": True},
        in_layers(q.awq(32)),
    ),
    "qwen3_moe_gptq": Recipe(
        "qwen3_moe",
        {"bits": 4, "group_size": 32, "desc_act": True, "sym": False, "damp_percent": 0.01, "lm_head": True}
        | {"dynamic": {r"+:.*\.o_proj": {"bits": 8}}},
        act_ordered,
        own_file="quantize_config.json",
        sizes={"moe_intermediate_size": 64},
        grown=WIDER_EXPERTS,
    ),
    "glm4_moe_lite_compressed": Recipe(
        "glm4_moe_lite",
        q.compressed_config(ATTENTION, DENSE, EXPERTS, OTHERS, ignore=("re:.*q_a_proj$",)),
        mixed_groups,
        sizes={"kv_lora_rank": 64},
        grown={"kv_a_": 0, "kv_b_proj": 1},
    ),
    "llama_nvfp4": Recipe(
        "llama",
        q.compressed_config(NVFP4, EMBEDDING, ignore=("lm_head",)),
        lambda module: EMBEDDING if module.endswith("embed_tokens") else NVFP4,
        extras={"model.layers.0.mlp.up_proj.input_global_scale": torch.ones(1)},
    ),
    "qwen3_moe_modelopt": Recipe(
        "qwen3_moe",
        {
            "producer": {"name": "modelopt"},
            "quantization": {
                "quant_algo": "MIXED_PRECISION",
                "kv_cache_quant_algo": "FP8",
                "quantized_layers": MIXED_LAYERS,
            },
        },
        mixed_algorithms,
        own_file="hf_quant_config.json",
        sizes={"moe_intermediate_size": 64},
        grown=WIDER_EXPERTS,
        extras={f"model.layers.0.self_attn.{part}_proj.{part}_scale": torch.ones(()) for part in "kv"},
    ),
    "mistral_fp8": Recipe(
        "mistral",
        {"quant_method": "fp8", "activation_scheme": "static", "dequantize": False, "weight_block_size": None},
        in_layers(q.transformers_fp8(None, torch.bfloat16)),
    ),
}


def grown(tensor: torch.Tensor, axis: int) -> torch.Tensor:
    """With 32 more entries at the start of an axis, which are like the others."""
    more = tensor.mean() + tensor.std() * torch.randn_like(tensor.narrow(axis, 0, 32))
    return torch.cat([more, tensor], axis) / (2**0.5 if axis == 1 else 1)


def write_model(folder: Path, config: dict[str, Any], tensors: q.Tensors) -> None:
    (folder / "config.json").write_text(json.dumps(config, indent=1) + "\n")
    own = {name: tensor.contiguous().clone() for name, tensor in tensors.items()}
    save_file(own, folder / "model.safetensors", {"format": "pt"})


def make_model(name: str) -> None:
    recipe = RECIPES[name]
    base = FIXTURES / "models" / recipe.base
    torch.manual_seed(zlib.crc32(name.encode()))
    stored, plain = dict(recipe.extras), {}
    for key, original in sorted(load_file(base / "model.safetensors").items()):
        axes = [axis for pattern, axis in recipe.grown.items() if re.search(pattern, key)]
        tensor = grown(original, axes[0]) if axes else original
        module = key.removesuffix(".weight")
        if tensor.dim() == 2 and (quantize := recipe.choose(module)):
            result = quantize(tensor.float())
            stored = {module + ending: extra for ending, extra in result.extras.items()} | stored
            stored |= {module + ending: part for ending, part in result.tensors.items()}
            plain[key] = result.weights
        else:
            stored[key] = plain[key] = tensor

    folder = FOLDER / name
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for file in base.glob("tokenizer*.json"):
        shutil.copy(file, folder)
    config = json.loads((base / "config.json").read_text()) | recipe.sizes
    write_model(folder, config if recipe.own_file else config | {"quantization_config": recipe.quantization}, stored)
    if recipe.own_file:
        (folder / recipe.own_file).write_text(json.dumps(recipe.quantization, indent=1) + "\n")
    tokens = json.loads((base / "reference.json").read_text())["tokens"]
    with tempfile.TemporaryDirectory() as scratch:
        write_model(Path(scratch), config, plain)
        write_reference(folder / "reference.json", tokens, score(load_fp32(Path(scratch)), tokens))


def make_gguf(name: str) -> None:
    """With no type asked for, the converter keeps NVFP4 and FP8 as they are, and gives each tensor a `.scale`."""
    make_gguf_fixtures.convert(FOLDER / name, make_gguf_fixtures.Recipe("auto"), FOLDER / f"{name}.gguf")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("llama_cpp", type=Path, help="the folder that holds convert_hf_to_gguf.py")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(RECIPES)}; all by default")
    arguments = parser.parse_args()
    sys.path[:0] = [str(arguments.llama_cpp), str(arguments.llama_cpp / "gguf-py")]
    for name in arguments.names or RECIPES:
        make_model(name)
        if name == "qwen3_moe_modelopt":
            make_gguf(name)


if __name__ == "__main__":
    with torch.no_grad():
        main()
