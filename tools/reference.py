"""Reference logprobs from transformers, shared by the scripts that make fixtures."""

import json
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, Mxfp4Config

FIXTURES = Path(__file__).resolve().parent.parent / "tests" / "fixtures"


def load_fp32(folder: Path) -> Any:
    """Loads a checkpoint as it is stored, widened to fp32, and insists that every tensor in it is used."""
    options: dict[str, Any] = {}
    if "quantization_config" in json.loads((folder / "config.json").read_text()):
        options["quantization_config"] = Mxfp4Config(dequantize=True)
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
