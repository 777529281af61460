"""Writes the tiny models that see images, two images, and the logprobs that transformers gives for text after them.

Needs torch, torchvision and transformers 5. The script fails unless each bias and norm in the encoder, each
of a recipe's mistakes, and attention that is causal within an image where it should not be,
moves the median logprob well past the tests' tolerance.
"""

import argparse
import itertools
import json
import random
import re
import shutil
import statistics
import zlib
from pathlib import Path
from typing import Any

import torch
import transformers
from PIL import Image
from safetensors.torch import save_file
from tokenizers import Tokenizer

from make_tiny_models import LEAST_SHIFT, mean_and_deviation, write_json
from reference import FIXTURES
from tiny_recipes.common import Json
from tiny_recipes.vision import RECIPES, Processor, Recipe
from tiny_tokenizer import CHAT_TEMPLATE, SPECIAL_TOKENS, VOCABULARY_SIZE, write_tokenizer

IMAGES = {"wide.png": (90, 50), "tall.png": (37, 64)}
TEXT_TOKENS = 40  # After each image.
# For each of these, and for some together, prompts.json has the processor's tokens.
SIZES = [(1, 1), (9, 200), (33, 31), (60, 60), (100, 36), (240, 3), (257, 129), (640, 481)]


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


def random_tensor(name: str, shape: torch.Size, family: str) -> torch.Tensor:
    in_text = any(part in name for part in ("language_model", "text_model", "lm_head"))
    if in_text:
        mean, deviation = mean_and_deviation(name, shape, family)
    elif name.endswith(("_min", "_max")):
        mean, deviation = (1.5 if name.endswith("_max") else -1.2), 0.1
    elif "mm_soft_emb_norm" in name:
        mean, deviation = 0, 0.3
    elif re.search(r"[qk]_norm", name):  # Gemma 4's scores are not divided by the root of a head's length.
        mean, deviation = 0.7, 0.25
    elif re.search(r"(ln_\w+|_ln\d)\.weight|std_scale", name):
        mean, deviation = 1, 0.3
    elif "std_bias" in name:
        mean, deviation = 0, 3
    else:
        mean, deviation = mean_and_deviation(name, torch.Size([shape[1:].numel()]), "")
    return (mean + (0.5 if re.search("pos(ition)?_embed", name) else deviation) * torch.randn(shape)).bfloat16()


def write_weights(folder: Path, recipe: Recipe) -> None:
    model = transformers.AutoModelForImageTextToText.from_config(transformers.AutoConfig.from_pretrained(folder))
    family = recipe.config["model_type"]
    stored_buffers = [(name, buffer) for name, buffer in model.named_buffers() if name in model.state_dict()]
    tensors = {}
    for name, parameter in [*model.named_parameters(), *stored_buffers]:
        torch.manual_seed(zlib.crc32(f"{folder.name}/{name}".encode()))
        tensor = random_tensor(name, parameter.shape, family)
        if family == "qwen3_vl_moe" and ".experts." in name:
            tensor = tensor.transpose(1, 2).contiguous()
        old = next((start for start in recipe.renames if name.startswith(start)), "")
        tensors[recipe.renames.get(old, "") + name.removeprefix(old)] = tensor
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})


def write_settings(folder: Path, recipe: Recipe) -> None:
    write_json(folder / "config.json", recipe.config)
    write_tokenizer(folder, recipe.tokens, template(recipe.placeholder))
    processor = recipe.processor or Processor("")
    if processor.holds_preprocessor:
        write_json(folder / "processor_config.json", {"image_processor": recipe.preprocessor})
    else:
        write_json(folder / "preprocessor_config.json", recipe.preprocessor)
    if processor.plain_tokens:
        tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        tokenizer.add_tokens(list(processor.plain_tokens))
        (folder / "tokenizer.json").write_text(tokenizer.to_str() + "\n", encoding="utf-8")


def load_processor(folder: Path, recipe: Processor) -> Any:
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(folder, extra_special_tokens=recipe.roles)
    return getattr(transformers, recipe.name)(
        image_processor=transformers.AutoImageProcessor.from_pretrained(folder),
        tokenizer=tokenizer,
        chat_template=tokenizer.chat_template,
        **{role: getattr(transformers, name)() for role, name in recipe.parts.items()},
        **recipe.options,
    )


