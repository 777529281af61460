"""What only chat completions have of tools, thinking and formats."""

import json

import pytest

from dialects import Chat, Reply, tool
from harness import CHAT, HELLO, Server
from scripted import ScriptedServer, hermes_call, think, xml_call

TOOLS = [{"type": "function", "function": tool(name, strict=True)} for name in ("up", "down", "left")]


def prompt_of(server, messages=HELLO, **body):
    return server.post("/detokenize", tokens=server.post("/tokenize", messages=messages, **body)["tokens"])["prompt"]


def test_a_call_is_named_once_and_its_arguments_stream(scripted):
    arguments = {"text": "word " * 60}
    scripted.say(hermes_call("note", arguments))
    tools = [{"type": "function", "function": tool("note", text={"type": "string"})}]
    choices = [chunk["choices"][0] for chunk in scripted.stream(CHAT, messages=HELLO, tools=tools)]
    first, *rest = (call for choice in choices for call in choice["delta"].get("tool_calls", []))
    assert first == {"index": 0, "id": first["id"], "type": "function", "function": {"name": "note", "arguments": ""}}
    assert len(rest) > 10
    assert {(call["index"], *call, *call["function"]) for call in rest} == {(0, "index", "function", "arguments")}
    assert json.loads("".join(call["function"]["arguments"] for call in rest)) == arguments
    assert [choice["finish_reason"] for choice in choices if choice["finish_reason"]] == ["tool_calls"]


def test_each_choice_has_its_own_calls_among_those_allowed(scripted):
    scripted.script({})
    allowed = {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": TOOLS[1:]}}
    options = {"tool_choice": allowed, "parallel_tool_calls": False, "enable_thinking": False, "temperature": 5}
    choices = scripted.post(CHAT, messages=HELLO, tools=TOOLS, n=16, seed=1, **options)["choices"]
    assert {choice["message"]["content"] for choice in choices} == {None}
    calls = [call for choice in choices for call in choice["message"]["tool_calls"]]
    assert {call["function"]["name"] for call in calls} == {"down", "left"}
    assert len({call["id"] for call in calls}) == 16


@pytest.mark.parametrize(
    ("body", "effort", "thinks"),
    [
        ({}, None, True),
        ({"enable_thinking": False}, None, False),
        ({"thinking": {"type": "disabled"}}, None, False),
        ({"reasoning_effort": "none"}, "low", False),
        ({"reasoning_effort": "minimal"}, "low", True),
        ({"reasoning_effort": "xhigh", "enable_thinking": False}, "high", False),
        ({"reasoning": {"effort": "medium"}}, "medium", True),
    ],
)
def test_thinking_settings_reach_the_template(scripted, body, effort, thinks):
    prompt = prompt_of(scripted, **body)
    assert f"Effort: {effort}" in prompt if effort else "Effort" not in prompt
    assert prompt.endswith("</think>\n\n") != thinks


@pytest.mark.parametrize(
    "budget",
    [
        {"thinking_token_budget": 4},
        {"thinking_budget_tokens": 4},
        {"thinking": {"type": "enabled", "budget_tokens": 4}},
        {"reasoning": {"max_tokens": 4}},
        {"chat_template_kwargs": {"thinking_budget": 4}},
    ],
)
def test_other_servers_spellings_of_the_budget(scripted, budget):
    scripted.say(think("1234567890") + "Done.")
    assert Chat(scripted).user("Go").reply(max_tokens=40, **budget).thoughts == "123"


def test_json_object_is_any_object(scripted):
    scripted.say('{"any": [1, null]} and more')
    reply = scripted.post(CHAT, messages=HELLO, response_format={"type": "json_object"}, max_tokens=60)
    assert json.loads(reply["choices"][0]["message"]["content"]) == {"any": [1, None]}


def test_a_schema_gives_the_same_bits_with_speculation(tiny):
    schema = {"type": "array", "items": {"const": "the same words again"}, "minItems": 8, "maxItems": 8}
    body = {"messages": HELLO, "response_format": {"type": "json_schema", "json_schema": {"schema": schema}}}
    before = tiny.stats()["accepted_tokens"]
    speculated, _ = tiny.sample(CHAT, max_tokens=600, **body)
    assert tiny.stats()["accepted_tokens"] > before
    assert json.loads(speculated[0]["message"]["content"]) == ["the same words again"] * 8
    with Server(tiny.process.args[2], "--speculate", "off") as plain:
        assert plain.sample(CHAT, max_tokens=600, **body)[0] == speculated


@pytest.mark.parametrize("content", ["It is ", [{"type": "text", "text": "It is "}]])
def test_a_final_message_is_continued(scripted, content):
    messages = [*HELLO, {"role": "assistant", "content": content}]
    assert prompt_of(scripted, messages, continue_final_message=True).endswith("assistant\nIt is ")
    scripted.say("late.")
    reply = scripted.post(CHAT, messages=messages, continue_final_message=True)
    assert reply["choices"][0]["message"]["content"] == "late."


def test_the_last_of_several_parts_is_continued(scripted):
    messages = [*HELLO, {"role": "assistant", "content": [{"type": "text", "text": text} for text in ("So.", "It is")]}]
    assert prompt_of(scripted, messages, continue_final_message=True).endswith("assistant\nSo.\nIt is")


def test_the_parser_can_be_named(roomy):
    with ScriptedServer(roomy, "--tool-call-parser", "qwen3_coder") as server:
        server.say(xml_call("count", {"to": 3}))
        reply = Chat(server, tools=[tool("count", to={"type": "integer"})]).user("Go").reply()
    assert reply == Reply("tool_calls", calls=[("count", {"to": 3})])
