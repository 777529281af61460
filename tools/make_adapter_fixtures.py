"""Writes tests/fixtures/adapters: LoRA adapters of some of the tiny models, as PEFT saves them, and the logprobs of
each model with its adapter merged in. llama.cpp's converter gives one of them as GGUF too.

Needs torch, transformers 5, peft and llama.cpp's source.
"""

import argparse
import json
import shutil
import subprocess
import sys
import zlib
from pathlib import Path
from typing import Any

import peft
import torch

from reference import FIXTURES, load_fp32, score, write_reference

FOLDER = FIXTURES / "adapters"
ATTENTION = ["q_proj", "k_proj", "v_proj", "o_proj"]
MLP = ["gate_proj", "up_proj", "down_proj"]

# By the adapter's name, which is its model's, perhaps with a hyphen and more.
RECIPES: dict[str, dict[str, Any]] = {
    "llama": {"target_modules": ATTENTION + MLP},
    "llama-small": {"target_modules": ["q_proj", "v_proj", "up_proj"], "r": 3, "layers_to_transform": [1]},
    "qwen3": {
        "target_modules": ATTENTION + MLP,
        "use_rslora": True,
        "lora_alpha": 3,
        "rank_pattern": {"v_proj": 6},
        "alpha_pattern": {"down_proj": 7},
    },
    "gemma3": {"target_modules": ATTENTION + MLP},
    "phi3": {"target_modules": ["qkv_proj", "o_proj", "gate_up_proj", "down_proj"]},
    "qwen3_5": {"target_modules": [*ATTENTION, *MLP, "in_proj_qkv", "in_proj_z", "in_proj_a", "in_proj_b", "out_proj"]},
    "qwen3_moe": {"target_modules": ATTENTION},
}


def make_adapter(name: str, recipe: dict[str, Any]) -> None:
    source = FIXTURES / "models" / name.partition("-")[0]
    model = peft.get_peft_model(load_fp32(source), peft.LoraConfig(**({"r": 4, "lora_alpha": 8} | recipe)))
    torch.manual_seed(zlib.crc32(name.encode()))
    with torch.no_grad():
        for key, tensor in model.named_parameters():
            if "lora_" in key:
                tensor.normal_(0, 0.08)
    folder = FOLDER / name
    model.save_pretrained(folder)
    (folder / "README.md").unlink()
    config = json.loads((folder / "adapter_config.json").read_text())
    config |= {"base_model_name_or_path": source.name, "target_modules": sorted(config["target_modules"])}
    (folder / "adapter_config.json").write_text(json.dumps(config) + "\n")
    tokens = json.loads((source / "reference.json").read_text())["tokens"][:80]
    write_reference(folder / "reference.json", tokens, score(model.merge_and_unload(), tokens))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("llama_cpp", type=Path, help="the folder that holds convert_lora_to_gguf.py")
    converter = parser.parse_args().llama_cpp / "convert_lora_to_gguf.py"
    shutil.rmtree(FOLDER, ignore_errors=True)
    for name, recipe in RECIPES.items():
        make_adapter(name, recipe)
    flags = ["--base", FIXTURES / "models/llama", "--outfile", FOLDER / "llama.gguf", "--outtype", "f32"]
    subprocess.run([sys.executable, converter, FOLDER / "llama", *map(str, flags)], check=True, capture_output=True)


if __name__ == "__main__":
    main()
