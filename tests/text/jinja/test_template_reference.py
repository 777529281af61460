"""Compares the template engine with the renderer of `transformers`, live."""

import json
import os
import re
import subprocess
from datetime import datetime, timedelta
from pathlib import Path

import pytest
from huggingface_hub import snapshot_download
from template_chats import PLANTED, USER, WEATHER, chats
from tokenizers import Tokenizer, models
from transformers import AutoTokenizer, PreTrainedTokenizerFast
from transformers.utils import chat_template_utils

from needs import missing

HERE = Path(__file__).parent
BUILD = Path(os.environ.get("QUIRE_BUILD_DIR") or HERE.parents[2] / "build" / "release")
SAMPLES = os.environ.get("QUIRE_SAMPLES")
NAMED_TOKENS = {"bos_token": "<|bos|>", "eos_token": "<|eos|>"}

# The driver's fixed clock, in a zone whose date differs from UTC's.
ZONE = "WEST8"
LOCAL_TIME = datetime(2025, 3, 4, 5, 6, 7, 89) - timedelta(hours=8)

SNIPPET_CHAT = {
    "messages": [{"role": "user", "content": None, "reasoning": "Hm", "name": "Al"}],
    "tools": None,
    "add_generation_prompt": True,
    "variables": {
        "word": "héllo😀 d",
        "spaced": "\u3000\x1c a  b\u00a0c\t\x85\n",
        "numbers": [3, 1, 2],
        "big": [2**64 - 1, -(2**63)],
        "data": {"z": 1, "a": [True, None, 0.5], "M": {"é": "\n"}},
        "wide": {f"k{index}": index for index in range(40)},
        "schema": {"items": 1, "pop": 2},
        "people": [
            {"name": "Cy", "age": 9},
            {"name": "Bo", "age": 7, "pet": {"name": "Rex"}},
            {"name": "al", "age": 9},
        ],
    },
}


class FixedDatetime:
    @staticmethod
    def now():
        return LOCAL_TIME


@pytest.fixture(autouse=True)
def fixed_time(monkeypatch):
    monkeypatch.setattr(chat_template_utils, "datetime", FixedDatetime)


@pytest.fixture(scope="module")
def render():
    """Gives what the engine answers to a job; render_template.cpp describes both."""
    program = BUILD / "tests" / "text" / "jinja" / "render_template"
    environment = {**os.environ, "TZ": ZONE}
    with subprocess.Popen([program], stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment) as process:

        def ask(**job):
            process.stdin.write(json.dumps({"named_tokens": NAMED_TOKENS, **job}).encode() + b"\n")
            process.stdin.flush()
            return json.loads(process.stdout.readline())

        yield ask
    assert process.returncode == 0


def tiny_tokenizer(source=None):
    return PreTrainedTokenizerFast(tokenizer_object=Tokenizer(models.BPE()), chat_template=source, **NAMED_TOKENS)


def reference(tokenizer, chat):
    """The text that `transformers` renders, or None if it fails."""
    try:
        # A batch of one, since an empty conversation is refused on its own.
        return tokenizer.apply_chat_template(
            [chat["messages"]],
            tools=chat["tools"],
            add_generation_prompt=chat["add_generation_prompt"],
            tokenize=False,
            **chat["variables"],
        )[0]
    except Exception:
        return None


def assert_origins(answer):
    text = answer["text"].encode()

    def overlap(match):
        return sum(max(0, min(end, match.end()) - max(begin, match.start())) for begin, end in answer["from_request"])

    for match in re.finditer(re.escape(PLANTED.encode()), text):
        assert overlap(match) == len(PLANTED), f"request text at byte {match.start()} passes for the template's"
    for match in re.finditer(rb"<\|(?!planted)\w+\|>", text):
        assert overlap(match) == 0, f"the template's {match[0]} passes for request text"


def assert_same_on_all_chats(render, tokenizer, **template):
    rendered = 0
    for chat in chats():
        answer = render(**template, **chat)
        assert answer.get("text") == reference(tokenizer, chat), (chat, answer.get("error"))
        if "text" in answer:
            assert_origins(answer)
            rendered += 1
    assert rendered >= 50, "too few chats render for the comparison to mean much"


def sample_templates():
    own = sorted((HERE.parents[1] / "fixtures/templates").glob("*.jinja"))
    published = sorted(Path(SAMPLES).glob("*templates/*.jinja")) if SAMPLES else []
    # transformers refuses a template that changes a list, and Quire does not.
    return [pytest.param(path, id=path.stem) for path in own + published if b".append(" not in path.read_bytes()]


@pytest.mark.parametrize("path", sample_templates())
def test_sample_template_renders_as_in_transformers(render, path):
    source = path.read_text(encoding="utf-8")
    assert_same_on_all_chats(render, tiny_tokenizer(source), source=source)


def test_real_model_folder_renders_as_in_transformers(render):
    try:
        folder = snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*token*", "config.json"])
    except OSError as error:
        missing(f"SmolLM2 is neither cached nor downloadable: {error}")
    assert_same_on_all_chats(render, AutoTokenizer.from_pretrained(folder), folder=folder)


def snippets():
    lines = (HERE / "template_snippets.txt").read_text(encoding="utf-8").split("\n")
    return [pytest.param(line, id=f"line{at}") for at, line in enumerate(lines, 1) if line and line[0] != "#"]


@pytest.mark.parametrize("line", snippets())
def test_snippet_renders_as_in_transformers(render, line):
    source = line.removeprefix("! ").replace("⏎", "\n").replace("⇥", "\t")
    expected = reference(tiny_tokenizer(source), SNIPPET_CHAT)
    assert (expected is None) == line.startswith("! ")
    answer = render(source=source, **SNIPPET_CHAT)
    assert answer.get("text") == expected, answer.get("error")


NAMED = [{"name": "default", "template": "config"}, {"name": "tool_use", "template": "config tools"}]
TEMPLATE_FILES = {
    "chat_template.jinja": "file {{ bos_token }}\r\n\r\n",
    "additional_chat_templates/default.jinja": "additional",
    "additional_chat_templates/tool_use.jinja": "additional tools",
    "chat_template.json": '{"chat_template": "legacy"}',
}


@pytest.mark.parametrize("in_config", ["config {{ eos_token }}", NAMED], ids=["string", "named"])
@pytest.mark.parametrize("present", range(2 ** len(TEMPLATE_FILES)))
def test_template_is_picked_as_in_transformers(render, tmp_path, present, in_config):
    tiny_tokenizer().save_pretrained(tmp_path)
    config = tmp_path / "tokenizer_config.json"
    config.write_text(json.dumps({**json.loads(config.read_text()), "chat_template": in_config}))
    for bit, (name, content) in enumerate(TEMPLATE_FILES.items()):
        if present >> bit & 1:
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(content)
    tokenizer = PreTrainedTokenizerFast.from_pretrained(tmp_path)
    for tools in (None, [], [WEATHER]):
        chat = {"messages": [USER], "tools": tools, "variables": {}, "add_generation_prompt": True}
        assert render(folder=str(tmp_path), **chat).get("text") == reference(tokenizer, chat)
