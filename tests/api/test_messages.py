"""What is particular to Anthropic's Messages."""

import uuid

import anthropic
import pytest

from dialects import MESSAGES, Messages, anthropic_client, events_of, read_event, tool
from harness import COMPLETIONS, ENDLESS, HELLO, MODELS, Server, encode_request, wait_for
from scripted import hermes_call, think

COUNT = MESSAGES + "/count_tokens"
TOOLS = [{"name": "read", "input_schema": {"type": "object"}}]


def text(words):
    return {"type": "text", "text": words}


def error_of(response, status, kind):
    assert response.status_code == status, response.text
    body = anthropic.types.ErrorResponse.model_validate(response.json())
    assert (body.error.type, body.request_id) == (kind, response.headers["request-id"])
    return body.error.message


def test_a_stream_has_its_events_in_order(scripted):
    scripted.say(think("Hm") + "So\n" + hermes_call("read", {}))
    events = events_of(
        scripted.http.post(MESSAGES, json={"messages": HELLO, "tools": TOOLS, "max_tokens": 200, "stream": True})
    )
    kinds = [event.get("content_block", event.get("delta", {})).get("type", event["type"]) for event in events]
    assert [kind for kind, before in zip(kinds, [None, *kinds], strict=False) if kind != before] == [
        "message_start",
        *("thinking", "thinking_delta", "signature_delta", "content_block_stop"),
        *("text", "text_delta", "content_block_stop"),
        *("tool_use", "input_json_delta", "content_block_stop"),
        *("message_delta", "message_stop"),
    ]
    assert [event["index"] for event in events if event["type"] == "content_block_stop"] == [0, 1, 2]
    assert events[0]["message"]["content"] == []
    assert events[-2]["delta"] == {"stop_reason": "tool_use", "stop_sequence": None}


def test_usage_on_a_warm_request_sums_to_the_count(scripted):
    scripted.script({})
    prompt = {"system": "Be brief.", "messages": HELLO, "tools": TOOLS}
    with anthropic_client(scripted) as client:
        count = client.messages.count_tokens(model="any", **prompt).input_tokens
    body = prompt | {"max_tokens": 4, "seed": 1, "cache_salt": uuid.uuid4().hex}
    cold, warm = scripted.post(MESSAGES, **body), scripted.post(MESSAGES, **body)
    start, *_, delta, _ = events_of(scripted.http.post(MESSAGES, json=body | {"stream": True}))
    usages = [cold["usage"], warm["usage"], start["message"]["usage"], delta["usage"]]
    parts = [(u["input_tokens"], u["cache_read_input_tokens"], u["cache_creation_input_tokens"]) for u in usages]
    assert parts == [(count, 0, 0)] + [(1, count - 1, 0)] * 3
    assert warm["content"] == cold["content"]


def test_the_billing_header_is_dropped(scripted):
    scripted.script({})
    header = "x-anthropic-billing-header: cc_version=2.1; cch={};"
    systems = ["Be brief.", [text(header.format(1)), text("Be brief.")], header.format(2) + "\nBe brief."]
    salt = uuid.uuid4().hex
    cold, *warm = (Messages(scripted, system=one, cache_salt=salt).user("Go").reply(max_tokens=8) for one in systems)
    assert [(reply, reply.cached) for reply in warm] == [(cold, cold.prompt - 1)] * 2


@pytest.mark.parametrize("content", ["It is", [text("It is")]])
def test_a_final_assistant_message_is_continued(scripted, content):
    scripted.script({"assistant\nIt is": " late.", "<|im_end|>": "A new turn."})
    reply = scripted.post(MESSAGES, messages=[*HELLO, {"role": "assistant", "content": content}], max_tokens=20)
    assert reply["content"] == [text(" late.")]


def test_a_stop_sequence_is_named(scripted):
    scripted.say("One. Two! Three")
    reply = scripted.post(MESSAGES, messages=HELLO, max_tokens=20, stop_sequences=["?", "!"])
    assert (reply["content"], reply["stop_reason"], reply["stop_sequence"]) == (
        [text("One. Two")],
        "stop_sequence",
        "!",
    )


def test_no_tokens_only_fill_the_cache(tiny):
    body = {"messages": HELLO, "seed": 1, "cache_salt": uuid.uuid4().hex}
    assert tiny.post(MESSAGES, max_tokens=0, **body)["usage"]["output_tokens"] == 0
    warm = tiny.post(MESSAGES, max_tokens=4, **body)
    assert warm["usage"]["input_tokens"] <= 2
    assert warm["content"] == tiny.post(MESSAGES, max_tokens=4, **body | {"cache_salt": "other"})["content"]


