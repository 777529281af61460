"""Writes the tiny models that see images, two images, and the logprobs that transformers gives for text after them.

Needs torch, torchvision and transformers 5. The script fails unless each bias and norm
in the encoder moves the median logprob well past the tests' tolerance.
"""

import json
import random
import shutil
import statistics
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from PIL import Image
from safetensors.torch import save_file

from make_tiny_models import LEAST_SHIFT, mean_and_deviation, write_json
from reference import FIXTURES
from tiny_recipes.common import COMMON, Json
from tiny_recipes.qwen import QWEN3, QWEN3_5, QWEN3_5_MOE
from tiny_tokenizer import CHAT_TEMPLATE, SPECIAL_TOKENS, VOCABULARY_SIZE, write_tokenizer

IMAGES = {"wide.png": (90, 50), "tall.png": (37, 64)}
TEXT_TOKENS = 40  # After each image.
VOCABULARY: Json = {"vocab_size": VOCABULARY_SIZE + 32}
HALVES: Json = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}


@dataclass(frozen=True)
class Recipe:
    config: Json
    preprocessor: Json
    tokens: list[str]  # The first stands for an image's tokens.
    placeholder: str


def qwen(model_type: str, architecture: str, text: Json, vision: Json) -> Recipe:
    ids = ["image_token_id", "vision_start_token_id", "vision_end_token_id", "video_token_id"]
    return Recipe(
        {"model_type": model_type, "architectures": [architecture], "tie_word_embeddings": text["tie_word_embeddings"]}
        | {name: VOCABULARY_SIZE + at for at, name in enumerate(ids)}
        | {
            "text_config": {key: value for key, value in text.items() if key != "architectures"} | VOCABULARY,
            "vision_config": {"depth": 2, "hidden_size": 32, "intermediate_size": 48, "num_heads": 2, "patch_size": 4}
            | {"spatial_merge_size": 2, "temporal_patch_size": 2, "num_position_embeddings": 25, "in_channels": 3}
            | {
                "out_hidden_size": text["hidden_size"],
                "hidden_act": "gelu_pytorch_tanh",
                "deepstack_visual_indexes": [],
            }
            | vision,
        },
        {"image_processor_type": "Qwen2VLImageProcessor", "size": {"shortest_edge": 256, "longest_edge": 16384}}
        | {"patch_size": 4, "merge_size": 2, "temporal_patch_size": 2}
        | HALVES,
        ["<|image_pad|>", "<|vision_start|>", "<|vision_end|>", "<|video_pad|>"],
        "<|vision_start|><|image_pad|><|vision_end|>",
    )


