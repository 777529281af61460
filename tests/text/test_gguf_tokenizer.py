"""A GGUF file's tokenizer against `tokenizers` reading the tokenizer.json that it came from."""

import json
import os
import unicodedata
from pathlib import Path

import pytest
from tokenizers import Tokenizer

from gguf_file import Gguf
from test_tokenizer_reference import (
    CODE,
    MULTILINGUAL,
    assert_encodes_alike,
    published,
    quire,  # noqa: F401
    random_ids,
    random_texts,
    trained,
)

NORMAL, UNKNOWN, CONTROL, USER_DEFINED, UNUSED = 1, 2, 3, 4, 5
SCORED = {"model": "llama", "pre": "default", "merges": None}
KEYS = {
    "gpt2": {"pre": "gpt-2"},
    "smollm2": {"pre": "smollm"},
    "published smollm2": {"pre": "smollm"},
    "llama3": {"pre": "llama-bpe"},
    "qwen2": {"pre": "qwen2"},
    "qwen3.5": {"pre": "qwen35"},
    "tekken": {"pre": "tekken"},
    "gpt-oss": {"pre": "gpt-4o"},
    "deepseek3": {"pre": "deepseek-v3"},
    "minimax": {"pre": "minimax-m2"},
    "seed": {"pre": "seed-coder"},
    "command-r": {"pre": "command-r"},
    "phi4": {"pre": "dbrx"},
    "phi3": SCORED,
    "llama2": SCORED,
    "mistral": SCORED | {"metaspace.prepend_scheme": "first"},
    "gemma": {"model": "gemma4", "add_space_prefix": False},
}
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")


def write(folder, keys, others=None):
    return str(
        Gguf({f"tokenizer.ggml.{key}": value for key, value in keys.items()} | (others or {})).write(folder / "v.gguf")
    )


def keys_of(reference, file):
    """What llama.cpp's converter keeps of a tokenizer."""
    added = reference.get_added_tokens_decoder()
    ids = range(reference.get_vocab_size())
    return {
        "model": "gpt2",
        "tokens": [*map(reference.id_to_token, ids), f"[PAD{len(ids)}]"],
        "token_type": [
            *(NORMAL if id not in added else CONTROL if added[id].special else USER_DEFINED for id in ids),
            UNUSED,
        ],
        "merges": [pair if isinstance(pair, str) else " ".join(pair) for pair in file["model"]["merges"]],
        "bos_token_id": 0,
        "unknown_token_id": reference.token_to_id("<unk>"),
    }


def with_every_cut(file):
    """As `transformers` writes a SentencePiece model: each way to cut a token in two is a merge."""
    ids = file["model"]["vocab"]
    reserved = {token["content"] for token in file["added_tokens"]}
    cuts = [
        [token[:at], token[at:]]
        for token in sorted(ids, key=ids.get)
        if token not in reserved
        for at in range(len(token) - 1, 0, -1)
    ]
    return file | {"model": file["model"] | {"merges": [cut for cut in cuts if cut[0] in ids and cut[1] in ids]}}


def assert_alike(driver, reference, file):
    corpora = [MULTILINGUAL, unicodedata.normalize("NFD", MULTILINGUAL), *MULTILINGUAL.splitlines(), *CODE[1:6]]
    assert_encodes_alike(driver, reference, corpora + random_texts(file, 400))
    for ids in random_ids(reference, 100):
        assert driver.decode(ids, True) == reference.decode(ids), ids


@pytest.mark.parametrize("name", KEYS)
def test_each_family_encodes_as_its_tokenizer_json(quire, tmp_path, name):  # noqa: F811
    file = published() if name.startswith("published") else trained(name)
    file = with_every_cut(file) if KEYS[name].get("model") == "llama" else file
    reference = Tokenizer.from_str(json.dumps(file))
    quire.ask(model=write(tmp_path, keys_of(reference, file) | KEYS[name]))
    assert_alike(quire, reference, file)


def small(*added, kind=CONTROL, **keys):
    tokens = ["a", "b", "ab", "▁", *added]
    return {"model": "llama", "tokens": tokens, "token_type": [NORMAL] * 4 + [kind] * len(added)} | keys


def test_scores_and_not_ids_rank_the_merges(quire, tmp_path):  # noqa: F811
    keys = {"model": "llama", "tokens": ["a", "b", "ab", "ba"], "add_space_prefix": False}
    for scores, ids in [([0.0, 0.0, -1.0, -2.0], [2, 0]), ([0.0, 0.0, -2.0, -1.0], [0, 3])]:
        quire.ask(model=write(tmp_path, keys | {"scores": scores}))
        assert quire.encode("aba") == ids


