"""The official SDKs complete a tool loop on a real model, whose template has no place for tools."""

import pytest

from dialects import DIALECTS, Chat, tool
from harness import Server, pull

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = {"name": "get_weather", "description": "Get the current weather in a city.", "parameters": CITY}


@pytest.fixture(scope="module")
def server():
    model = pull("HuggingFaceTB/SmolLM2-360M-Instruct")
    with Server(model, "--threads", "2", "--quantize", "q8_0", strict=True) as server:
        yield server


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_tool_loop(server, dialect, stream):
    chat = dialect(server, stream, [WEATHER], temperature=0).user("What is the weather in Paris?")
    first = chat.reply("required" if stream else None, max_tokens=64)
    assert (first.finish, first.calls) == ("tool_calls", [("get_weather", {"city": "Paris"})])
    second = chat.results(first.ids, "It is 17 degrees and sunny.").reply(max_tokens=64)
    assert (second.finish, second.calls) == ("stop", [])
    assert "17" in second.text
    assert second.cached >= first.prompt + first.generated - 1


@pytest.mark.parametrize(
    ("question", "calls", "result"),
    [
        ("What is 123 plus 456?", [("add", {"a": 123, "b": 456})], "579"),
        ("What's the weather like in Tokyo today?", [("get_weather", {"city": "Tokyo"})], "23"),
        ("Who wrote Hamlet?", [], "Shakespeare"),
    ],
)
def test_the_model_calls_a_tool_only_when_one_suits(server, question, calls, result):
    add = tool("add", a={"type": "integer"}, b={"type": "integer"}) | {"description": "Add two numbers."}
    chat = Chat(server, tools=[WEATHER, add], temperature=0).user(question)
    reply = chat.reply(max_tokens=64)
    assert reply.calls == calls
    if calls:
        reply = chat.results(reply.ids, result).reply(max_tokens=64)
    assert result in reply.text