def processed(processor: Any, parts: list[str | Image.Image]) -> dict[str, Any]:
    """The model's inputs for one message of the user's."""
    content = [{"type": "text", "text": part} if isinstance(part, str) else {"type": "image"} for part in parts]
    text = processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)
    inputs = processor(text=text, images=[[part for part in parts if not isinstance(part, str)]], return_tensors="pt")
    return {key: value for key, value in inputs.items() if key != "num_soft_tokens_per_image"}


def write_prompts(folder: Path, processor: Any) -> None:
    """A part is text, or an image's width and height. Tokens are pairs of an id and how often it repeats."""
    messages: list[list[str | tuple[int, int]]] = [[size] for size in SIZES]
    messages.append(["Compare\n", *SIZES[2:4], " with ", SIZES[4], "\nWhich?"])
    lines = []
    for parts in messages:
        blanks = [part if isinstance(part, str) else Image.new("RGB", part) for part in parts]
        tokens = processed(processor, blanks)["input_ids"][0].tolist()
        runs = [(token, len(list(run))) for token, run in itertools.groupby(tokens)]
        lines.append(json.dumps({"parts": parts, "tokens": runs}))
    (folder / "prompts.json").write_text("[\n" + ",\n".join(lines) + "\n]\n")


def chat_inputs(processor: Any, images: list[Image.Image]) -> dict[str, Any]:
    """Random letters after each image."""
    draw = random.Random(len(images))
    texts = ["".join(draw.choices("bcdfgjkmpqvxz0123456789", k=TEXT_TOKENS)) for _ in images]
    return processed(processor, [part for pair in zip(images, texts, strict=True) for part in pair])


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


def load(folder: Path, **changes: Json) -> Any:
    config = json.loads((folder / "config.json").read_text())
    config |= {section: config[section] | change for section, change in changes.items()}
    model, report = transformers.AutoModelForImageTextToText.from_pretrained(
        folder,
        config=transformers.AutoConfig.for_model(**config),
        dtype=torch.float32,
        attn_implementation="eager",
        output_loading_info=True,
    )
    if any(report.values()) and not changes:
        raise ValueError(f"{folder} did not load cleanly: {report}")
    return model


def least_shift(folder: Path, recipe: Recipe, model: Any, inputs: dict[str, Any]) -> tuple[float, str]:
    wrong = {str(change): score(load(folder, vision_config=change), inputs) for change in recipe.mistakes}
    if model.config.model_type == "gemma3" or getattr(model.config.get_text_config(), "use_bidirectional_attention", 0):
        wrong["causal images"] = score(model, {key: value for key, value in inputs.items() if "token_type" not in key})
    for name, parameter in model.named_parameters():
        # A bias on every key moves all of a query's scores alike.
        if re.search("vis|connector|projector", name) and parameter.dim() == 1 and "k_proj" not in name:
            original, parameter.data = parameter.data, torch.full_like(parameter, name.endswith("weight"))
            wrong[f"no {name}"] = score(model, inputs)
            parameter.data = original
    right = score(model, inputs)
    return min(
        (statistics.median(abs(one - other) for one, other in zip(logprobs, right, strict=True)), mistake)
        for mistake, logprobs in wrong.items()
    )


def make_model(folder: Path, recipe: Recipe, images: list[Image.Image]) -> bool:
    """Returns whether every mistake shows."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    write_settings(folder, recipe)
    write_weights(folder, recipe)
    model = load(folder)
    counts = range(1, len(images) + 1)
    if recipe.processor:
        processor = load_processor(folder, recipe.processor)
        write_prompts(folder, processor)
        cases = [chat_inputs(processor, images[:count]) for count in counts]
    else:
        cases = [inputs_for(folder, images[:count]) for count in counts]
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
    shift, name = least_shift(folder, recipe, model, cases[-1])
    print(f"{folder.name}: the least mistake moves the median by {shift:.3f}: {name}")
    return shift >= LEAST_SHIFT / 4


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(RECIPES)}; all by default")
    names = parser.parse_args().names or RECIPES
    torch.set_num_threads(1)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    images = write_images()
    blunt = [name for name in names if not make_model(FIXTURES / "models" / name, RECIPES[name], images)]
    if blunt:
        raise SystemExit(f"a mistake moves the median too little in: {', '.join(blunt)}")


if __name__ == "__main__":
    main()
