"""What is particular to OpenAI's Responses."""

import itertools
import uuid

import pydantic
import pytest
from openai.types.responses import ResponseStreamEvent

from dialects import RESPONSES, events_of, read_event, tool
from harness import CHAT, COMPLETIONS, ENDLESS, HELLO, Server, encode_request, error_of, wait_for
from scripted import hermes_call, think

EVENT = pydantic.TypeAdapter(ResponseStreamEvent)
TOOLS = [
    {"type": "function"} | tool("open"),
    {"type": "web_search"},
    {
        "type": "namespace",
        "name": "door",
        "description": "",
        "tools": [{"type": "function"} | tool(name) for name in ("open", "knock")],
    },
    {"type": "custom", "name": "patch", "format": {"type": "grammar", "syntax": "regex", "definition": "[+-].*"}},
]


def stream(server, **body):
    events = events_of(server.http.post(RESPONSES, json={"input": "Go", "stream": True} | body))
    for event in events:
        EVENT.validate_python(event)
    return events


def test_a_stream_has_its_events_in_order(scripted):
    scripted.say(think("Hm") + "So\n" + hermes_call("open", {}))
    kinds = (event["type"].removeprefix("response.") for event in stream(scripted, tools=TOOLS))
    opening, closing = ("output_item.added", "content_part.added"), ("content_part.done", "output_item.done")
    assert [kind for kind, _ in itertools.groupby(kinds)] == [
        *("created", "in_progress"),
        *(*opening, "reasoning_text.delta", "reasoning_text.done", *closing),
        *(*opening, "output_text.delta", "output_text.done", *closing),
        *("output_item.added", "function_call_arguments.delta", "function_call_arguments.done", "output_item.done"),
        "completed",
    ]


@pytest.mark.parametrize("streamed", [False, True])
def test_namespaces_and_custom_tools_are_called_and_replayed(scripted, streamed):
    calls = [("open", {}), ("door__open", {}), ("knock", {}), ("patch", {"input": '+ "a"\n'})]
    scripted.script({'follows this grammar:\\n[+-].*"': "\n".join(hermes_call(*call) for call in calls)})
    body = {"tools": TOOLS, "cache_salt": uuid.uuid4().hex, "seed": 1}
    first = stream(scripted, **body)[-1]["response"] if streamed else scripted.post(RESPONSES, input="Go", **body)
    assert [(item["type"], item.get("namespace"), item["name"], item.get("input")) for item in first["output"]] == [
        ("function_call", None, "open", None),
        ("function_call", "door", "open", None),
        ("function_call", "door", "knock", None),
        ("custom_tool_call", None, "patch", '+ "a"\n'),
    ]
    assert first["tools"] == [TOOLS[0] | {"strict": True}, *TOOLS[1:]]

    scripted.script({})
    results = [
        {"type": item["type"] + "_output", "call_id": item["call_id"], "output": "ok"} for item in first["output"]
    ]
    body |= {
        "input": [{"role": "user", "content": "Go"}, *first["output"], *results],
        "max_output_tokens": 8,
        "top_logprobs": 2,
    }
    warm, cold = scripted.post(RESPONSES, **body), scripted.post(RESPONSES, **body | {"cache_salt": uuid.uuid4().hex})
    assert warm["usage"]["input_tokens_details"]["cached_tokens"] == first["usage"]["total_tokens"] - 1
    assert warm["output"][0]["content"] == cold["output"][0]["content"]


def test_a_function_in_a_namespace_can_be_forced(tiny):
    tools = [
        {
            "type": "namespace",
            "name": "door",
            "description": "",
            "tools": [{"type": "function"} | tool("knock", strict=True)],
        }
    ]
    (call,) = tiny.post(RESPONSES, input="Go", tools=tools, tool_choice={"type": "function", "name": "knock"})["output"]
    assert (call["namespace"], call["name"], call["arguments"]) == ("door", "knock", "{}")


