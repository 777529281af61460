"""Compares the tokenizer, through tokenizer_driver, with the `tokenizers` library reading the same file."""

import argparse
import functools
import itertools
import json
import os
import random
import subprocess
import sys
import unicodedata
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer, pre_tokenizers

from needs import missing

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "tools"))
from tokenizer_families import FAMILIES, MARK, added, byte_level, metaspace, replace, split, step, template, train  # noqa: E402

MULTILINGUAL = (ROOT / "tests/fixtures/bpe/corpus.txt").read_text(encoding="utf-8")
CODE = [path.read_text(encoding="utf-8") for path in [Path(argparse.__file__), *sorted(ROOT.glob("src/base/*"))]]
ATOMS = [
    *" \t\n\r\x00\x0b\x1c\x85\xa0\u180e\u2003\u2028\u3000\u200d\ufeff\ufffd▁'_-.,/<>|aAbeEsSſKİßǅ019²٣中あ한",
    *"\u1112\u1161\u11a7\u0301\u0323\u0344\u212b\ufdfa😀\U0001e4d0\U0010ffff",
    *["  ", "   ", "\r\n", "\n\n", "'s", "'LL", " the", "Hello", "<0x41>", "Ġ", "12345"],
]
RUNS = ["a", "A", " ", "\n", "7", " \t\n", "\r\n", "!", "中", "\u0301\u0323"]
BEHAVIORS = ["Removed", "Isolated", "MergedWithPrevious", "MergedWithNext", "Contiguous"]

# Planes 4 to 13 are empty, and the last two are all private use, so a sample of each will do.
EVERY_CHARACTER = [
    chr(code)
    for code in range(0x110000)
    if not 0xD800 <= code < 0xE000 and (code < 0x34000 or 0xE0000 <= code < 0xE0200 or code % 0x1000 == 0xFFF)
]


