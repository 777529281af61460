"""Draws tests/fixtures/sign.png, and writes smolvlm_256m_reference.json: what fp32 transformers makes of it.

Needs torch, torchvision, Pillow and transformers 5, and downloads the model into the Hugging Face cache.
"""

import itertools
import json
from typing import Any

import torch
from PIL import Image, ImageDraw, ImageFont
from transformers import AutoModelForImageTextToText, AutoProcessor

from reference import FIXTURES

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
QUESTION = "Describe this image."
REPLY_TOKENS = 24
ALTERNATIVES = 5

# A message is a role and its parts. A part is text, or the width and height of an image.
Chat = list[tuple[str, list[str | tuple[int, int]]]]
CHATS: list[Chat] = [
    [("system", ["Be brief."]), ("user", ["Hello"]), ("assistant", ["Hi."]), ("user", ["How are you?"])],
    [("user", ["Compare ", (640, 480), " with\n", (100, 300), "\n"])],
    [("user", [(64, 64), (900, 100), "Which?"]), ("assistant", ["The first."]), ("user", ["And this?", (300, 200)])],
]


def draw_sign() -> Any:
    """Four times as wide as high, so that it is one row of tiles."""
    sign = Image.new("RGB", (1024, 256), "white")
    pen = ImageDraw.Draw(sign)
    pen.rounded_rectangle((60, 24, 964, 232), 30, fill=(210, 20, 20))
    pen.text((512, 128), "BAKERY", fill="white", font=ImageFont.load_default(170), anchor="mm", stroke_width=3)
    return sign


def encode(processor: Any, chat: Chat, images: list[Any], split: bool) -> Any:
    def template_part(part: str | tuple[int, int]) -> dict[str, str]:
        return {"type": "text", "text": part} if isinstance(part, str) else {"type": "image"}

    messages = [{"role": role, "content": list(map(template_part, parts))} for role, parts in chat]
    text = processor.apply_chat_template(messages, add_generation_prompt=True)
    return processor(text=text, images=[images] if images else None, do_image_splitting=split, return_tensors="pt")


def prompt_of(processor: Any, chat: Chat) -> dict[str, Any]:
    """The chat, and its tokens as pairs of an id and how often it repeats."""
    blanks = [Image.new("RGB", part) for _, parts in chat for part in parts if not isinstance(part, str)]
    tokens = encode(processor, chat, blanks, split=True)["input_ids"][0].tolist()
    return {"chat": chat, "runs": [(token, len(list(run))) for token, run in itertools.groupby(tokens)]}


def reply_to(processor: Any, model: Any, sign: Any, split: bool) -> dict[str, Any]:
    """For each step of the greedy reply, its likeliest tokens and their logprobs."""
    inputs = encode(processor, [("user", [sign.size, QUESTION])], [sign], split)
    options = {"do_sample": False, "output_logits": True, "return_dict_in_generate": True}
    reply = model.generate(**inputs, max_new_tokens=REPLY_TOKENS, **options)
    prompt_tokens = inputs["input_ids"].shape[1]
    print(processor.decode(reply.sequences[0, prompt_tokens:]))
    best = torch.cat(reply.logits).log_softmax(-1).topk(ALTERNATIVES)
    logprobs = [[round(value, 5) for value in step] for step in best.values.tolist()]
    return {"prompt_tokens": prompt_tokens, "tokens": best.indices.tolist(), "logprobs": logprobs}


def main() -> None:
    sign = draw_sign()
    sign.save(FIXTURES / "sign.png", optimize=True)
    processor = AutoProcessor.from_pretrained(MODEL)
    model = AutoModelForImageTextToText.from_pretrained(MODEL, dtype=torch.float32).eval()
    reference = {
        "question": QUESTION,
        "prompts": [prompt_of(processor, chat) for chat in CHATS],
        "low": reply_to(processor, model, sign, split=False),
        "high": reply_to(processor, model, sign, split=True),
    }
    members = ",\n".join(f"{json.dumps(name)}: {json.dumps(value)}" for name, value in reference.items())
    (FIXTURES / "smolvlm_256m_reference.json").write_text(f"{{\n{members}\n}}\n")


if __name__ == "__main__":
    main()
