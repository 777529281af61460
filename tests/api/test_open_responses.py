"""Replies and events of Responses, against Open Responses' schema.

They are validated by the models that `openresponses-types` generates from it; and by the published openapi.json too,
if QUIRE_OPEN_RESPONSES_SCHEMA names that file.
"""

import json
import os
from pathlib import Path

import jsonschema
import pytest
from openresponses_types import types

from dialects import RESPONSES, tool
from harness import ENDLESS, HELLO, MODELS, Server, error_of
from images import image, noise, png
from scripted import THINKING_TEMPLATE, ScriptedServer, hermes_call, think

PUBLISHED = os.environ.get("QUIRE_OPEN_RESPONSES_SCHEMA")
OPEN = {"type": "function", "name": "open"}
BARE_TOOL = OPEN | {"parameters": {"type": "object", "properties": {}}}
CALL = hermes_call("open", {})
SCHEMA_FORMAT = {"type": "json_schema", "name": "answer", "schema": {"type": "integer"}}

# What the model says, and the request. These are valid without the flag too.
COMMON_CASES = {
    "text": ("Yes", {}),
    "system and history": (
        "Yes",
        {"input": [{"role": "system", "content": "Be"}, *HELLO, {"role": "assistant", "content": "A"}, *HELLO]},
    ),
    "cut short": ("On and on and on", {"max_output_tokens": 3}),
    "logprobs": ("Yes", {"top_logprobs": 2}),
    "a bare tool": ("So\n" + CALL, {"tools": [BARE_TOOL]}),
    "a named tool": (CALL, {"tools": [{"type": "function"} | tool("open")], "tool_choice": OPEN}),
    "allowed tools": (CALL, {"tools": [BARE_TOOL], "tool_choice": {"type": "allowed_tools", "tools": [OPEN]}}),
    "any object": ("{}", {"text": {"format": {"type": "json_object"}, "verbosity": "low"}}),
    "settings": (
        "Yes",
        {
            "metadata": {"a": "b"},
            "safety_identifier": "c",
            "max_tool_calls": 2,
            "truncation": "auto",
            "reasoning": {"effort": "high"},
        },
    ),
}
DIFFERING_CASES = {
    "thoughts": (think("Hm") + "Yes", {"reasoning": {"effort": "minimal"}}),
    "a schema": ("12", {"text": {"format": SCHEMA_FORMAT}}),
}


def validate(name, value):
    getattr(types, name).model_validate_json(json.dumps(value), strict=True)
    if PUBLISHED:
        jsonschema.validate(value, json.loads(Path(PUBLISHED).read_text()) | {"$ref": f"#/components/schemas/{name}"})


def validate_events(text):
    """Gives their types."""
    events = [json.loads(line[6:]) for line in text.splitlines() if line.startswith("data: {")]
    for event in events:
        validate("".join(map(str.title, event["type"].replace("_", ".").split("."))) + "StreamingEvent", event)
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    return [event["type"] for event in events]


def check_case(server, reply, request):
    server.say(reply)
    body = {"model": "any", "input": "Go"} | request
    response = server.post(RESPONSES, **body)
    validate("ResponseResource", response)
    validate("ResponseResource", server.http.get(f"{RESPONSES}/{response['id']}").json())
    text = server.http.post(RESPONSES, json=body | {"stream": True}).text
    assert validate_events(text)[-1] == "response." + response["status"]
    return text


@pytest.fixture(scope="module")
def open_server(roomy):
    with ScriptedServer(roomy, "--chat-template", THINKING_TEMPLATE, "--open-responses") as server:
        yield server


@pytest.mark.parametrize("case", COMMON_CASES)
def test_replies_and_events_are_valid_by_default(scripted, case):
    check_case(scripted, *COMMON_CASES[case])


@pytest.mark.parametrize("case", COMMON_CASES | DIFFERING_CASES)
def test_with_the_flag_so_are_those_in_which_openai_differs(open_server, case):
    assert check_case(open_server, *(COMMON_CASES | DIFFERING_CASES)[case]).endswith("\n\ndata: [DONE]\n\n")


def test_a_reply_to_an_image_is_valid():
    part = {"type": "input_image", "image_url": image(png(noise(32, 32)))["image_url"]["url"]}
    with Server(MODELS / "qwen3_vl") as server:
        validate(
            "ResponseResource", server.post(RESPONSES, input=[{"role": "user", "content": [part]}], max_output_tokens=4)
        )


def test_a_stream_that_fails_is_valid(roomy):
    body = {"input": "Go", "stream": True, "ignore_eos": True, "max_output_tokens": ENDLESS["max_tokens"]}
    with Server(roomy) as server, server.http.stream("POST", RESPONSES, json=body) as response:
        server.process.terminate()
        assert validate_events(response.read().decode())[-2:] == ["error", "response.failed"]
        server.process.wait()


def test_compaction_keeps_the_users_messages_and_a_summary_of_the_rest(scripted):
    scripted.script({"Write only the summary.": "The door is red.", "so far:\n\nThe door is red.": "Red."})
    history = [*HELLO, {"role": "assistant", "content": "A long story. " * 50}]
    compacted = scripted.post(RESPONSES + "/compact", model="any", input=history)
    validate("CompactResource", compacted)
    assert [item["type"] for item in compacted["output"]] == ["message", "compaction"]
    after = scripted.post(RESPONSES, input=[*compacted["output"], {"role": "user", "content": "Which colour?"}])
    assert after["output"][0]["content"][0]["text"] == "Red."
    assert after["usage"]["input_tokens"] < compacted["usage"]["input_tokens"] / 4

    assert error_of(scripted.http.post(RESPONSES + "/compact", json={"input": history}), 400)["param"] == "model"
    foreign = {"type": "compaction", "encrypted_content": "gAAAAB"}
    assert (
        error_of(scripted.http.post(RESPONSES, json={"input": [foreign]}), 400)["param"] == "input[0].encrypted_content"
    )


def test_a_summary_of_format_1_is_still_read(scripted):
    scripted.script({"so far:\n\nKept.": "Yes."})
    item = {"type": "compaction", "encrypted_content": "quire-summary-1:S2VwdC4="}
    assert scripted.post(RESPONSES, input=[item])["output"][0]["content"][0]["text"] == "Yes."