class Driver:
    def __init__(self, process):
        self.process = process

    def exchange(self, request):
        print(json.dumps(request), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    def ask(self, **request):
        answer = self.exchange(request)
        assert "error" not in answer
        return answer["value"]

    def refusal(self, **request):
        return self.exchange(request)["error"]

    def load(self, file):
        """Loads a tokenizer.json here, and returns the reference's reading of it."""
        content = json.dumps(file)
        reference = Tokenizer.from_str(content)
        assert self.ask(load=content) == max(reference.get_vocab().values()) + 1
        return reference

    def encode(self, text, add_special_tokens=True, literal=()):
        return self.ask(encode=text, add_special_tokens=add_special_tokens, literal=literal)

    def decode(self, ids, skip_special=False):
        return self.ask(decode=ids, skip_special=skip_special)


@pytest.fixture(scope="module")
def quire():
    program = ROOT / os.environ.get("QUIRE_BUILD_DIR", "build/release") / "tests/text/tokenizer_driver"
    with subprocess.Popen([program], stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8") as process:
        yield Driver(process)
    assert process.returncode == 0


@functools.cache
def trained(name):
    texts = [*MULTILINGUAL.splitlines() * 8, *CODE[0].splitlines(keepends=True)[:600], *[run * 40 for run in RUNS] * 8]
    return train(FAMILIES[name], texts, size=1500, alphabet=150)


@functools.cache
def published():
    try:
        return json.loads(Path(hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", "tokenizer.json")).read_bytes())
    except OSError as error:
        return missing(f"SmolLM2's tokenizer cannot be downloaded: {error}")


@pytest.fixture(params=[*FAMILIES, "published smollm2"])
def file(request):
    return trained(request.param) if request.param in FAMILIES else published()


def random_texts(file, count):
    rng = random.Random(count)
    spellings = [token["content"] for token in file["added_tokens"]]
    pools = [ATOMS, ATOMS, ATOMS, [" "], MULTILINGUAL.split(), EVERY_CHARACTER, spellings + [s[:-1] for s in spellings]]
    return ["".join(rng.choice(rng.choice(pools)) for _ in range(rng.randrange(24))) for _ in range(count)]


def random_ids(reference, count):
    """Half of them single bytes, so that characters are broken, and a few outside the vocabulary."""
    rng = random.Random(count)
    size = reference.get_vocab_size()
    return [[rng.randrange(rng.choice([260, size + 9])) for _ in range(rng.randrange(12))] for _ in range(count)]


def assert_same(ours, theirs):
    """Shows the first difference alone, since pytest takes minutes to compare long sequences."""
    at = len(os.path.commonprefix([ours, theirs]))
    assert ours[max(at - 3, 0) : at + 8] == theirs[max(at - 3, 0) : at + 8]


def assert_encodes_alike(quire, reference, texts):
    for text in texts:
        ids = reference.encode(text).ids
        assert quire.encode(text) == ids, ascii(text[:300])
        assert_same(quire.decode(ids), reference.decode(ids, skip_special_tokens=False))


def test_corpora_and_random_text_encode_alike(quire, file):
    reference = quire.load(file)
    corpora = [MULTILINGUAL, unicodedata.normalize("NFD", MULTILINGUAL), *MULTILINGUAL.splitlines(), *CODE]
    assert_encodes_alike(quire, reference, corpora + random_texts(file, 1000))
    assert quire.encode(MULTILINGUAL, False) == reference.encode(MULTILINGUAL, add_special_tokens=False).ids


def test_long_runs_encode_alike(quire, file):
    reference = quire.load(file)
    for run in RUNS:
        text = f"x{run * (10_001 // len(run))}y"
        assert_same(quire.encode(text), reference.encode(text).ids)


def test_random_ids_decode_alike(quire, file):
    reference = quire.load(file)
    for ids, skip in itertools.product(random_ids(reference, 500), [False, True]):
        assert quire.decode(ids, skip) == reference.decode(ids, skip_special_tokens=skip), ids


def test_literal_text_encodes_as_with_encode_special_tokens(quire, file):
    reference = quire.load(file)
    reference.encode_special_tokens = True
    special = {id for id, token in reference.get_added_tokens_decoder().items() if token.special}
    # The reference's merges may form a special token, also on their way to a longer one. Ours never do.
    spellings = [reference.id_to_token(id) for id in special]
    through_special = {id for token, id in reference.get_vocab().items() if any(one in token for one in spellings)}
    for text in random_texts(file, 300):
        ours = quire.encode(text, False, [[0, len(text.encode())]])
        theirs = reference.encode(text, add_special_tokens=False).ids
        assert special.isdisjoint(ours), ascii(text)
        assert ours == theirs or not through_special.isdisjoint(theirs), ascii(text)


def expected_reply(reference, ids, stop, include_stop, min_tokens):
    # The exempt tokens may end inside a character, which for the moment spoils the fallback bytes before it too.
    exempt = max(
        len(os.path.commonprefix([reference.decode(ids[:count]), reference.decode(ids)]))
        for count in range(min_tokens + 1)
    )
    for count in range(min_tokens + 1, len(ids) + 1):
        text = reference.decode(ids[:count])
        if found := [(at, len(s)) for s in stop if (at := text.find(s, max(exempt - len(s) + 1, 0))) >= 0]:
            begin, size = min(found)
            return text[: begin + size * include_stop]
    return reference.decode(ids)


@pytest.mark.parametrize("name", ["qwen2", "llama2", "gemma"])
def test_a_reply_is_the_decoded_text_cut_at_its_stop(quire, name):
    reference = quire.load(trained(name))
    rng = random.Random(0)
    texts = random_texts(trained(name), 700) + ["".join(rng.choices("ab😀 ", k=20)) for _ in range(700)]
    cases = [(reference.encode(text).ids, rng.choice([0, rng.randrange(12)])) for text in texts]
    for ids, min_tokens in cases + [(ids, 0) for ids in random_ids(reference, 700)]:
        text = reference.decode(ids)
        starts = [rng.randrange(len(text) + 1) for _ in range(3)]
        stop = [(text[at : at + rng.randrange(1, 7)] + rng.choice(["", "b"])).replace("\ufffd", "") for at in starts]
        options = {"stop": [s for s in stop if s], "include_stop": rng.random() < 0.3, "min_tokens": min_tokens}
        assert "".join(quire.ask(reply=ids, **options)) == expected_reply(reference, ids, **options), (ids, options)


def normalizers(*steps):
    return {"normalizer": step("Sequence", normalizers=steps)}


def splitters(*steps):
    return {"pre_tokenizer": step("Sequence", pretokenizers=steps)}


def decoders(*steps):
    return {"decoder": step("Sequence", decoders=steps)}


def flagged_tokens(**flags):
    return {"added_tokens": [added(content, **flags) for content in ["Hello", "the", "th", "<a>", "<a><b>", "▁b", "é"]]}


REGEXES = [r"\s+", r"\w", r"a*", r"\b", r"^.|.$", r"\d{,2}", r"\p{N}{1,3}+", r"e{2}?s", r"(?i)s+|k", r"(?<=a)\S\h?"]
REGEXES += [r" ?[^(\s|[.,!?…。])]+", r"[^\S\r\n]+", r"\P{L}\p{^N}", r"\x41|\u4E2D|\x{1F600}|\v", r"\A.|.\z|\W\D"]
FLAGS = [
    dict(zip(["lstrip", "rstrip", "single_word", "normalized"], bits, strict=True))
    for bits in itertools.product([False, True], repeat=4)
]

# Each replaces sections of the Mistral tokenizer, whose merges run across spaces and so show every cut.
VARIATIONS = [
    *[normalizers(step(kind)) for kind in ["NFC", "NFD", "NFKC", "NFKD", "Lowercase"]],
    *[normalizers(step("Strip", strip_left=left, strip_right=not left)) for left in [False, True]],
    *[normalizers(step("Replace", pattern={"Regex": regex}, content="e")) for regex in [" {2,}", r"\s", r"\d+"]],
    normalizers(replace(" ", ""), step("NFKC"), step("Lowercase")),
    *[splitters(split(r"\s|e", behavior, invert)) for behavior in BEHAVIORS for invert in [False, True]],
    *[splitters(split(r"e*", behavior, invert)) for behavior in BEHAVIORS for invert in [False, True]],
    *[splitters(split(regex, "Removed")) for regex in REGEXES],
    *[
        splitters(step("Split", pattern={"String": text}, behavior="Isolated", invert=False))
        for text in [".", "he", ""]
    ],
    *[splitters(step("Punctuation", behavior=behavior)) for behavior in BEHAVIORS],
    *[splitters(step("Digits", individual_digits=each), metaspace("first", True)) for each in [False, True]],
    *[splitters(step(kind), metaspace("always", False)) for kind in ["Whitespace", "WhitespaceSplit"]],
    splitters(byte_level(use_regex=True, add_prefix_space=True), split("[a-e]")),
    *[
        splitters(marker) | decoders(marker)
        for marker in [
            *(metaspace(scheme, splits) for scheme in ["first", "always", "never"] for splits in [False, True]),
            step("Metaspace", replacement="▁", add_prefix_space=True),
        ]
    ],
    {"decoder": None},
    decoders(),
    decoders(step("Strip", content="▁", start=2, stop=0), step("ByteFallback")),
    decoders(replace("▁", " "), step("Fuse"), step("Strip", content=" ", start=3, stop=0)),
    {"post_processor": template("bos", "A", "eos", "eos", bos=0, eos=1)},
    {"post_processor": step("BertProcessing", cls=["<s>", 0], sep=["</s>", 1])},
    {
        "post_processor": step(
            "RobertaProcessing", cls=["<s>", 0], sep=["</s>", 1], trim_offsets=True, add_prefix_space=True
        )
    },
    *[flagged_tokens(**flags) | normalizers(step("Lowercase")) for flags in FLAGS],
    flagged_tokens(normalized=True) | normalizers(*MARK) | splitters(),
    {"added_tokens": [added("<a>", rstrip=True), added("\n"), added("<a>", rstrip=True, special=True)]},
]


@pytest.mark.parametrize("sections", VARIATIONS)
def test_each_component_works_alike(quire, sections):
    file = trained("mistral") | sections
    reference = quire.load(file)
    assert_encodes_alike(quire, reference, [MULTILINGUAL, *random_texts(file, 150)])


@pytest.mark.parametrize("unk_token", [None, "<unk>"])
@pytest.mark.parametrize("fuse_unk", [False, True])
@pytest.mark.parametrize("byte_fallback", [False, True])
def test_unknown_characters_encode_alike(quire, unk_token, fuse_unk, byte_fallback):
    file = trained("llama2")
    vocab = {"lost" if token == "<0x80>" else token: id for token, id in file["model"]["vocab"].items()}
    model = {"vocab": vocab, "unk_token": unk_token, "fuse_unk": fuse_unk, "byte_fallback": byte_fallback}
    reference = quire.load(file | {"model": file["model"] | model})
    assert_encodes_alike(quire, reference, [MULTILINGUAL, *random_texts(file, 150)])


@pytest.mark.parametrize("seed", range(5))
def test_merges_in_any_order_and_repeated_apply_alike(quire, seed):
    rng = random.Random(seed)
    words = ["".join(letters) for size in range(1, 6) for letters in itertools.product("abc", repeat=size)]
    merges = [f"{word[:at]} {word[at:]}" for word in words for at in range(1, len(word))]
    model = step("BPE", vocab={word: id for id, word in enumerate(words)}, merges=rng.choices(merges, k=1500))
    reference = quire.load({"model": model})
    assert_encodes_alike(quire, reference, ["".join(rng.choices("aabc", k=size)) for size in range(200)])


def passed_through(quire, sections, text):
    """The text that reaches the model, here and in the reference, which is spared the slow work of encoding it."""
    vocab = {character: id for id, character in enumerate(pre_tokenizers.ByteLevel.alphabet())}
    steps = sections.get("pre_tokenizer", {}).get("pretokenizers", [])
    file = {"model": step("BPE", vocab=vocab, merges=[]), "decoder": byte_level()} | sections
    quire.load(file | splitters(*steps, byte_level()))
    reference = Tokenizer.from_str(json.dumps(file))
    if reference.normalizer:
        return quire.decode(quire.encode(text)), reference.normalizer.normalize_str(text)
    pieces = reference.pre_tokenizer.pre_tokenize_str(text)
    return quire.decode(quire.encode(text)), "".join(piece for piece, _ in pieces)


CLASSES = [rf"\p{{{name}}}" for name in ["L", "Lu", "Ll", "Lt", "Lm", "Lo", "M", "N", "P", "S"]]
CLASSES += [r"\p{Han}", r"[\p{L}\p{M}&&[^\p{Han}a-f]]"]
CLASSES += [r"\s", r"\w", r"[\w]", r"\d", r"[^\s\p{L}\p{N}]", r"[\S]", r"(?i:s|t|r|e|v|m|l|d)"]


@pytest.mark.parametrize(
    "sections",
    [
        *[splitters(split(f"{members}+", "Removed")) for members in CLASSES],
        splitters(step("Punctuation", behavior="Removed")),
        splitters(step("Digits", individual_digits=False), metaspace("always", False)),
        splitters(step("Whitespace"), metaspace("always", False)),
        normalizers(step("Lowercase")),
    ],
)
def test_every_character_is_classed_alike(quire, sections):
    assert_same(*passed_through(quire, sections, "".join(EVERY_CHARACTER)))


@pytest.mark.parametrize("form", ["NFC", "NFD", "NFKC", "NFKD"])
def test_every_character_is_normalized_alike(quire, form):
    # What Python takes for unassigned may be a mark to a newer library.
    marks = [c for c in EVERY_CHARACTER if unicodedata.category(c)[0] == "M" or "\u1100" <= c <= "\u11ff"]
    marks += [c for c in EVERY_CHARACTER if unicodedata.category(c) == "Cn" and c < "\U0001f000"]
    decomposed = [unicodedata.normalize("NFD", c) for c in EVERY_CHARACTER if unicodedata.decomposition(c)]
    text = "".join([*EVERY_CHARACTER, *decomposed, *(f"가{mark}\u0334" for mark in marks)])
    assert_same(*passed_through(quire, normalizers(step(form)), text))
