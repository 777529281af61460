"""One chat in each of the three dialects, through the official SDKs with their strict validation on.

A chat keeps its history as a client would: by sending back the objects that the SDK gave it.
"""

import json
import uuid
from dataclasses import dataclass, field

import anthropic
from openai.lib.streaming.chat import ChatCompletionStreamState

from harness import CHAT, PATIENCE

MESSAGES = "/v1/messages"
RESPONSES = "/v1/responses"


def tool(name, /, strict=False, **properties):
    parameters = {"type": "object", "properties": properties, "required": list(properties)}
    if strict:
        parameters["additionalProperties"] = False
    described = {"name": name, "description": f"The {name} tool.", "parameters": parameters}
    return described | ({"strict": True} if strict else {})


def events_of(response):
    """The data of a stream of named events."""
    assert response.headers["content-type"].startswith("text/event-stream"), response.text
    return [read_event(block) for block in response.text.split("\n\n") if block]


def read_event(block):
    name, data = block.strip().split("\n")
    event = json.loads(data.removeprefix("data: "))
    assert name == f"event: {event['type']}"
    return event


def anthropic_client(server, key="none"):
    transport = anthropic.DefaultHttpxClient(timeout=PATIENCE, trust_env=False, verify=False)
    return anthropic.Anthropic(
        base_url=server.url,
        api_key=key,
        max_retries=0,
        timeout=PATIENCE,
        http_client=transport,
        _strict_response_validation=True,
    )


def parse_arguments(text):
    try:
        return json.loads(text)
    except ValueError:
        return None


@dataclass
class Reply:
    """`finish` is in the words of chat completions. Replies are equal when they say the same."""

    finish: str
    text: str = ""
    thoughts: str = ""
    calls: list = field(default_factory=list)  # Of (name, arguments).
    ids: list = field(default_factory=list, compare=False)
    prompt: int = field(default=0, compare=False)
    cached: int = field(default=0, compare=False)
    generated: int = field(default=0, compare=False)
    thought_tokens: int = field(default=0, compare=False)


def check_next_turn_is_a_hit(chat, first):
    """The model's own words answer the results, so they would show a difference from a cold run."""
    chat.server.script({})
    history = list(chat.history)
    warm = chat.reply(max_tokens=12)
    chat.history = history
    cold = chat.reply(max_tokens=12, cache_salt=uuid.uuid4().hex)
    assert (warm.cached, cold.cached) == (first.prompt + first.generated - 1, 0)
    assert warm == cold


class Dialect:
    def __init__(self, server, stream=False, tools=(), system=None, **extra):
        self.server, self.stream, self.tools, self.system, self.extra = server, stream, tools, system, extra
        self.history = []

    def user(self, text):
        self.history.append({"role": "user", "content": text})
        return self

    def reply(self, choice=None, parallel=True, schema=None, max_tokens=2000, **extra):
        """`choice` is "none", "required" or a tool's name. `extra` goes into the body as it is."""
        options = self.options(choice, parallel, schema, max_tokens)
        options = {key: value for key, value in options.items() if value not in (None, [])}
        return self.send(model="any", extra_body={"seed": 1} | self.extra | extra, **options)


class Chat(Dialect):
    path = CHAT

    def options(self, choice, parallel, schema, max_tokens):
        named = {"type": "function", "function": {"name": choice}}
        answer = {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema, "strict": True}}
        return {
            "messages": ([{"role": "system", "content": self.system}] if self.system else []) + self.history,
            "tools": [{"type": "function", "function": function} for function in self.tools],
            "tool_choice": choice if choice in (None, "none", "required") else named,
            "parallel_tool_calls": parallel,
            "response_format": schema and answer,
            "max_tokens": max_tokens,
        }

    def send(self, **options):
        create = self.server.openai.chat.completions.create
        if self.stream:
            state = ChatCompletionStreamState()
            for chunk in create(stream=True, stream_options={"include_usage": True}, **options):
                state.handle_chunk(chunk)
            whole = state.current_completion_snapshot
        else:
            whole = create(**options)
        message, usage = whole.choices[0].message, whole.usage
        self.history.append(message.model_dump())
        calls = message.tool_calls or []
        return Reply(
            whole.choices[0].finish_reason,
            message.content or "",
            getattr(message, "reasoning_content", ""),
            [(call.function.name, parse_arguments(call.function.arguments)) for call in calls],
            [call.id for call in calls],
            usage.prompt_tokens,
            usage.prompt_tokens_details.cached_tokens,
            usage.completion_tokens,
            usage.completion_tokens_details.reasoning_tokens,
        )

    def results(self, ids, *contents):
        for call, content in zip(ids, contents, strict=True):
            self.history.append({"role": "tool", "tool_call_id": call, "content": content})
        return self

    @staticmethod
    def image(data):
        return {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}}


