"""Requests that are small on the wire and large in memory stay within the budgets, and the memory comes back."""

import json
import random
import select
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from harness import (
    CHAT,
    COMPLETIONS,
    ENDLESS,
    HELLO,
    UNDER_ASAN,
    Server,
    encode_request,
    error_of,
    token_ids,
    wait_for,
)
from scripted import THINKING_TEMPLATE

MIB = 1 << 20
RESPONSES = "/v1/responses"

measures_memory = pytest.mark.skipif(UNDER_ASAN, reason="AddressSanitizer has an allocator of its own")


class Watched(Server):
    """Knows how far its memory has grown since it was warm."""

    def __init__(self, model, *flags):
        super().__init__(model, "--cache-memory", "8MiB", "--max-kv-size", 64, "--max-context", 131072, *flags)
        self.post(CHAT, messages=HELLO, max_tokens=1)
        self.warm = self.resident_bytes()

    def peak_growth(self):
        return self.peak_resident_bytes() - self.warm

    def wait_until_within(self, growth):
        wait_for(lambda: self.resident_bytes() - self.warm < growth)


def as_schema(schema):
    return {"type": "json_schema", "json_schema": {"name": "s", "schema": schema}}


def wide_schema(count, mark=""):
    return {"type": "object", "properties": {f"k{mark}{at}": {"type": "string"} for at in range(count)}}


def functions(count, properties, **more):
    return [{"name": f"f{at}", "parameters": wide_schema(properties), **more} for at in range(count)]


def as_tools(listed):
    return [{"type": "function", "function": function} for function in listed]


def long_stops(mark=0):
    return [f"{mark}-{at}-".ljust(1024, "s") for at in range(64)]


@measures_memory
def test_stop_strings_are_held_once_for_all_choices(roomy):
    with Watched(roomy) as server:
        reply = server.post(COMPLETIONS, prompt=["a"] * 8, n=128, stop=long_stops(), max_tokens=1)
        assert len(reply["choices"]) == 1024
        assert server.peak_growth() < 16 * MIB


@measures_memory
def test_open_requests_are_charged_for_their_tools(roomy):
    tools = as_tools(functions(100, 100))
    body = {"messages": HELLO, "tools": tools, "stream": True, "ignore_eos": True, "max_tokens": 100}
    flags = ["--max-buffered", "16MiB", "--max-num-seqs", 1, "--chat-template", THINKING_TEMPLATE]
    with Watched(roomy, *flags, "--max-context", 1_000_000) as server:
        with ExitStack() as stack:
            stack.enter_context(server.connect()).send(encode_request(COMPLETIONS, ENDLESS))
            request = encode_request(CHAT, body)
            statuses = [stack.enter_context(server.connect()).send(request).read_head()[0] for _ in range(60)]
            assert set(statuses) == {200, 429}
            assert 0 < server.metric("quire_buffered_bytes") <= 16 * MIB
            assert server.post("/tokenize", prompt="a")["count"] == 1
        assert server.peak_growth() < (16 + 8 + 40) * MIB
        wait_for(lambda: server.metric("quire_buffered_bytes") == 0)
        server.wait_until_within(16 * MIB)


@measures_memory
def test_a_schema_past_its_limit_is_refused_before_it_is_built(roomy):
    with Watched(roomy) as server:
        body = {"messages": HELLO, "response_format": as_schema(wide_schema(200_000))}
        assert "1 MiB" in error_of(server.http.post(CHAT, json=body), 400)["message"]
        assert server.peak_growth() < 100 * MIB
        server.wait_until_within(8 * MIB)


@pytest.mark.parametrize(
    "fields", [{"return_token_ids": True}, {"echo": True, "prompt": "\x01" * 1000}], ids=["token ids", "escapes"]
)
def test_the_limit_on_a_reply_counts_all_of_it(roomy, fields):
    with Server(roomy, "--max-reply-size", "256KiB") as server:
        body = {"prompt": token_ids(1500, 1), "n": 128, "max_tokens": 1} | fields
        assert "--max-reply-size" in error_of(server.http.post(COMPLETIONS, json=body), 400)["message"]
        assert sum(bool(chunk["choices"][0]["finish_reason"]) for chunk in server.stream(COMPLETIONS, **body)) == 128


