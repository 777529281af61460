"""Reference logprobs from transformers, shared by the scripts that make fixtures."""

import json
import tempfile
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, Mxfp4Config

FIXTURES = Path(__file__).resolve().parent.parent / "tests" / "fixtures"


def spread_tiles(scales: torch.Tensor, tile: list[int], shape: torch.Size) -> torch.Tensor:
    return scales.repeat_interleave(tile[0], 0).repeat_interleave(tile[1], 1)[: shape[0], : shape[1]]


def load_fp8(folder: Path, config: dict[str, Any]) -> Any:
    """transformers runs FP8 only on a GPU, so it gets a copy with the scales multiplied in."""
    tile = config.pop("quantization_config")["weight_block_size"]
    tensors = load_file(folder / "model.safetensors")
    for name in [name for name in tensors if f"{name}_scale_inv" in tensors]:
        tensors[name] = tensors[name].float() * spread_tiles(
            tensors.pop(f"{name}_scale_inv"), tile, tensors[name].shape
        )
    with tempfile.TemporaryDirectory() as copy:
        (Path(copy) / "config.json").write_text(json.dumps(config))
        save_file(tensors, Path(copy) / "model.safetensors", {"format": "pt"})
        return load_fp32(Path(copy))


def load_fp32(folder: Path) -> Any:
    """Loads a checkpoint as it is stored, widened to fp32, and insists that every tensor in it is used."""
    config = json.loads((folder / "config.json").read_text())
    method = config.get("quantization_config", {}).get("quant_method")
    if method == "fp8":
        return load_fp8(folder, config)
    options = {"quantization_config": Mxfp4Config(dequantize=True)} if method == "mxfp4" else {}
    model, report = AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True, **options
    )
    if any(report.values()):
        raise ValueError(f"{folder} did not load cleanly: {report}")
    return model.float().eval()


def score(model: Any, tokens: list[int]) -> list[float]:
    """The logprob of each token after the first."""
    ids = torch.tensor(tokens)
    with torch.no_grad():
        logits = model(ids[None], use_cache=False).logits[0, :-1]
    return [round(value, 5) for value in logits.log_softmax(-1).gather(1, ids[1:, None])[:, 0].tolist()]


def write_reference(file: Path, tokens: list[int], logprobs: list[float]) -> None:
    file.write_text(f'{{\n"tokens": {json.dumps(tokens)},\n"logprobs": {json.dumps(logprobs)}\n}}\n')