class Messages(Dialect):
    path = MESSAGES
    FINISHES = {"end_turn": "stop", "stop_sequence": "stop", "max_tokens": "length", "tool_use": "tool_calls"}

    def options(self, choice, parallel, schema, max_tokens):
        kinds = {None: {"type": "auto"}, "none": {"type": "none"}, "required": {"type": "any"}}
        tool_choice = kinds.get(choice, {"type": "tool", "name": choice})
        renamed = {"parameters": "input_schema"}
        return {
            "system": self.system,
            "messages": self.history,
            "tools": [{renamed.get(key, key): value for key, value in function.items()} for function in self.tools],
            "tool_choice": tool_choice | ({} if parallel else {"disable_parallel_tool_use": True}),
            "output_config": schema and {"format": {"type": "json_schema", "schema": schema}},
            "max_tokens": max_tokens,
        }

    def send(self, **options):
        with anthropic_client(self.server) as client:
            if self.stream:
                with client.messages.stream(**options) as stream:
                    message = stream.get_final_message()
            else:
                message = client.messages.create(**options)
        self.history.append({"role": "assistant", "content": message.content})
        calls, usage = [block for block in message.content if block.type == "tool_use"], message.usage
        return Reply(
            self.FINISHES[message.stop_reason],
            "".join(block.text for block in message.content if block.type == "text"),
            "".join(block.thinking for block in message.content if block.type == "thinking"),
            [(call.name, call.input) for call in calls],
            [call.id for call in calls],
            usage.input_tokens + usage.cache_read_input_tokens + usage.cache_creation_input_tokens,
            usage.cache_read_input_tokens,
            usage.output_tokens,
            usage.output_tokens_details.thinking_tokens,
        )

    def results(self, ids, *contents):
        pairs = zip(ids, contents, strict=True)
        return self.user([{"type": "tool_result", "tool_use_id": call, "content": content} for call, content in pairs])

    @staticmethod
    def image(data):
        return {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}}


class Responses(Dialect):
    path = RESPONSES

    def options(self, choice, parallel, schema, max_tokens):
        return {
            "instructions": self.system,
            "input": self.history,
            "tools": [{"type": "function"} | function for function in self.tools],
            "tool_choice": choice if choice in (None, "none", "required") else {"type": "function", "name": choice},
            "parallel_tool_calls": parallel,
            "text": schema and {"format": {"type": "json_schema", "name": "answer", "schema": schema, "strict": True}},
            "max_output_tokens": max_tokens,
        }

    def send(self, **options):
        if self.stream:
            with self.server.openai.responses.stream(**options) as stream:
                events = list(stream)
            response = events[-1].response
            self.check_events(events, response)
        else:
            response = self.server.openai.responses.create(**options)
        self.history += response.output
        calls, usage = [item for item in response.output if item.type == "function_call"], response.usage
        return Reply(
            "length" if response.status == "incomplete" else "tool_calls" if calls else "stop",
            response.output_text,
            "".join(item.content[0].text for item in response.output if item.type == "reasoning"),
            [(call.name, parse_arguments(call.arguments)) for call in calls],
            [call.call_id for call in calls],
            usage.input_tokens,
            usage.input_tokens_details.cached_tokens,
            usage.output_tokens,
            usage.output_tokens_details.reasoning_tokens,
        )

    @staticmethod
    def check_events(events, response):
        """The last event repeats everything, so the deltas could be wrong without anyone noticing."""
        assert [event.sequence_number for event in events] == list(range(len(events)))
        for index, item in enumerate(response.output):
            first, *middle, last = (event for event in events if getattr(event, "output_index", None) == index)
            assert (first.type, last.type) == ("response.output_item.added", "response.output_item.done")
            assert {first.item.id, last.item.id, *(event.item_id for event in middle)} == {item.id}
            text = item.arguments if item.type == "function_call" else item.content[0].text
            assert "".join(event.delta for event in middle if event.type.endswith(".delta")) == text

    def results(self, ids, *contents):
        for call, content in zip(ids, contents, strict=True):
            self.history.append({"type": "function_call_output", "call_id": call, "output": content})
        return self

    @staticmethod
    def image(data):
        return {"type": "input_image", "image_url": f"data:image/png;base64,{data}", "detail": "auto"}


DIALECTS = [Chat, Messages, Responses]
