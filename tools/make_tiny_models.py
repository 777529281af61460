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
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import save_file

from reference import FIXTURES, load_fp32, score, write_reference
from tiny_tokenizer import END_TOKEN, SPECIAL_TOKENS, VOCABULARY_SIZE, write_tokenizer

Json = dict[str, Any]
Tensors = dict[str, torch.Tensor]

REFERENCE_TOKENS = 200
LEAST_SHIFT = 0.04  # Twice the tests' tolerance.


@dataclass(frozen=True)
class Recipe:
    config: Json
    mistakes: list[Json] = field(default_factory=list)  # Changes to the text config that must be noticed.
    shards: int = 1


COMMON: Json = {
    "vocab_size": VOCABULARY_SIZE,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 2048,
    "rms_norm_eps": 1e-5,
    "tie_word_embeddings": False,
    "bos_token_id": 1,
    "eos_token_id": END_TOKEN,
    "pad_token_id": 0,
}
WINDOW_OFF_BY_ONE: list[Json] = [{"sliding_window": 39}, {"sliding_window": 41}]

# Published checkpoints write rope_theta, rope_scaling and torch_dtype; transformers 5 writes rope_parameters and dtype.
LLAMA3_ROPE: Json = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
LLAMA = Recipe(
    COMMON
    | {"architectures": ["LlamaForCausalLM"], "model_type": "llama", "torch_dtype": "bfloat16", "hidden_act": "silu"}
    | {"head_dim": 32, "tie_word_embeddings": True, "rope_theta": 5000.0, "rope_scaling": LLAMA3_ROPE},
    [{"rope_scaling": None}, {"rope_theta": 10000.0}, {"rope_scaling": LLAMA3_ROPE | {"high_freq_factor": 1.01}}],
)
LLAMA_ODD = Recipe(
    COMMON
    | {"architectures": ["LlamaForCausalLM"], "model_type": "llama", "dtype": "float32", "hidden_act": "silu"}
    | {"vocab_size": VOCABULARY_SIZE + 3, "hidden_size": 72, "intermediate_size": 100, "head_dim": 24}
    | {"num_attention_heads": 3, "num_key_value_heads": 1, "attention_bias": True, "mlp_bias": True}
    | {"rope_parameters": {"rope_type": "linear", "factor": 4.0, "rope_theta": 1000.0}},
    [{"rope_parameters": {"rope_type": "default", "rope_theta": 1000.0}}],
    shards=3,
)
MISTRAL = Recipe(
    COMMON
    | {"architectures": ["MistralForCausalLM"], "model_type": "mistral", "torch_dtype": "float16", "hidden_act": "silu"}
    | {"num_hidden_layers": 3, "intermediate_size": 96, "head_dim": 16, "sliding_window": 40, "rope_theta": 1000000.0},
    [*WINDOW_OFF_BY_ONE, {"rope_theta": 10000.0}],
)
QWEN2_YARN: Json = {"type": "yarn", "factor": 8.0, "original_max_position_embeddings": 256}
QWEN2 = Recipe(
    COMMON
    | {"architectures": ["Qwen2ForCausalLM"], "model_type": "qwen2", "torch_dtype": "bfloat16", "hidden_act": "silu"}
    | {"sliding_window": 40, "use_sliding_window": False, "max_window_layers": 1}
    | {"rope_theta": 10000.0, "rope_scaling": QWEN2_YARN},
    [{"rope_scaling": None}, {"rope_scaling": QWEN2_YARN | {"attention_factor": 1.0}}, {"use_sliding_window": True}],
)
QWEN3 = Recipe(
    COMMON
    | {"architectures": ["Qwen3ForCausalLM"], "model_type": "qwen3", "dtype": "bfloat16", "hidden_act": "silu"}
    | {"head_dim": 64, "num_attention_heads": 2, "num_key_value_heads": 1, "tie_word_embeddings": True}
    | {"attention_bias": False, "rms_norm_eps": 1e-6, "layer_types": ["full_attention"] * 2}
    | {"rope_parameters": {"rope_type": "default", "rope_theta": 1000000.0}},
    [{"rope_parameters": {"rope_type": "default", "rope_theta": 10000.0}}],
)

GEMMA3_TEXT: Json = {
    "model_type": "gemma3_text",
    "vocab_size": VOCABULARY_SIZE,
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "query_pre_attn_scalar": 20,
    "sliding_window": 40,
    "max_position_embeddings": 2048,
}
GEMMA3_ROPES: Json = {
    "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 100000.0},
    "sliding_attention": {"rope_type": "default", "rope_theta": 500.0},
}
GEMMA3 = Recipe(
    COMMON
    | GEMMA3_TEXT
    | {"architectures": ["Gemma3ForCausalLM"], "dtype": "bfloat16", "hidden_activation": "gelu_pytorch_tanh"}
    | {"tie_word_embeddings": True, "rms_norm_eps": 1e-6, "rope_parameters": GEMMA3_ROPES}
    | {"layer_types": ["sliding_attention", "sliding_attention", "full_attention"]},
    [
        *WINDOW_OFF_BY_ONE,
        {"query_pre_attn_scalar": 32},
        {"hidden_activation": "silu"},
        *({"rope_parameters": dict.fromkeys(GEMMA3_ROPES, rope)} for rope in GEMMA3_ROPES.values()),
    ],
)
# Like the published ones, this text config leaves the rope bases, the norms' epsilon and the tying to the defaults.
GEMMA3_VISION = Recipe(
    {"architectures": ["Gemma3ForConditionalGeneration"], "model_type": "gemma3", "torch_dtype": "bfloat16"}
    | {"eos_token_id": [0, END_TOKEN], "mm_tokens_per_image": 4, "image_token_index": VOCABULARY_SIZE + 2}
    | {"boi_token_index": VOCABULARY_SIZE, "eoi_token_index": VOCABULARY_SIZE + 1}
    | {
        "text_config": GEMMA3_TEXT
        | {"sliding_window_pattern": 2, "rope_scaling": {"rope_type": "linear", "factor": 8.0}},
        "vision_config": {"model_type": "siglip_vision_model", "hidden_size": 16, "intermediate_size": 16}
        | {"image_size": 16, "patch_size": 4, "num_attention_heads": 2, "num_hidden_layers": 1}
        | {"vision_use_head": False},
    },
    [*WINDOW_OFF_BY_ONE, {"rope_scaling": None}, {"rope_theta": 10000.0}, {"rope_local_base_freq": 1000000.0}],
)

