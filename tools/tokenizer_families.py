"""Small tokenizers, trained on the spot, each with the pipeline of a published family."""

import json
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from tokenizers import Tokenizer, pre_tokenizers, trainers

Json = dict[str, Any]

CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
LEAD = r"[^\r\n\p{L}\p{N}]?"
UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
LLAMA3 = rf"{CONTRACTIONS}|{LEAD}\p{{L}}+|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{SPACES}"
QWEN2 = rf"{CONTRACTIONS}|{LEAD}\p{{L}}+|\p{{N}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{SPACES}"
QWEN35 = rf"{CONTRACTIONS}|{LEAD}[\p{{L}}\p{{M}}]+|\p{{N}}| ?[^\s\p{{L}}\p{{M}}\p{{N}}]+[\r\n]*|{SPACES}"
TEKKEN = rf"{LEAD}{UPPER}*{LOWER}+|{LEAD}{UPPER}+{LOWER}*|\p{{N}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{SPACES}"
GPT_OSS = (
    rf"{LEAD}{UPPER}*{LOWER}+{CONTRACTIONS}?|{LEAD}{UPPER}+{LOWER}*{CONTRACTIONS}?"
    rf"|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{SPACES}"
)
SEED = rf"{CONTRACTIONS}|{LEAD}\p{{L}}+|\p{{N}}{{1}}| ?[^\s\p{{L}}\p{{N}}\r\n]+|{SPACES}"
UPPER_NOT_HAN, LOWER_NOT_HAN = (letters.replace("]", r"&&[^\p{Han}]]") for letters in [UPPER, LOWER])
KIMI = (
    rf"[\p{{Han}}]+|{LEAD}{UPPER_NOT_HAN}*{LOWER_NOT_HAN}+{CONTRACTIONS}?"
    rf"|{LEAD}{UPPER_NOT_HAN}+{LOWER_NOT_HAN}*{CONTRACTIONS}?|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{SPACES}"
)
DEEPSEEK3 = [
    r"\p{N}{1,3}",
    "[一-龥\u3040-ゟ゠-ヿ]+",
    r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+"""
    rf"| ?[\p{{P}}\p{{S}}]+[\r\n]*|{SPACES}",
]


def step(kind: str, **fields: Any) -> Json:
    return {"type": kind, **fields}


def added(content: str, **flags: bool) -> Json:
    unset = dict.fromkeys(["special", "normalized", "single_word", "lstrip", "rstrip"], False)
    return {"id": 0, "content": content, **unset, **flags}


def split(regex: str, behavior: str = "Isolated", invert: bool = False) -> Json:
    return step("Split", pattern={"Regex": regex}, behavior=behavior, invert=invert)


def replace(old: str, new: str) -> Json:
    return step("Replace", pattern={"String": old}, content=new)


def byte_level(use_regex: bool = False, add_prefix_space: bool = False) -> Json:
    return step("ByteLevel", add_prefix_space=add_prefix_space, trim_offsets=True, use_regex=use_regex)


def metaspace(prepend_scheme: str, splits: bool) -> Json:
    return step("Metaspace", replacement="▁", prepend_scheme=prepend_scheme, split=splits)


def template(*parts: str, **ids: int) -> Json:
    single = [{"Sequence" if part == "A" else "SpecialToken": {"id": part, "type_id": 0}} for part in parts]
    tokens = {name: {"id": name, "ids": [token], "tokens": [name]} for name, token in ids.items()}
    return step("TemplateProcessing", single=single, pair=single, special_tokens=tokens)


@dataclass
class Family:
    """The first added token gets the id 0."""

    added_tokens: list[Json]
    pre_tokenizers: list[Json]
    normalizers: list[Json] = field(default_factory=list)
    decoders: list[Json] = field(default_factory=lambda: [byte_level()])
    processors: list[Json] = field(default_factory=lambda: [byte_level()])
    model: Json = field(default_factory=dict)


def specials(*contents: str, **flags: bool) -> list[Json]:
    return [added(content, special=True, **flags) for content in contents]


BOS = template("bos", "A", bos=0)
CHATML = [*specials("<|endoftext|>", "<|im_start|>", "<|im_end|>"), added("<think>"), added("</think>")]
FALLBACK = {"byte_fallback": True, "fuse_unk": True, "unk_token": "<unk>"}
UNMARK = [replace("▁", " "), step("ByteFallback"), step("Fuse")]
UNMARK_AND_STRIP = [*UNMARK, step("Strip", content=" ", start=1, stop=0)]
MARK = [step("Prepend", prepend="▁"), replace(" ", "▁")]

FAMILIES = {
    "gpt2": Family(specials("<|endoftext|>", normalized=True), [byte_level(use_regex=True)]),
    "smollm2": Family(CHATML, [step("Digits", individual_digits=True), byte_level(use_regex=True)]),
    # GLM and LFM2 have this pipeline too.
    "llama3": Family(
        specials("<|begin_of_text|>", "<|eot_id|>"),
        [split(LLAMA3), byte_level()],
        processors=[byte_level(), BOS],
        model={"ignore_merges": True},
    ),
    "qwen2": Family(CHATML, [split(QWEN2), byte_level()], [step("NFC")]),
    "qwen3.5": Family(CHATML, [split(QWEN35), byte_level()], [step("NFC")]),
    "tekken": Family(
        specials("<s>", "</s>", "[INST]"),
        [split(TEKKEN), byte_level()],
        processors=[BOS],
        model={"ignore_merges": True},
    ),
    "gpt-oss": Family(specials("<|start|>", "<|end|>"), [split(GPT_OSS), byte_level()], model={"ignore_merges": True}),
    "deepseek3": Family(
        [*specials("<｜begin▁of▁sentence｜>"), added("<｜User｜>", normalized=True), added("<think>", normalized=True)],
        [*map(split, DEEPSEEK3), byte_level()],
    ),
    "minimax": Family(specials("]~b]", "[e~["), [split(GPT_OSS, "Removed", invert=True), byte_level()], [step("NFC")]),
    "seed": Family(specials("<seed:bos>", "<seed:eos>"), [split(SEED), byte_level()], [step("NFC")]),
    "command-r": Family(
        specials("<BOS_TOKEN>"), [step("Digits", individual_digits=True), byte_level(use_regex=True)], [step("NFC")]
    ),
    # As its tiktoken.model is converted.
    "kimi": Family(specials("[BOS]", "<|im_end|>"), [split(KIMI), byte_level()], model={"ignore_merges": True}),
    "phi4": Family(
        specials("<|endoftext|>", "<|im_sep|>", "<|dummy_1|>", lstrip=True, rstrip=True),
        [split(LLAMA3, "Removed", invert=True), byte_level()],
    ),
    "phi3": Family(
        [*specials("<s>", "<unk>"), *specials("<|assistant|>", "<|placeholder1|>", "<|end|>", rstrip=True)],
        [],
        MARK,
        UNMARK_AND_STRIP,
        [BOS],
        FALLBACK,
    ),
    "llama2": Family(specials("<s>", "</s>", "<unk>"), [], MARK, UNMARK_AND_STRIP, [BOS], FALLBACK),
    "mistral": Family(
        specials("<s>", "</s>", "<unk>", "[INST]"), [metaspace("first", False)], [], UNMARK_AND_STRIP, [BOS], FALLBACK
    ),
    "gemma": Family(
        [*specials("<bos>", "<unk>", "<start_of_turn>"), added("\n"), added("\n\n"), added("▁▁"), added("</div>")],
        [step("Split", pattern={"String": " "}, behavior="MergedWithPrevious", invert=False)],
        [replace(" ", "▁")],
        UNMARK,
        [BOS],
        FALLBACK,
    ),
}


def train(family: Family, texts: list[str], size: int, alphabet: int) -> Json:
    """The content of a tokenizer.json. With byte fallback, only the `alphabet` commonest characters get tokens."""
    file: Json = {
        "version": "1.0",
        "normalizer": step("Sequence", normalizers=family.normalizers),
        "pre_tokenizer": step("Sequence", pretokenizers=family.pre_tokenizers),
        "post_processor": step("Sequence", processors=family.processors),
        "decoder": step("Sequence", decoders=family.decoders),
        "model": step("BPE", vocab={}, merges=[], **family.model),
    }
    reserved = [token["content"] for token in family.added_tokens if token["special"]]
    options: Json = {"initial_alphabet": pre_tokenizers.ByteLevel.alphabet()}
    if family.model.get("byte_fallback"):
        reserved += [f"<0x{byte:02X}>" for byte in range(256)]
        # The trainer's own limit breaks ties at random, so it is told which characters to keep.
        commonest = [character for character, _ in Counter("".join(texts).replace(" ", "▁")).most_common(alphabet)]
        options = {"initial_alphabet": commonest, "limit_alphabet": len(commonest), "max_token_length": 12}
    tokenizer = Tokenizer.from_str(json.dumps(file))
    trainer = trainers.BpeTrainer(vocab_size=size, special_tokens=reserved, show_progress=False, **options)
    tokenizer.train_from_iterator(texts, trainer)
    return file | {"added_tokens": family.added_tokens, "model": json.loads(tokenizer.to_str())["model"]}