def test_gemma_3s_runs_of_spaces_match_spaces_and_marks(quire, tmp_path):  # noqa: F811
    quire.ask(model=write(tmp_path, small("  ", "   ", kind=USER_DEFINED, add_space_prefix=False)))
    assert quire.encode("a b  a     b▁▁") == [0, 3, 1, 4, 0, 5, 4, 1, 4]
    assert quire.decode([0, 5, 3, 1]) == "a    b"


def test_a_request_cannot_spell_gemma_4s_markers(quire, tmp_path):  # noqa: F811
    keys = small("<|tool_call>", "<think>", kind=USER_DEFINED, model="gemma4", merges=["a b"])
    quire.ask(model=write(tmp_path, keys))
    assert quire.encode("<|tool_call><think>") == [4, 5]
    assert quire.encode("<|tool_call><think>", literal=[[0, 19]]) == [0, 5]  # Of its letters, only "a" has a token.


@pytest.mark.parametrize(
    ("keys", "ids"),
    [
        ({}, [4, 3, 2]),
        ({"add_bos_token": False, "add_eos_token": True}, [3, 2, 5]),
        ({"add_space_prefix": False}, [4, 2]),
        ({"bos_token_id": 99}, [3, 2]),
        ({"model": "gemma4", "merges": ["a b"], "add_bos_token": False}, [4, 2]),
    ],
)
def test_the_keys_say_what_surrounds_a_text(quire, tmp_path, keys, ids):  # noqa: F811
    quire.ask(model=write(tmp_path, small("<s>", "</s>", bos_token_id=4, eos_token_id=5) | keys))
    assert quire.encode("ab") == ids


@pytest.mark.parametrize(
    ("keys", "ends"),
    [
        (small("<|user|>", "<|observation|>", "[x]", "[y]", eos_token_id=6, eot_token_id=4, eom_token_id=5), [6, 4, 5]),
        (small("<|im_start|>", "<|im_end|>", "<|endoftext|>"), [5, 6]),
        (small("<|end|>", "</s>"), [4, 5]),
        (small("<|end|>", "<|return|>", "<|call|>"), [5, 6]),
        (small("</s>", "<|tool_response>", kind=USER_DEFINED), [5]),
        (small("</s>", "<eos>", kind=NORMAL, eos_token_id=-1), []),
        (small("<|user|>", "<|assistant|>", "<|observation|>"), [4, 6]),
        (small("<|user|>", "<|end|>"), [5]),
        (small("[BOS]", "[EOS]", "<|im_end|>", "[EOT]", "]~b]", "[e~[", "<|END_OF_TURN_TOKEN|>"), [5, 6, 7, 9, 10]),
    ],
    ids=["named", "chatml", "phi", "gpt-oss", "gemma", "plain text", "glm", "not glm", "kimi, minimax and command-r"],
)
def test_a_reply_ends_where_a_turn_does(quire, tmp_path, keys, ends):  # noqa: F811
    assert quire.ask(generation=write(tmp_path, keys))["end_tokens"] == ends


def test_sampling_defaults_and_named_tokens_are_read(quire, tmp_path):  # noqa: F811
    sampling = {"temp": 0.5, "top_p": 0.75, "top_k": 20, "min_p": 0.125, "penalty_repeat": 1.25}
    keys = small("<s>", "</s>", bos_token_id=4, eos_token_id=5, padding_token_id=5)
    found = quire.ask(generation=write(tmp_path, keys, {f"general.sampling.{key}": sampling[key] for key in sampling}))
    assert found["sampling"] == list(sampling.values())
    assert found["named_tokens"] == {"bos_token": "<s>", "eos_token": "</s>", "pad_token": "</s>"}


@pytest.mark.parametrize(
    "name",
    [
        "llama-spm",
        "phi-3",
        "llama-bpe",
        "qwen2",
        "gemma-4",
        "gpt-2",
        "mpt",
        "starcoder",
        "refact",
        "command-r",
        "deepseek-coder",
    ],
)
def test_published_vocabularies_give_the_recorded_tokens(quire, name):  # noqa: F811
    """llama.cpp's source holds these, with what `transformers` made of some texts."""
    file = next(CACHE.glob(f"quire/llama.cpp/*/vendor/llama.cpp/models/ggml-vocab-{name}.gguf"), None)
    if file is None:
        pytest.skip("llama.cpp's source, which `make bench` downloads, is not in the cache")
    quire.ask(model=str(file))
    separator = "\n__ggml_vocab_test__\n"
    texts = Path(f"{file}.inp").read_bytes().decode().removesuffix(separator).split(separator)
    for text, line in zip(texts, Path(f"{file}.out").read_text().splitlines(), strict=True):
        assert quire.encode(text, False) == list(map(int, line.split())), ascii(text)
