"""A value that is held to a schema is whole and valid, or the reply says that it is not."""

import json

import pytest

from dialects import DIALECTS, MESSAGES, Chat, Reply, tool
from harness import CHAT, HELLO, error_of
from scripted import hermes_call, think

PAIR = tool("", strict=True, name={"type": "string", "maxLength": 8}, ok={"type": "boolean"})["parameters"]
LIST_WITH_ONE = {"type": "array", "items": {"type": "integer"}, "contains": {"const": 1}}


def held_to(schema):
    return {"response_format": {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}}


def continuing(start):
    return {"messages": [*HELLO, {"role": "assistant", "content": start}], "continue_final_message": True}


def outcome(server, **body):
    (choice,) = server.post(CHAT, **({"messages": HELLO, "max_tokens": 400, "seed": 1} | body))["choices"]
    return choice["message"]["content"], choice["finish_reason"]


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("stream", [False, True])
def test_a_stop_string_does_not_cut_a_value(scripted, dialect, stream):
    value = json.dumps({"name": "END", "ok": True}, indent=2)
    scripted.say(value)
    assert dialect(scripted, stream).user("Go").reply(schema=PAIR, stop=["\n", "END"]) == Reply("stop", value)


def test_a_stop_string_does_not_cut_any_object_on_a_template_without_thoughts(tiny):
    body = {"response_format": {"type": "json_object"}, "max_tokens": 12}
    assert outcome(tiny, stop=["{", '"'], **body) == outcome(tiny, **body)


@pytest.mark.parametrize("start", ['{"name": "A', '{"name": "Al", "ok":', ' {\n   "name":', think("Hm.") + "{", ""])
def test_a_continued_value_goes_on(scripted, start):
    scripted.script({})
    text, finish = outcome(scripted, **continuing(start), **held_to(PAIR))
    assert finish == "stop"
    assert list(json.loads(start.removeprefix(think("Hm.")) + text)) == ["name", "ok"]


@pytest.mark.parametrize(("prose", "start"), [("Here it is:", ""), ("the JSON:\n```json\n", '{"name": "A')])
def test_the_value_starts_after_a_continued_messages_prose(scripted, prose, start):
    scripted.script({})
    text, finish = outcome(scripted, **continuing(prose + start), **held_to(PAIR))
    assert (list(json.loads(start + text)), finish) == (["name", "ok"], "stop")


def test_anthropics_prefill_is_the_start_of_the_value(scripted):
    scripted.say('l", "ok": true}')
    messages = [*HELLO, {"role": "assistant", "content": '{"name": "A'}]
    output = {"format": {"type": "json_schema", "schema": PAIR}}
    reply = scripted.post(MESSAGES, messages=messages, max_tokens=40, output_config=output)
    assert (reply["content"][0]["text"], reply["stop_reason"]) == ('l", "ok": true}', "end_turn")


def test_a_start_that_no_valid_value_has_is_refused(scripted):
    response = scripted.http.post(CHAT, json=continuing('{"name": 1') | held_to(PAIR) | {"max_tokens": 9})
    assert error_of(response, 400)["param"] == "messages"


def test_an_answer_that_breaks_a_keyword_which_no_mask_enforces_is_an_error(scripted):
    body = {"messages": HELLO, "max_tokens": 40} | held_to(LIST_WITH_ONE)
    scripted.say("[2, 1]")
    assert outcome(scripted, **body) == ("[2, 1]", "stop")
    scripted.say("[2, 3]")
    error = error_of(scripted.http.post(CHAT, json=body), 400)
    assert "'contains'" in error["message"]
    assert error["param"] == "response_format.json_schema.schema"
    streamed = scripted.http.post(CHAT, json=body | {"stream": True}).text
    assert "'contains'" in streamed
    assert '"finish_reason":"stop"' not in streamed.replace(" ", "")
    assert outcome(scripted, **body | {"max_tokens": 2})[1] == "length"
    scripted.say(" 3]")
    assert outcome(scripted, **body | continuing("[1,")) == (" 3]", "stop")


def test_only_a_call_that_was_to_be_held_to_its_schema_is_checked(scripted):
    tools = [tool("pick", items=LIST_WITH_ONE), tool("rest", strict=True)]
    scripted.say(hermes_call("pick", {"items": [2]}))
    assert Chat(scripted, tools=tools).user("Go").reply() == Reply("tool_calls", calls=[("pick", {"items": [2]})])
    body = Chat(scripted, tools=tools).user("Go").options("required", True, None, 200)
    error = error_of(scripted.http.post(CHAT, json=body), 400)
    assert "'contains'" in error["message"]
    assert error["param"] == "tools[0].function.parameters"
