"""Tools that a vendor's models know by heart, custom tools, and tools that are strict by default."""

import json
import uuid

import pydantic
import pytest
from openai.types.responses import Response, ResponseStreamEvent

from dialects import RESPONSES, events_of
from harness import CHAT, HELLO, error_of
from scripted import hermes_call

EVENT = pydantic.TypeAdapter(ResponseStreamEvent)
PATCH = {"type": "update_file", "path": "a.py", "diff": "@@\n-a\n+b\n"}
RAN = [{"stdout": "a.py", "stderr": "", "outcome": {"type": "exit", "exit_code": 3}}]


@pytest.mark.parametrize(
    ("kind", "member", "arguments", "result", "told"),
    [
        ("apply_patch", "operation", PATCH, {"status": "failed", "output": "no file"}, "Error: no file"),
        ("shell", "action", {"commands": ["ls"]}, {"output": RAN}, "Exit code: 3\nstdout:\na.py"),
        ("local_shell", "action", {"type": "exec", "command": ["ls"], "env": {}}, {"output": "b.py"}, "b.py"),
    ],
)
def test_a_built_in_tool_of_responses_is_called_and_replayed(scripted, kind, member, arguments, result, told):
    scripted.script({"Go": hermes_call(kind, arguments), told: "Seen."})
    body = {"tools": [{"type": kind}], "cache_salt": uuid.uuid4().hex, "seed": 1}
    events = events_of(scripted.http.post(RESPONSES, json=body | {"input": "Go", "stream": True}))
    for event in events:
        EVENT.validate_python(event)
    first = events[-1]["response"]
    [call] = first["output"]
    assert (call["type"], call[member], call["status"]) == (f"{kind}_call", arguments, "completed")

    output = {"type": f"{kind}_call_output", "call_id": call["call_id"]} | result
    body |= {"previous_response_id": first["id"], "input": [output], "top_logprobs": 2}
    warm, cold = scripted.post(RESPONSES, **body), scripted.post(RESPONSES, **body | {"cache_salt": uuid.uuid4().hex})
    assert Response.model_validate(warm).output_text == "Seen."
    assert warm["usage"]["input_tokens_details"]["cached_tokens"] == first["usage"]["total_tokens"] - 1
    assert warm["output"][0]["content"] == cold["output"][0]["content"]


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ({"type": "bash_20250124", "name": "bash"}, {"command": "ls"}),
        ({"type": "text_editor_20250728", "name": "str_replace_based_edit_tool"}, {"command": "view", "path": "a"}),
        ({"type": "text_editor_20250124", "name": "str_replace_editor"}, {"command": "undo_edit", "path": "a"}),
    ],
)
def test_a_built_in_tool_of_messages_is_called(scripted, tool, arguments):
    scripted.script({'"command"': hermes_call(tool["name"], arguments)})
    reply = scripted.post("/v1/messages", messages=HELLO, tools=[tool], max_tokens=500)
    assert [(block["name"], block["input"]) for block in reply["content"]] == [(tool["name"], arguments)]
    assert reply["stop_reason"] == "tool_use"


@pytest.mark.parametrize("stream", [False, True])
def test_a_custom_tool_of_a_chat_takes_free_text(scripted, stream):
    grammar = {"type": "grammar", "grammar": {"syntax": "regex", "definition": "[+-].*"}}
    body = {
        "tools": [{"type": "custom", "custom": {"name": "patch", "format": grammar}}],
        "cache_salt": uuid.uuid4().hex,
    }
    scripted.script({"[+-].*": hermes_call("patch", {"input": '+ "a"\n'})})
    if stream:
        deltas = [chunk["choices"][0]["delta"] for chunk in scripted.stream(CHAT, messages=HELLO, **body)]
        [call] = [call for delta in deltas for call in delta.get("tool_calls", [])]
    else:
        [call] = scripted.post(CHAT, messages=HELLO, **body)["choices"][0]["message"]["tool_calls"]
    assert (call["type"], call["custom"]) == ("custom", {"name": "patch", "input": '+ "a"\n'})

    scripted.script({})
    before = scripted.post("/tokenize", messages=HELLO, tools=body["tools"])["count"]
    result = {"role": "tool", "tool_call_id": call["id"], "content": "ok"}
    body["messages"] = [*HELLO, {"role": "assistant", "tool_calls": [call]}, result]
    warm, cached = scripted.sample(CHAT, **body)
    assert cached > before + 30
    assert warm == scripted.sample(CHAT, **body | {"cache_salt": uuid.uuid4().hex})[0]
    named = {"type": "custom", "custom": {"name": "other"}}
    assert (
        error_of(scripted.http.post(CHAT, json=body | {"tool_choice": named}), 400)["param"]
        == "tool_choice.custom.name"
    )


def test_a_function_of_responses_follows_its_schema_unless_it_is_not_strict(scripted):
    def arguments(schema, **strictness):
        parameters = {
            "type": "object",
            "properties": {"door": schema},
            "required": ["door"],
            "additionalProperties": False,
        }
        tools = [{"type": "function", "name": "open", "parameters": parameters} | strictness]
        reply = scripted.post(RESPONSES, input="Go", tools=tools, seed=1, max_output_tokens=100)
        return json.loads(reply["output"][0]["arguments"])

    scripted.say(hermes_call("open", {"door": "green"}))
    assert arguments({"const": "red"}) == {"door": "red"}
    assert arguments({"const": "red"}, strict=False) == {"door": "green"}
    assert arguments({"$ref": "#/nowhere"}) == {"door": "green"}
