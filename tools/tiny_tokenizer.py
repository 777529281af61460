"""The byte-level BPE tokenizer and the ChatML template that the tiny models share."""

import json
from collections.abc import Sequence
from pathlib import Path

from tokenizers import Tokenizer, decoders, models, pre_tokenizers

VOCABULARY_SIZE = 320
SPECIAL_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
END_TOKEN = SPECIAL_TOKENS.index("<|im_end|>")

# Merges build these words from left to right until the vocabulary is full. Ġ is the byte-level spelling of a space.
WORDS = (
    "user assistant system Hello Ġthe Ġand Ġof Ġto Ġis Ġin Ġyou Ġworld Ġpage Ġcache ing er ed es on re at en or Ġwith"
)
CHAT_TEMPLATE = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message['role'] + '\\n' + message['content'] + '<|im_end|>\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)


def write_tokenizer(folder: Path, more_special: Sequence[str] = (), template: str = CHAT_TEMPLATE) -> None:
    """The ids of `more_special` start at VOCABULARY_SIZE."""
    tokens = [*SPECIAL_TOKENS, *sorted(pre_tokenizers.ByteLevel.alphabet())]
    pairs = dict.fromkeys((word[:at], word[at]) for word in WORDS.split() for at in range(1, len(word)))
    merges = list(pairs)[: VOCABULARY_SIZE - len(tokens)]
    tokens += [left + right for left, right in merges]
    assert len(tokens) == VOCABULARY_SIZE

    tokenizer = Tokenizer(models.BPE({token: at for at, token in enumerate(tokens)}, merges))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens([*SPECIAL_TOKENS, *more_special])
    (folder / "tokenizer.json").write_text(tokenizer.to_str() + "\n", encoding="utf-8")

    config = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "pad_token": SPECIAL_TOKENS[0],
        "bos_token": SPECIAL_TOKENS[1],
        "eos_token": SPECIAL_TOKENS[END_TOKEN],
        "chat_template": template,
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(config, indent=2) + "\n")
