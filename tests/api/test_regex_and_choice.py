"""vLLM's `structured_outputs`."""

import json
import re

import pytest

from harness import CHAT, COMPLETIONS, HELLO, error_of
from scripted import think


def replies(server, path, wanted, **options):
    prompt = {"messages": HELLO} if path == CHAT else {"prompt": "Hello"}
    choices = server.post(
        path, **prompt, structured_outputs=wanted, n=24, seed=1, temperature=50, max_tokens=300, **options
    )["choices"]
    assert {choice["finish_reason"] for choice in choices} == {"stop"}
    return [choice["message"]["content"] if path == CHAT else choice["text"] for choice in choices]


@pytest.mark.parametrize("path", [CHAT, COMPLETIONS])
@pytest.mark.parametrize("pattern", [r"\d{3}-\d{4}", r"yes|no", r"^[a-c]{2,5}@(é|漢)\.com\n$", r'"[^"\n]{4}" \\ \w'])
def test_a_reply_matches_its_regex_from_start_to_end(tiny, path, pattern):
    texts = replies(tiny, path, {"regex": pattern}, stop=["-", "e"])
    assert all(re.fullmatch(pattern, text) for text in texts)
    assert len(set(texts)) > 1


@pytest.mark.parametrize("path", [CHAT, COMPLETIONS])
def test_a_reply_is_one_of_its_choices(tiny, path):
    choices = ["a.b", "a.b (c)", "<|im_end|>", "ü*"]
    assert 1 < len(found := set(replies(tiny, path, {"choice": choices}))) <= len(choices)
    assert found <= set(choices)


@pytest.mark.parametrize("path", [CHAT, COMPLETIONS])
def test_json_takes_a_schema_or_its_text(tiny, path):
    schema = {"type": "array", "items": {"type": "boolean"}, "minItems": 2, "maxItems": 2}
    texts = replies(tiny, path, {"json": schema})
    assert all(list(map(type, json.loads(text))) == [bool, bool] for text in texts)
    assert replies(tiny, path, {"json": json.dumps(schema)}) == texts


def test_thoughts_stay_free_and_every_chat_dialect_takes_it(scripted):
    scripted.say(think("Not a digit") + "42")
    wanted = {"structured_outputs": {"regex": r"\d\d"}}
    message = scripted.post(CHAT, messages=HELLO, **wanted)["choices"][0]["message"]
    assert (message["reasoning_content"], message["content"]) == ("Not a digit", "42")
    scripted.say(think("Hm") + "many")
    assert scripted.post("/v1/messages", messages=HELLO, max_tokens=99, **wanted)["content"][1]["text"].isdigit()
    assert scripted.post("/v1/responses", input="Go", **wanted)["output"][1]["content"][0]["text"].isdigit()


@pytest.mark.parametrize(
    ("wanted", "field"),
    [
        ({"regex": "(a"}, ".regex"),
        ({"regex": "a)|(b"}, ".regex"),
        ({"regex": r"(a)\1"}, ".regex"),
        ({"regex": "(a|b)*a(a|b){40}"}, ".regex"),
        ({"regex": "a" * 70_000}, ".regex"),
        ({"choice": []}, ".choice"),
        ({"choice": ["a", 1]}, ".choice[1]"),
        ({"json": "{"}, ".json"),
        ({"grammar": "root ::= a"}, ".grammar"),
        ({"regex": "a", "choice": ["a"]}, ""),
        ({"regexp": "a"}, ""),
    ],
)
def test_what_cannot_be_enforced_is_refused(tiny, wanted, field):
    response = tiny.http.post(CHAT, json={"messages": HELLO, "structured_outputs": wanted})
    assert error_of(response, 400)["param"] == "structured_outputs" + field


def test_two_formats_are_refused(tiny):
    body = {"messages": HELLO, "structured_outputs": {"regex": "a"}, "response_format": {"type": "json_object"}}
    assert error_of(tiny.http.post(CHAT, json=body), 400)["param"] == "response_format"
