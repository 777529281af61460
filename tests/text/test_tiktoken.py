"""Tokenizers that come as a list of ranks, against the `tiktoken` library."""

import base64
import itertools
import json
import random

import pytest
import tiktoken
from transformers.convert_slow_tokenizer import bytes_to_unicode

from test_gguf_tokenizer import CONTROL, NORMAL, write
from test_tokenizer_reference import (
    CODE,
    EVERY_CHARACTER,
    MULTILINGUAL,
    RUNS,
    assert_same,
    quire,  # noqa: F401
    random_texts,
    trained,
)
from tokenizer_families import KIMI, TEKKEN

SPELLINGS = bytes_to_unicode()
BYTES = [bytes([byte]) for byte in range(256)]
NAMED = {0: "[BOS]", 2: "<|im_end|>", 11: "<think>", 255: "[PAD]"}  # By their place after the ranks.


def trained_tokens(family):
    byte_of = {letter: byte for byte, letter in SPELLINGS.items()}
    merged = ["".join(pair) for pair in trained(family)["model"]["merges"]]
    return BYTES + list(dict.fromkeys(bytes(map(byte_of.get, token)) for token in merged))


def lines_of(tokens):
    return b"".join(b"%s %d\n" % (base64.b64encode(token), rank) for rank, token in enumerate(tokens))


def write_kimi(folder, content, first=256, **config):
    named = {first + place: {"content": name, "special": name != "<think>"} for place, name in NAMED.items()}
    config = {"tokenizer_class": "TikTokenTokenizer", "added_tokens_decoder": named} | config
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    (folder / "tiktoken.model").write_bytes(content)
    return str(folder)


def encoding(tokens, pattern=KIMI):
    ids = range(len(tokens), len(tokens) + 256)
    special = {NAMED.get(id - len(tokens), f"<|reserved_token_{id}|>"): id for id in ids}
    ranks = {token: rank for rank, token in enumerate(tokens)}
    return tiktoken.Encoding("test", pat_str=pattern, mergeable_ranks=ranks, special_tokens=special)


def texts(spellings):
    file = {"added_tokens": [{"content": spelling} for spelling in spellings]}
    return [MULTILINGUAL, *CODE[1:6], "a、中文。B々x", *(run * 999 for run in RUNS), *random_texts(file, 500)]


def assert_encodes_as(driver, reference, some):
    for text in some:
        ids = reference.encode(text, allowed_special="all")
        assert_same(driver.encode(text), ids)
        assert driver.decode(ids) == text


@pytest.mark.parametrize("saved", [bytes, lambda lines: b"\xef\xbb\xbf" + lines.replace(b"\n", b" \r\n\r\n")])
def test_kimis_files_encode_as_tiktoken_does(quire, tmp_path, saved):  # noqa: F811
    tokens = trained_tokens("kimi")
    first = len(tokens)
    assert quire.ask(model=write_kimi(tmp_path, saved(lines_of(tokens)), first)) == first + 256
    assert_encodes_as(quire, encoding(tokens), texts([*NAMED.values(), f"<|reserved_token_{first + 1}|>"]))
    spelt = quire.encode("<|im_end|><think>", literal=[[0, 17]])
    assert (first + 2 in spelt, spelt[-1]) == (False, first + 11)


def test_kimis_gguf_encodes_as_tiktoken_does(quire, tmp_path):  # noqa: F811
    tokens = trained_tokens("kimi")
    spellings = ["".join(map(SPELLINGS.get, token)) for token in tokens]
    reference = encoding(tokens)
    spellings += [reference.decode([id]) for id in range(len(tokens), reference.n_vocab)]
    keys = {"tokens": spellings, "token_type": [NORMAL] * len(tokens) + [CONTROL] * 256, "merges": ["a b"]}
    quire.ask(model=write(tmp_path, keys | {"model": "gpt2", "pre": "kimi-k2", "bos_token_id": len(tokens)}))
    assert_encodes_as(quire, reference, texts(NAMED.values()))


def test_every_character_is_cut_as_tiktoken_does(quire, tmp_path):  # noqa: F811
    """With a token for each pair that starts with "a", the tokens show whether a character joins that word."""
    tokens = BYTES + [b"a" + byte for byte in BYTES]
    quire.ask(model=write_kimi(tmp_path, lines_of(tokens), len(tokens)))
    assert_encodes_as(quire, encoding(tokens), [" a".join(EVERY_CHARACTER)])


@pytest.mark.parametrize("seed", range(5))
def test_ranks_in_any_order_merge_as_in_tiktoken(quire, tmp_path, seed):  # noqa: F811
    rng = random.Random(seed)
    words = [bytes(letters) for size in range(2, 7) for letters in itertools.product(b"ab", repeat=size)]
    tokens = BYTES + rng.sample(words, 80)
    quire.ask(model=write_kimi(tmp_path, lines_of(tokens), len(tokens)))
    assert_encodes_as(quire, encoding(tokens), ["".join(rng.choices("aab", k=size % 60)) for size in range(300)])


@pytest.mark.parametrize("listed", [None, ["<unk>", "<s>", "</s>", "[THINK]"]])
def test_mistrals_file_encodes_as_tiktoken_does(quire, tmp_path, listed):  # noqa: F811
    tokens = trained_tokens("tekken")
    file = {
        "config": {"pattern": TEKKEN, "default_vocab_size": 1030, "default_num_special_tokens": 30},
        "vocab": [{"rank": rank, "token_bytes": base64.b64encode(token).decode()} for rank, token in enumerate(tokens)],
        "special_tokens": listed and [{"rank": rank, "token_str": name} for rank, name in enumerate(listed)],
    }
    (tmp_path / "tekken.json").write_text(json.dumps(file))
    assert quire.ask(model=str(tmp_path)) == 1030
    reference = encoding(tokens[:1000], TEKKEN)
    for text in texts(["plain"]):
        as_message = [[0, len(text.encode())]]
        assert_same(quire.encode(text, literal=as_message), [1, *(30 + id for id in reference.encode_ordinary(text))])
    assert quire.encode(f"{'[THINK]' if listed else '[INST]'}<SPECIAL_29>", False) == [3, 29]
    assert quire.ask(generation=str(tmp_path))["named_tokens"] == {"bos_token": "<s>", "eos_token": "</s>"}


@pytest.mark.parametrize(
    ("more", "config", "words"),
    [
        (b"YWI=\n", {}, "line 257 is not a token in base64 and a rank"),
        (b"YWI= 4194304\n", {}, "a rank below 4194304"),
        (b"Y*I= 256\n", {}, "token 256 is not written in base64"),
        (b"YWI= 7\n", {}, "two tokens have the id 7"),
        (b"YQ== 256\n", {}, "'a' is listed twice"),
        (base64.b64encode(bytes(1025)) + b" 256\n", {}, "longer than 1024 bytes"),
        (b"", {"tokenizer_class": "QWenTokenizer"}, "is 'QWenTokenizer'"),
        (b"", {"added_tokens_decoder": {"7": {"content": "x"}}}, "from id 256 on"),
        (None, {}, "the byte 0x00 has no token"),
    ],
    ids=["no rank", "rank", "base64", "same rank", "same token", "long", "class", "added", "empty"],
)
def test_a_bad_file_is_refused_by_name(quire, tmp_path, more, config, words):  # noqa: F811
    message = quire.refusal(model=write_kimi(tmp_path, b"" if more is None else lines_of(BYTES) + more, **config))
    assert "tiktoken.model" in message
    assert words in message
