"""Writes tests/fixtures/gguf: the tiny models of tests/fixtures/models, as llama.cpp's converter gives them.

Needs torch, transformers 5 and llama.cpp's source. The converter runs as it is, with two exceptions. It is told the
name of the tiny tokenizer, which it cannot know. And where a tiny model differs from the published ones in something
that the converter drops, that is added under the key that llama.cpp has for it.
"""

import argparse
import importlib
import logging
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest import mock

FIXTURES = Path(__file__).resolve().parent.parent / "tests" / "fixtures"


@dataclass(frozen=True)
class Recipe:
    weights: str = "bf16"
    flags: tuple[str, ...] = ()
    dropped: dict[str, Any] = field(default_factory=dict)  # By the name of the writer's method, without "add_".
    architecture: str | None = (
        None  # Of the text model, where the published config names one and the tiny one does not.
    )
    projector: "Recipe | None" = None


QWEN_PIXELS = {"vision_min_pixels": 256, "vision_max_pixels": 16384}
GEMMA4_BUDGET = {"vision_max_pixels": 70 * 12 * 12}

RECIPES = {
    "llama": Recipe(),
    "llama_odd": Recipe("f32", ("--fuse-qkv", "--split-max-tensors", "10")),
    "mistral": Recipe("f16", dropped={"sliding_window": 40}),
    "qwen2": Recipe(),
    "qwen3": Recipe(),
    "gemma3": Recipe(dropped={"sliding_window_pattern": 3, "attention_scale": 20**-0.5}),
    "gpt_oss_mxfp4": Recipe(),
    "qwen3_moe": Recipe(),
    "qwen3_5": Recipe(flags=("--no-mtp",)),
    "qwen3_5_moe": Recipe(flags=("--no-mtp", "--fuse-qkv")),
    "lfm2": Recipe(),
    "glm4_moe_lite": Recipe(),
    "glm_moe_dsa": Recipe(),
    "gemma4": Recipe(),
    "gemma4_moe": Recipe(),
    "mixtral": Recipe(),
    "ministral3": Recipe(),
    "smollm3": Recipe(),
    "phi3": Recipe(),
    "granite": Recipe(),
    "granitemoe": Recipe(),
    "granite_hybrid": Recipe(),
    "nemotron_h": Recipe(),
    "nemotron_h_moe": Recipe(),
    "lfm2_moe": Recipe(dropped={"expert_weights_scale": 1.5}),
    "qwen3_next": Recipe(flags=("--no-mtp",)),
    "glm4_moe": Recipe(),
    "minimax_m2": Recipe(),
    "deepseek_v3": Recipe(),
    "deepseek_v32": Recipe(),
    "smolvlm": Recipe(architecture="VLlama3ForCausalLM", projector=Recipe("f16")),
    "qwen3_vl": Recipe(projector=Recipe("f32", dropped=QWEN_PIXELS)),
    "qwen3_5_vision": Recipe(flags=("--no-mtp",), projector=Recipe(dropped=QWEN_PIXELS)),
    "qwen3_5_moe_vision": Recipe(flags=("--no-mtp",), projector=Recipe(dropped=QWEN_PIXELS)),
    "qwen3_vl_moe": Recipe(projector=Recipe(dropped=QWEN_PIXELS)),
    "qwen2_5_vl": Recipe(projector=Recipe("f16", dropped=QWEN_PIXELS | {"vision_window_size": 24})),
    "mistral3": Recipe(architecture="LlamaForCausalLM", projector=Recipe("f16")),
    "ministral3_vision": Recipe(projector=Recipe()),
    "gemma3_siglip": Recipe(dropped={"sliding_window_pattern": 2}, projector=Recipe("f16")),
    "gemma4_vision": Recipe(projector=Recipe(dropped=GEMMA4_BUDGET)),
    "gemma4_moe_vision": Recipe(projector=Recipe("f16", dropped=GEMMA4_BUDGET)),
    "gemma4_unified": Recipe(projector=Recipe(dropped=GEMMA4_BUDGET)),
}


def convert(source: Path, recipe: Recipe, result: Path, *flags: str) -> None:
    converter = importlib.import_module("convert_hf_to_gguf")
    choose_class = converter.get_model_class

    def with_tiny_tokenizer(architecture: str, **options: Any) -> Any:
        original = choose_class(recipe.architecture or architecture, **options)

        def set_gguf_parameters(model: Any) -> None:
            original.set_gguf_parameters(model)
            for key, value in recipe.dropped.items():
                getattr(model.gguf_writer, f"add_{key}")(value)

        members = {
            "model_arch": original.model_arch,
            "set_gguf_parameters": set_gguf_parameters,
            "set_vocab": lambda model: model._set_vocab_gpt2(),
        }
        return type(original.__name__, (original,), members)

    for older in [*result.parent.glob(result.name), *result.parent.glob(f"{result.stem}-*.gguf")]:
        older.unlink()
    command = ["convert", str(source), "--outfile", str(result), "--outtype", recipe.weights, *recipe.flags, *flags]
    with (
        mock.patch.object(converter, "get_model_class", with_tiny_tokenizer),
        mock.patch("conversion.base.TextModel.get_vocab_base_pre", return_value="gpt-2"),
        mock.patch.object(sys, "argv", command),
    ):
        converter.main()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("llama_cpp", type=Path, help="the folder that holds convert_hf_to_gguf.py")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(RECIPES)}; all by default")
    arguments = parser.parse_args()
    sys.path[:0] = [str(arguments.llama_cpp), str(arguments.llama_cpp / "gguf-py")]
    logging.disable(logging.INFO)
    folder = FIXTURES / "gguf"
    folder.mkdir(exist_ok=True)
    for name in arguments.names or RECIPES:
        source, recipe = FIXTURES / "models" / name, RECIPES[name]
        convert(source, recipe, folder / f"{name}.gguf")
        if recipe.projector:
            convert(source, recipe.projector, folder / f"mmproj-{name}.gguf", "--mmproj")


if __name__ == "__main__":
    main()
