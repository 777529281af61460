"""Decoding with and without a schema."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from bench.server import Server
from bench.workloads import Prompts

TOKENS = 128
QUESTION = "List thirty people as JSON, each with a name, age, email, birthday, role and a short note."


def people_schema(title: str) -> dict[str, Any]:
    """No reply of TOKENS completes it."""
    fields = {
        "name": {"type": "string", "minLength": 1, "maxLength": 40},
        "age": {"type": "integer", "minimum": 0, "maximum": 120},
        "email": {"type": "string", "format": "email"},
        "birthday": {"type": "string", "format": "date"},
        "role": {"enum": ["owner", "editor", "reader"]},
        "note": {"type": "string"},
    }
    person = {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}
    return {"title": title, "type": "array", "items": person, "minItems": 30}


def rate(server: Server, streams: int, schema: dict[str, Any] | None) -> float:
    """From sending to the last token. The prompt is in the cache, so all of it is compiling and decoding."""

    def reply(seed: int, tokens: int = TOKENS) -> None:
        body: dict[str, Any] = {"model": "bench", "messages": [{"role": "user", "content": QUESTION}]}
        body |= {"max_tokens": tokens, "ignore_eos": True, "temperature": 0.7, "seed": seed}
        if schema and tokens == TOKENS:
            body["response_format"] = {"type": "json_schema", "json_schema": {"name": "people", "schema": schema}}
        with server.request("/v1/chat/completions", body) as response:
            usage = json.load(response)["usage"]
        if usage["completion_tokens"] != tokens:
            raise RuntimeError(f"asked for {tokens} tokens, but the usage is {usage}")

    reply(0, 1)
    start = time.perf_counter()
    with ThreadPoolExecutor(streams) as pool:
        list(pool.map(reply, range(streams)))
    return streams * TOKENS / (time.perf_counter() - start)


def constrained_rate(server: Server, prompts: Prompts, streams: int) -> float:
    """The schema is new to the server each time, so nothing about it is cached."""
    return rate(server, streams, people_schema(str(prompts.new(1))))
