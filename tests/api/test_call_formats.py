"""Each template gets its model's thoughts, text and calls back, and its next turn comes from the cache."""

import os
import uuid
from pathlib import Path

import pytest

from call_formats import MODELS
from dialects import DIALECTS, Chat, Reply, tool
from harness import CHAT
from scripted import ScriptedServer, template_file

TOOLS = [
    tool("read", path={"type": "string"}),
    tool("write", at={"type": "array"}, force={"type": "boolean"}, text={"type": "string"}),
]
# Keys are in the order of the alphabet, since some templates sort them. The text is long enough to be streamed.
CALLS = [
    ("write", {"at": [1, -2.5, {"b": None}], "force": True, "text": ' "é", <b>{a:1}\n' * 10 + "."}),
    ("read", {"path": "007"}),
]
THOUGHTS, TEXT = "First this.\n\nThen that.", "On it."

OWN = [name for name in MODELS if (Path(__file__).parents[1] / f"fixtures/templates/{name}.jinja").exists()]
SAMPLES = os.environ.get("QUIRE_SAMPLES")
PUBLISHED = sorted(path.stem for path in Path(SAMPLES).glob("*templates/*.jinja")) if SAMPLES else []


def start(server, dialect, model):
    """A chat after the model's scripted calls, and their reply."""
    calls = CALLS if model.is_parallel else CALLS[:1]
    server.say((model.thoughts or "").format(THOUGHTS) + (model.text or "").format(TEXT) + model.calls(calls))
    thinking = {"enable_thinking": True} if model.thoughts else {}
    chat = dialect(server, True, TOOLS, cache_salt=uuid.uuid4().hex, **thinking).user("Go")
    first = chat.reply()
    assert first == Reply("tool_calls", TEXT if model.text else "", THOUGHTS if model.thoughts else "", calls)
    return chat.results(first.ids, *(f"result {index}" for index in range(len(calls)))), first


def check_hit(model, first, cached):
    if model.is_rewritten:
        assert cached > first.prompt // 2
    else:
        assert cached == first.prompt + first.generated - 1


@pytest.mark.parametrize("name", OWN + PUBLISHED)
def test_a_reply_comes_apart_and_its_next_turn_is_a_hit(roomy, name):
    model = MODELS.get(name) or pytest.skip(f"call_formats.py does not say how {name} replies")
    with ScriptedServer(roomy, "--chat-template", template_file(name)) as server:
        assert "'plain'" not in server.log()
        chat, first = start(server, Chat, model)

        server.script({})
        body = {
            key: value for key, value in chat.options(None, True, None, 8).items() if value is not None
        } | chat.extra
        warm, cached = server.sample(CHAT, **body)
        check_hit(model, first, cached)
        assert server.sample(CHAT, **body | {"cache_salt": uuid.uuid4().hex}) == (warm, 0)

        thoughts = model.thoughts if model.answer_thoughts is None else model.answer_thoughts
        server.say((thoughts or "").format("Good.") + model.answer.format("Done."))
        assert chat.reply() == Reply("stop", "Done.", "Good." if thoughts else "")


@pytest.mark.parametrize("name", OWN)
def test_each_dialect_has_each_shape_and_can_force_it(roomy, name):
    model = MODELS[name]
    colours = [[("paint", {"colour": colour, "wet": wet})] for colour in ("red", "green") for wet in (True, False)]
    paint = tool("paint", strict=True, colour={"enum": ["red", "green"]}, wet={"type": "boolean"})
    with ScriptedServer(roomy, "--chat-template", template_file(name)) as server:
        for dialect in DIALECTS:
            chat, first = start(server, dialect, model)
            server.script({})
            check_hit(model, first, chat.reply(max_tokens=2).cached)

            server.say((model.thoughts or "").format("Hm.") + model.calls([("paint", {"colour": "blue"})]))
            assert dialect(server, tools=[paint]).user("Go").reply("paint").calls in colours
