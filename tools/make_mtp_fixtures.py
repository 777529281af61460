"""Writes tests/fixtures/mtp: an MTP layer for some of the tiny models, and the logits that it should give.

Needs torch, transformers 5, accelerate and llama.cpp's source. transformers has no MTP, so the reference follows
section 2.2 of the DeepSeek-V3 report, around one of transformers' own decoder layers:

    input  = projection([norm(embedding of token i + 1); norm(hidden state at token i)])
    hidden = final norm(decoder layer(input)), and the model's output matrix makes it the logits of token i + 2

The published weights have the embedding first, and take the model's hidden state after its final norm. Qwen and GLM
have the same layer under other names. For a further token, the layer takes its own hidden state.
"""

import argparse
import copy
import json
import logging
import shutil
import sys
import tempfile
import zlib
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load_file, save_file

import make_gguf_fixtures
from reference import FIXTURES, load_fp32

Tensors = dict[str, torch.Tensor]

MODELS = (
    "deepseek_v3",
    "deepseek_v32",
    "glm4_moe",
    "glm4_moe_lite",
    "glm_moe_dsa",
    "qwen3_5",
    "qwen3_5_moe",
    "qwen3_next",
)
CONVERTED = ("glm4_moe_lite", "qwen3_5_moe")
PROMPT_LENGTHS = (5, 32, 100)
QWEN_NAMES = {
    "enorm": "pre_fc_norm_embedding",
    "hnorm": "pre_fc_norm_hidden",
    "eh_proj": "fc",
    "shared_head.norm": "norm",
}


def shuffled(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.flatten()[torch.randperm(tensor.numel())].reshape(tensor.shape)


def random_layer(folder: Path, config: dict[str, Any]) -> tuple[Tensors, Tensors]:
    """The decoder layer's tensors, and the others. The first are those of the last attention layer, shuffled."""
    torch.manual_seed(zlib.crc32(folder.name.encode()))
    stored = load_file(folder / "model.safetensors")
    last = max(int(name.split(".")[2]) for name in stored if ".self_attn." in name)
    prefix = f"model.layers.{last}."
    layer = {name.removeprefix(prefix): shuffled(stored[name]) for name in sorted(stored) if name.startswith(prefix)}
    norm, width = stored["model.norm.weight"], config["hidden_size"]
    others = {module: shuffled(norm) for module in ("enorm", "hnorm", "shared_head.norm")}
    return layer, others | {"eh_proj": (torch.randn(width, 2 * width) / (2 * width) ** 0.5).to(norm.dtype)}


def published(layer: Tensors, others: Tensors, config: dict[str, Any]) -> Tensors:
    if config["model_type"].startswith("qwen"):
        named = {f"mtp.{QWEN_NAMES[module]}.weight": tensor for module, tensor in others.items()}
        return named | {f"mtp.layers.0.{name}": tensor for name, tensor in layer.items()}
    named = layer | {f"{module}.weight": tensor for module, tensor in others.items()}
    return {f"model.layers.{config['num_hidden_layers']}.{name}": tensor for name, tensor in named.items()}


def one_layer_model(folder: Path, config: dict[str, Any], layer: Tensors, final_norm: torch.Tensor) -> Any:
    tensors = {
        name: tensor for name, tensor in load_file(folder / "model.safetensors").items() if ".layers." not in name
    }
    tensors |= {f"model.layers.0.{name}": tensor for name, tensor in layer.items()} | {"model.norm.weight": final_norm}
    own = {key: value for key, value in config.items() if not key.endswith("_types")} | {"num_hidden_layers": 1}
    own |= {"layer_types": ["full_attention"]} if config["model_type"].startswith("qwen") else {}
    own |= {"first_k_dense_replace": 0, "mlp_layer_types": ["sparse"]} if "n_routed_experts" in config else {}
    with tempfile.TemporaryDirectory() as scratch:
        (Path(scratch) / "config.json").write_text(json.dumps(own))
        save_file(tensors, Path(scratch) / "model.safetensors", {"format": "pt"})
        return load_fp32(Path(scratch))


def draft_logits(model: Any, head: Any, others: Tensors, prompt: list[int]) -> list[list[float]]:
    """Those of the first two draft tokens after the reply's first token, all greedy."""

    def normed(module: str, rows: torch.Tensor) -> Any:
        norm = copy.deepcopy(model.model.norm)
        norm.weight.data = others[module].float()
        return norm(rows)

    hidden = model.model(torch.tensor([prompt]), use_cache=False).last_hidden_state[0]
    tokens = [*prompt[1:], int(model.lm_head(hidden[-1]).argmax())]
    results = []
    for _ in range(2):
        embedded = model.model.embed_tokens(torch.tensor(tokens))
        rows = torch.cat([normed("enorm", embedded), normed("hnorm", hidden)], -1) @ others["eh_proj"].float().T
        own = head.model(inputs_embeds=rows[None], use_cache=False).last_hidden_state[0, -1:]
        logits = model.lm_head(own[0])
        results.append([round(value, 3) for value in logits.tolist()])
        tokens.append(int(logits.argmax()))
        hidden = torch.cat([hidden, own])
    return results


def convert(folder: Path, config: dict[str, Any], tensors: Tensors, result: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        whole = Path(shutil.copytree(folder, Path(scratch) / folder.name))
        save_file(load_file(folder / "model.safetensors") | tensors, whole / "model.safetensors", {"format": "pt"})
        count = "mtp_num_hidden_layers" if config["model_type"].startswith("qwen") else "num_nextn_predict_layers"
        (whole / "config.json").write_text(json.dumps(config | {count: 1}))
        recipe = make_gguf_fixtures.RECIPES[folder.name]
        make_gguf_fixtures.convert(whole, make_gguf_fixtures.Recipe(dropped=recipe.dropped), result)


def make_fixture(name: str) -> None:
    folder, result = FIXTURES / "models" / name, FIXTURES / "mtp"
    config = json.loads((folder / "config.json").read_text())
    layer, others = random_layer(folder, config)
    tensors = published(layer, others, config)
    save_file(tensors, result / f"{name}.safetensors", {"format": "pt"})
    if name in CONVERTED:
        convert(folder, config, tensors, result / f"{name}.gguf")

    model, head = load_fp32(folder), one_layer_model(folder, config, layer, others["shared_head.norm"])
    tokens = json.loads((folder / "reference.json").read_text())["tokens"]
    cases = [
        {"prompt": tokens[:end], "logits": draft_logits(model, head, others, tokens[:end])} for end in PROMPT_LENGTHS
    ]
    (result / f"{name}.json").write_text(json.dumps(cases, separators=(",", ":")) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("llama_cpp", type=Path, help="the folder that holds convert_hf_to_gguf.py")
    source = parser.parse_args().llama_cpp
    sys.path[:0] = [str(source), str(source / "gguf-py")]
    logging.disable(logging.INFO)
    torch.set_grad_enabled(False)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    (FIXTURES / "mtp").mkdir(exist_ok=True)
    for name in MODELS:
        make_fixture(name)


if __name__ == "__main__":
    main()