GPT_OSS_YARN: Json = {
    "rope_type": "yarn",
    "factor": 256.0,
    "beta_fast": 32.0,
    "beta_slow": 1.0,
    "original_max_position_embeddings": 512,  # Short, so that 200 tokens show whether the ramp is truncated.
    "truncate": False,
}
GPT_OSS_COMMON: Json = (
    COMMON
    | {"architectures": ["GptOssForCausalLM"], "model_type": "gpt_oss", "hidden_act": "silu", "attention_bias": True}
    | {"head_dim": 32, "max_position_embeddings": 131072, "swiglu_limit": 7.0}
    | {"num_local_experts": 4, "num_experts_per_tok": 2, "experts_per_token": 2}
    | {"sliding_window": 40, "layer_types": ["sliding_attention", "full_attention"]}
)
GPT_OSS = Recipe(
    GPT_OSS_COMMON
    | {"dtype": "bfloat16", "intermediate_size": 32, "rope_parameters": GPT_OSS_YARN | {"rope_theta": 150000.0}},
    [
        *WINDOW_OFF_BY_ONE,
        {"num_experts_per_tok": 3},
        {"rope_parameters": GPT_OSS_YARN | {"rope_theta": 150000.0, "truncate": True}},
    ],
)
UNQUANTIZED = ["model.layers.*.self_attn", "model.layers.*.mlp.router", "model.embed_tokens", "lm_head"]
GPT_OSS_MXFP4 = Recipe(
    GPT_OSS_COMMON
    | {"intermediate_size": 96, "rope_theta": 150000, "rope_scaling": GPT_OSS_YARN}
    | {"quantization_config": {"modules_to_not_convert": UNQUANTIZED, "quant_method": "mxfp4"}},
    [*WINDOW_OFF_BY_ONE, {"rope_scaling": GPT_OSS_YARN | {"truncate": True}}],
)

RECIPES = {
    "llama": LLAMA,
    "llama_odd": LLAMA_ODD,
    "mistral": MISTRAL,
    "qwen2": QWEN2,
    "qwen3": QWEN3,
    "gemma3": GEMMA3,
    "gemma3_vision": GEMMA3_VISION,
    "gpt_oss": GPT_OSS,
    "gpt_oss_mxfp4": GPT_OSS_MXFP4,
}


def write_json(file: Path, value: Json) -> None:
    file.write_text(json.dumps(value, indent=2, sort_keys=True) + "\n")


def published_name(name: str) -> str:
    """transformers renames a multimodal checkpoint's tensors as it loads them; this goes the other way."""
    if name.startswith("model.language_model."):
        return name.replace("model.language_model.", "language_model.model.")
    if name.startswith("model.vision_tower."):
        return "vision_tower.vision_model." + name.removeprefix("model.vision_tower.").removeprefix("vision_model.")
    return name.replace("model.multi_modal_projector.", "multi_modal_projector.")


def mean_and_deviation(name: str, shape: torch.Size, family: str) -> tuple[float, float]:
    """Keeps activations near 1, attention neither flat nor one-hot, and logits a few units wide."""
    is_gemma = family.startswith("gemma")
    embedding = 0.125 if is_gemma else 0.4  # Gemma multiplies its embeddings by the root of their length.
    if "embed_tokens" in name or "lm_head" in name:
        return 0, embedding
    if name.endswith("sinks"):
        return 3, 1
    if name.endswith("bias"):
        return 0, 0.5 if "gate_up" in name or "router" in name else 0.3
    if "norm" in name:
        gain = 0.4 / embedding if name.endswith("model.norm.weight") else 1
        return gain - is_gemma, 0.3 * gain  # Gemma stores a norm's weight less one.
    if ".experts." in name:  # Stored as [expert, input, output]. The first product must reach the clamp at 7.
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


def random_tensors(folder: Path, config: Json) -> Tensors:
    dtype = getattr(torch, config.get("dtype") or config.get("torch_dtype") or "bfloat16")
    model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.from_pretrained(folder))
    tensors: Tensors = {}
    for inner_name, parameter in model.named_parameters():
        name = published_name(inner_name)
        torch.manual_seed(zlib.crc32(f"{folder.name}/{name}".encode()))
        mean, deviation = mean_and_deviation(name, parameter.shape, config["model_type"])
        if "quantization_config" in config and parameter.dim() == 3:
            tensors |= random_mxfp4(name, parameter.shape, deviation)
        else:
            tensors[name] = (mean + deviation * torch.randn(parameter.shape)).to(dtype)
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

    neutral = {"bias": 0, "sinks": -1e4, "norm.weight": 0 if recipe.config["model_type"].startswith("gemma") else 1}
    model = load_fp32(folder)
    kinds: dict[tuple[str, float], list[torch.Tensor]] = {}
    for name, parameter in model.get_decoder().named_parameters():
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
    write_weights(folder, random_tensors(folder, recipe.config), recipe.shards)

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