def test_results_documents_and_text_keep_their_order(scripted):
    scripted.script({"tool\nError: gone<|im_end|>\n<|im_start|>user\nNotes\nA page.\nWell?": "Right."})
    page = {
        "type": "document",
        "title": "Notes",
        "source": {"type": "text", "media_type": "text/plain", "data": "A page."},
    }
    chat = Messages(scripted, tools=[tool("read")]).user("Go")
    call = {"type": "tool_use", "id": "toolu_1", "name": "read", "input": {}}
    chat.history.append({"role": "assistant", "content": [{"type": "redacted_thinking", "data": "x"}, call]})
    result = {"type": "tool_result", "tool_use_id": "toolu_1", "content": [text("gone")], "is_error": True}
    assert chat.user([result, page, text("Well?")]).reply(max_tokens=20).text == "Right."


@pytest.mark.parametrize("stream", [False, True])
def test_a_prompt_past_the_limit_has_anthropics_words(tiny, stream):
    messages = [{"role": "user", "content": "\x01" * 3000}]
    count = tiny.post(COUNT, messages=messages)["input_tokens"]
    response = tiny.http.post(MESSAGES, json={"messages": messages, "max_tokens": 1, "stream": stream})
    assert error_of(response, 400, "invalid_request_error") == f"prompt is too long: {count} tokens > 2048 maximum"


@pytest.mark.parametrize(
    ("body", "field"),
    [
        ({"max_tokens": None}, "max_tokens"),
        ({"messages": []}, "messages"),
        ({"messages": [{"role": "tool", "content": "x"}]}, "messages[0].role"),
        ({"messages": [{"role": "user", "content": [{"type": "tool_use"}]}]}, "messages[0].content[0].type"),
        ({"messages": [{"role": "user", "content": [{"type": "tool_result"}]}]}, "messages[0].content[0].tool_use_id"),
        ({"messages": [{"role": "user", "content": [Messages.image("AAAA")]}]}, "messages[0].content[0].source"),
        ({"system": [{"type": "image"}]}, "system[0].type"),
        ({"tools": [{"name": "f"}]}, "tools[0].input_schema"),
        ({"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, "tools[0].type"),
        ({"tool_choice": "auto"}, "tool_choice"),
        ({"thinking": {"type": "deep"}}, "thinking.type"),
        ({"output_config": {"effort": "utmost"}}, "output_config.effort"),
        ({"mcp_servers": [{}]}, "mcp_servers"),
        ({"n": 2}, "n"),
        ({"temperature": -1}, "temperature"),
    ],
)
def test_a_bad_field_is_named(tiny, body, field):
    response = tiny.http.post(MESSAGES, json={"messages": HELLO, "max_tokens": 1, "stream": True} | body)
    assert f"'{field}'" in error_of(response, 400, "invalid_request_error")


def test_keys_routes_and_models_answer_in_anthropics_shape():
    with Server(MODELS / "llama", "--api-key", "secret", "--served-model-name", "tiny") as server:
        error_of(server.http.post(MESSAGES, json={}), 401, "authentication_error")
        headers = {"x-api-key": "secret", "anthropic-version": "2023-06-01"}
        error_of(server.http.post("/v1/v1/messages", headers=headers), 404, "not_found_error")
        error_of(server.http.post(MESSAGES, headers=headers, content="{"), 400, "invalid_request_error")
        with anthropic_client(server, "secret") as client:
            assert client.beta.messages.create(model="any", messages=HELLO, max_tokens=1).model == "tiny"
            assert [(model.id, model.max_input_tokens) for model in client.models.list()] == [("tiny", 2048)]


def test_a_waiting_stream_gets_pings_and_then_the_reason_for_its_end(roomy):
    with Server(roomy, "--max-num-seqs", "1", "--heartbeat", "0.02") as server:
        busy = server.connect().send(encode_request(COMPLETIONS, ENDLESS))
        wait_for(lambda: server.stats()["running"] == 1)
        waiting = server.connect().send(encode_request(MESSAGES, {"messages": HELLO, "max_tokens": 9, "stream": True}))
        assert waiting.read_head()[0] == 200
        first = [waiting.read_chunk() for _ in range(2)]
    with busy, waiting:
        blocks = b"".join([*first, *iter(waiting.read_chunk, b"")]).decode().split("\n\n")[:-1]
    events = [read_event(block) for block in blocks]
    assert [event["type"] for event in events[:3]] == ["message_start", "ping", "ping"]
    assert events[-1]["error"]["type"] == "overloaded_error"