QWEN3_VL_ROPE: Json = {
    "rope_type": "default",
    "rope_theta": 1000.0,
    "mrope_interleaved": True,
    "mrope_section": [12, 10, 10],
}
RECIPES = {
    "qwen3_5_vision": qwen("qwen3_5", "Qwen3_5ForConditionalGeneration", QWEN3_5.config, {}),
    "qwen3_5_moe_vision": qwen(
        "qwen3_5_moe", "Qwen3_5MoeForConditionalGeneration", QWEN3_5_MOE.config, {"hidden_size": 24, "depth": 1}
    ),
    "qwen3_vl": qwen(
        "qwen3_vl",
        "Qwen3VLForConditionalGeneration",
        QWEN3.config
        | {
            "model_type": "qwen3_vl_text",
            "rope_parameters": QWEN3_VL_ROPE,
            "num_hidden_layers": 3,
            "intermediate_size": 32,
            "layer_types": ["full_attention"] * 3,
        },
        {"depth": 3, "hidden_size": 16, "deepstack_visual_indexes": [0, 1]},
    ),
    "smolvlm": Recipe(
        {"model_type": "idefics3", "architectures": ["Idefics3ForConditionalGeneration"], "tie_word_embeddings": False}
        | {"image_token_id": VOCABULARY_SIZE, "scale_factor": 2, "pad_token_id": 0}
        | {
            "text_config": COMMON | VOCABULARY | {"model_type": "llama", "intermediate_size": 64},
            "vision_config": {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
            | {"num_attention_heads": 2, "image_size": 32, "patch_size": 4},
        },
        {"image_processor_type": "Idefics3ImageProcessor", "resample": 1, "do_image_splitting": True}
        | {"size": {"longest_edge": 96}, "max_image_size": {"longest_edge": 32}}
        | HALVES,
        ["<image>", "<fake_token_around_image>", "<global-img>"]
        + [f"<row_{row}_col_{column}>" for row in range(1, 4) for column in range(1, 4)],
        "<image>",
    ),
}


def template(placeholder: str) -> str:
    content = (
        "{% if message['content'] is string %}{{ message['content'] }}{% else %}{% for part in message['content'] %}"
        f"{{{{ '{placeholder}' if part['type'] == 'image' else part['text'] }}}}"
        "{% endfor %}{% endif %}"
    )
    return CHAT_TEMPLATE.replace(" + message['content'] + ", " }}" + content + "{{ ")


def write_images() -> list[Image.Image]:
    """Blots of colour, so that no two patches are alike."""
    (FIXTURES / "pictures").mkdir(exist_ok=True)
    for name, (width, height) in IMAGES.items():
        blots = Image.frombytes("RGB", (width // 4, height // 4), random.Random(name).randbytes(width * height))
        blots.resize((width, height), Image.Resampling.BILINEAR).save(FIXTURES / "pictures" / name)
    return [Image.open(FIXTURES / "pictures" / name) for name in IMAGES]


def write_weights(folder: Path, family: str) -> None:
    model = transformers.AutoModelForImageTextToText.from_config(transformers.AutoConfig.from_pretrained(folder))
    tensors = {}
    for name, parameter in model.named_parameters():
        torch.manual_seed(zlib.crc32(f"{folder.name}/{name}".encode()))
        in_text = any(part in name for part in ("language_model", "text_model", "lm_head"))
        shape = parameter.shape if in_text else torch.Size([parameter[0].numel()])
        mean, deviation = mean_and_deviation(name, shape, family if in_text else "")
        tensors[name] = (
            mean + (0.5 if "pos" in name and "embed" in name else deviation) * torch.randn(parameter.shape)
        ).bfloat16()
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})


def inputs_for(folder: Path, images: list[Image.Image]) -> dict[str, Any]:
    """Random text around each tile. Markup is no concern of the model's."""
    draw = random.Random(folder.name)

    def text(count: int) -> list[int]:
        return draw.choices(range(len(SPECIAL_TOKENS), VOCABULARY_SIZE), k=count)

    processor = transformers.AutoImageProcessor.from_pretrained(folder)
    tokens = text(5)
    for image in images:
        alone = processor(images=[image], return_tensors="pt")
        native = "image_grid_thw" in alone
        for count in [alone["image_grid_thw"].prod().item() // 4] if native else [16] * alone["pixel_values"].shape[1]:
            tokens += [VOCABULARY_SIZE] * count + text(2)
        tokens += text(TEXT_TOKENS)
    inputs = dict(processor(images=[images], return_tensors="pt")) | {"input_ids": torch.tensor([tokens])}
    return inputs | ({"mm_token_type_ids": (inputs["input_ids"] == VOCABULARY_SIZE).int()} if native else {})


def score(model: Any, inputs: dict[str, Any]) -> list[float]:
    with torch.no_grad():
        logits = model(**inputs, use_cache=False).logits[0, :-1]
    return [
        round(value, 5) for value in logits.log_softmax(-1).gather(1, inputs["input_ids"][0, 1:, None])[:, 0].tolist()
    ]


def least_shift(model: Any, inputs: dict[str, Any]) -> tuple[float, str]:
    right = score(model, inputs)
    shifts = []
    for name, parameter in model.named_parameters():
        # A bias on every key moves all of a query's scores alike.
        if ("vis" in name or "connector" in name) and parameter.dim() == 1 and "k_proj" not in name:
            original, parameter.data = parameter.data, torch.full_like(parameter, name.endswith("weight"))
            wrong = score(model, inputs)
            parameter.data = original
            shifts.append((statistics.median(abs(one - other) for one, other in zip(wrong, right, strict=True)), name))
    return min(shifts)


def make_model(folder: Path, recipe: Recipe, images: list[Image.Image]) -> bool:
    """Returns whether every mistake shows."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    write_json(folder / "config.json", recipe.config)
    write_json(folder / "preprocessor_config.json", recipe.preprocessor)
    write_tokenizer(folder, recipe.tokens, template(recipe.placeholder))
    write_weights(folder, recipe.config["model_type"])
    model, report = transformers.AutoModelForImageTextToText.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    if any(report.values()):
        raise ValueError(f"{folder} did not load cleanly: {report}")

    cases = [inputs_for(folder, images[:count]) for count in range(1, len(images) + 1)]
    lines = [
        json.dumps(
            {
                "pictures": list(IMAGES)[:count],
                "tokens": case["input_ids"][0].tolist(),
                "logprobs": score(model, case),
            }
        )
        for count, case in enumerate(cases, 1)
    ]
    (folder / "reference.json").write_text("[\n" + ",\n".join(lines) + "\n]\n")
    shift, name = least_shift(model, cases[-1])
    print(f"{folder.name}: the least mistake moves the median by {shift:.3f}: no {name}")
    return shift >= LEAST_SHIFT / 4


def main() -> None:
    torch.set_num_threads(1)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    images = write_images()
    blunt = [name for name, recipe in RECIPES.items() if not make_model(FIXTURES / "models" / name, recipe, images)]
    if blunt:
        raise SystemExit(f"a mistake moves the median too little in: {', '.join(blunt)}")


if __name__ == "__main__":
    main()