@measures_memory
def test_a_whole_reply_is_charged_for_its_copy(roomy):
    body = {"prompt": "\x7f" * 40_000, "echo": True, "logprobs": 20, "max_tokens": 1}
    with Watched(roomy) as server, server.connect().send(encode_request(COMPLETIONS, body)) as connection:
        status, headers = connection.read_head()
        size = int(headers["content-length"])
        assert (status, size > 10 * MIB) == (200, True)
        assert server.peak_growth() < 2 * size + 16 * MIB
    with Watched(roomy, "--max-buffered", size * 3 // 2) as server, server.connect() as connection:
        assert connection.send(encode_request(COMPLETIONS, body)).read_head()[0] == 429


def test_a_heartbeat_does_not_repeat_the_request(roomy):
    tools = [{"type": "function", **function} for function in functions(20, 20)]
    body = {"input": "Hello", "instructions": "i" * 2000, "tools": tools, "stream": True}
    with Server(roomy, "--max-num-seqs", 1, "--heartbeat", 0.01) as server, server.connect() as running:
        running.send(encode_request(COMPLETIONS, ENDLESS))
        wait_for(lambda: server.stats()["running"] == 1)
        with server.connect().send(encode_request(RESPONSES, body)) as waiting:
            waiting.read_head()
            assert b"f19" in waiting.read_chunk()
            heartbeat = waiting.read_chunk()
    assert json.loads(heartbeat.split(b"data: ")[1])["type"] == "response.in_progress"
    assert len(heartbeat) < 1000


def nested(depth, leaf):
    return leaf if depth == 0 else [nested(depth - 1, leaf)]


def doubling_schema(dice):
    levels = dice.randint(10, 40)
    pair = [{"$ref": f"#/$defs/d{level + 1}"} for level in range(levels)]
    definitions = {
        f"d{level}": {dice.choice(["anyOf", "allOf", "prefixItems"]): [pair[level]] * 2} for level in range(levels)
    }
    return {"$defs": definitions | {f"d{levels}": wide_schema(3)}, "$ref": "#/$defs/d0"}


# Each takes dice, and gives fields that push towards one limit.
ON_ANY = [
    lambda dice: {"n": 128},
    lambda dice: {"stop": long_stops(dice.random())},
    lambda dice: {"stop_token_ids": [5] * 1024},
    lambda dice: {"logit_bias": {"0" * (at // 300) + str(at % 300): 1 for at in range(6000)}},
    lambda dice: {"repetition_penalty": 1.1, "return_token_ids": True},
    lambda dice: {"unknown": [[]] * 40_000},
    lambda dice: {"unknown": [nested(120, {})] * 500},
    lambda dice: {"stream": True},
    lambda dice: {"max_tokens": -1, "ignore_eos": True, "stream": True},
]
ON_COMPLETIONS = [
    lambda dice: {"prompt": ["a"] * 8, "n": 128},
    lambda dice: {"prompt": ["a"] * 1024, "n": 1},
    lambda dice: {"prompt": "\x7f" * 120_000},
    lambda dice: {"echo": True, "logprobs": 20},
]
ON_CHATS = [
    lambda dice: {"messages": [{"role": "assistant"}] * 6000 + HELLO},
    lambda dice: {"messages": [{"role": "user", "content": ["a"] * 30_000}]},
    lambda dice: {"tools": as_tools({"name": str(at)} for at in range(3000))},
    lambda dice: {"tools": as_tools(functions(40, 100, strict=True)), "tool_choice": "required"},
    lambda dice: {"chat_template_kwargs": {"unused": [{}] * 40_000}},
    lambda dice: {"logprobs": True, "top_logprobs": 20},
    lambda dice: {"response_format": as_schema(wide_schema(4000, dice.randrange(99)))},
    lambda dice: {"response_format": as_schema(doubling_schema(dice))},
    lambda dice: {
        "response_format": as_schema({"type": "string", "pattern": f"^[ab]*a[ab]{{{dice.randint(8, 30)}}}$"})
    },
    lambda dice: {"response_format": as_schema({"type": "array", "minItems": dice.randint(1, 10**6)})},
    lambda dice: {"response_format": as_schema({"type": "string", "maxLength": dice.randint(1, 10**6)})},
]


def greedy_request(dice):
    path = dice.choice([CHAT, CHAT, COMPLETIONS])
    body = {"max_tokens": 2} | ({"messages": HELLO} if path == CHAT else {"prompt": "Hello"})
    for push in dice.sample(ON_ANY, dice.randint(0, 3)) + dice.sample(ON_CHATS if path == CHAT else ON_COMPLETIONS, 2):
        body |= push(dice)
    return encode_request(path, body)


@measures_memory
@pytest.mark.parametrize("seed", [1, 2])
def test_any_mix_of_greedy_requests_stays_within_the_budgets(roomy, seed):
    """Clients stay for a moment and read nothing, so that what they were given piles up."""
    dice = random.Random(seed)
    requests = [greedy_request(dice) for _ in range(192)]
    assert max(map(len, requests)) < MIB
    with Watched(roomy, "--max-buffered", "64MiB", "--chat-template", THINKING_TEMPLATE) as server:

        def visit(request):
            with server.connect() as connection:
                connection.send(request)
                status = connection.read_head()[0] if select.select([connection.socket], [], [], 5)[0] else None
                select.select([], [], [], 1 if status == 200 else 0)
                return status

        with ThreadPoolExecutor(64) as clients:
            statuses = set(clients.map(visit, requests))
        assert {200, 429} <= statuses <= {200, 400, 429, None}
        server.wait_until_idle()
        print(f"peak {server.peak_growth() / MIB:.0f} MiB")
        assert server.peak_growth() < (64 + 8 + 100) * MIB
        wait_for(lambda: server.metric("quire_buffered_bytes") == 0)
        server.wait_until_within((8 + 24 + 16) * MIB)  # The pool and the kept grammars stay.
        print(f"afterwards {(server.resident_bytes() - server.warm) / MIB:.0f} MiB")
        server.post(CHAT, messages=HELLO, max_tokens=1)