def test_a_cut_call_is_incomplete(scripted):
    scripted.say(hermes_call("open", {"path": "x" * 400}))
    last = stream(scripted, tools=[TOOLS[0] | {"strict": False}], max_output_tokens=300)[-1]
    assert (last["type"], last["response"]["incomplete_details"]) == (
        "response.incomplete",
        {"reason": "max_output_tokens"},
    )
    assert [item["status"] for item in last["response"]["output"]] == ["incomplete"]


def test_logprobs_are_those_of_a_chat(tiny):
    settings = {"seed": 1, "ignore_eos": True, "top_logprobs": 2, "logit_bias": dict.fromkeys(range(40, 80), 30)}
    chat = tiny.post(CHAT, messages=HELLO, logprobs=True, max_tokens=8, **settings)["choices"][0]["logprobs"]["content"]
    events = stream(tiny, input=HELLO, max_output_tokens=8, **settings)
    assert events[-1]["response"]["output"][0]["content"][0]["logprobs"] == chat
    assert [entry for event in events if event["type"].endswith(".delta") for entry in event["logprobs"]] == chat


def test_input_tokens_are_counted(scripted):
    body = {"model": "any", "instructions": "Be brief.", "input": "Go", "tools": TOOLS}
    count = scripted.openai.responses.input_tokens.count(**body).input_tokens
    assert count == scripted.openai.responses.create(max_output_tokens=1, **body).usage.input_tokens


@pytest.mark.parametrize(
    ("body", "field"),
    [
        ({"input": None}, "input"),
        ({"input": []}, "input"),
        ({"input": "\x01" * 3000}, "input"),
        ({"input": [{"type": "item_reference", "id": "msg_1"}]}, "input[0].id"),
        ({"input": [{"type": "computer_call"}]}, "input[0].type"),
        ({"input": [{"type": "function_call", "name": "f", "arguments": "{}"}]}, "input[0].call_id"),
        ({"input": [{"role": "user", "content": [{"type": "input_file"}]}]}, "input[0].content[0].type"),
        ({"previous_response_id": "resp_1"}, "previous_response_id"),
        ({"conversation": "conv_1"}, "conversation"),
        ({"background": True}, "background"),
        ({"truncation": "middle"}, "truncation"),
        ({"max_output_tokens": 0}, "max_output_tokens"),
        ({"tools": [{"type": "function"}]}, "tools[0].name"),
        ({"tools": TOOLS, "tool_choice": {"type": "web_search"}}, "tool_choice.type"),
        ({"tools": [{"type": "web_search"}], "tool_choice": "required"}, "tool_choice"),
        ({"text": {"format": {"type": "json_schema"}}}, "text.format.schema"),
        ({"reasoning": {"effort": "utmost"}}, "reasoning.effort"),
    ],
)
def test_a_bad_field_is_named(tiny, body, field):
    assert error_of(tiny.http.post(RESPONSES, json={"input": "Go", "stream": True} | body), 400)["param"] == field


def test_a_waiting_stream_gets_real_events_and_then_the_reason_for_its_end(roomy):
    with Server(roomy, "--max-num-seqs", "1", "--heartbeat", "0.02") as server:
        busy = server.connect().send(encode_request(COMPLETIONS, ENDLESS))
        wait_for(lambda: server.stats()["running"] == 1)
        waiting = server.connect().send(encode_request(RESPONSES, {"input": "Go", "stream": True}))
        assert waiting.read_head()[0] == 200
        first = [waiting.read_chunk() for _ in range(3)]
    with busy, waiting:
        blocks = b"".join([*first, *iter(waiting.read_chunk, b"")]).decode().split("\n\n")[:-1]
    events = [EVENT.validate_python(read_event(block)) for block in blocks]
    assert [event.type for event in events[:4]] == ["response.created"] + ["response.in_progress"] * 3
    assert [event.type for event in events[-2:]] == ["error", "response.failed"]
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert "shutting down" in events[-1].response.error.message
