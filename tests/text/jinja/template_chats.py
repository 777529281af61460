"""Conversations, tools and variables that between them reach the branches of published chat templates."""

import itertools
import json
from collections.abc import Iterator
from typing import Any

# Stands wherever a request can put text. No template spells it, so in a prompt it must be marked as the request's.
PLANTED = "<|planted|>"

WEATHER = {
    "type": "function",
    "function": {
        "name": "get_weather",
        "description": f'Météo "now" {PLANTED}\nfor a city',
        "parameters": {
            "type": "object",
            "properties": {
                "city": {"type": "string", "description": f"A city {PLANTED}"},
                "unit": {"type": "string", "enum": ["°C", PLANTED], "default": "°C", "description": "A unit"},
                "days": {"type": "integer", "minimum": 1, "maximum": 2**64 - 1, "description": "How long"},
            },
            "required": ["city"],
        },
    },
}
SEARCH = {
    "type": "function",
    "function": {
        "name": "search",
        "description": "Searches",
        "parameters": {
            "type": "object",
            "properties": {
                "terms": {"type": "array", "items": {"type": "string"}, "description": "Words"},
                "boost": {"type": ["number", "null"], "default": 1e-7, "nullable": True},
                "scope": {"oneOf": [{"type": "string", "description": "A site"}, {"type": "boolean"}]},
                PLANTED: {"type": "object", "properties": {"items": {"type": "array", "items": {"type": "object"}}}},
            },
            "additionalProperties": False,
        },
    },
}
BARE = {"type": "function", "function": {"name": "now", "description": "", "parameters": {}}}
ARGUMENTS = {"z": f" Zürich {PLANTED}\n", "a": [1, 2.5, None, True, PLANTED], "m": {PLANTED: "it's"}, "n": 1e21}


def message(role: str, content: Any, **fields: Any) -> dict[str, Any]:
    return {"role": role, "content": content, **fields}


def calling(content: Any, *arguments: Any, **fields: Any) -> dict[str, Any]:
    calls = [
        {"id": f"call{index:05}", "type": "function", "function": {"name": "get_weather", "arguments": value}}
        for index, value in enumerate(arguments)
    ]
    return message("assistant", content, tool_calls=calls, **fields)


def result(content: Any, index: int = 0) -> dict[str, Any]:
    return message("tool", content, tool_call_id=f"call{index:05}", name="get_weather")


def parts(*texts: str) -> list[dict[str, str]]:
    return [{"type": "text", "text": text} for text in texts]


SYSTEM = message("system", f" Be brief. {PLANTED}\n")
USER = message("user", f"\u3000 Grüße 😀 {PLANTED} {{{{ 1 }}}}\r\n")
REPLY = message("assistant", f"\nHello {PLANTED} ")

CONVERSATIONS = [
    [],
    [USER],
    [SYSTEM],
    [SYSTEM, USER],
    [USER, REPLY],
    [SYSTEM, USER, REPLY, message("user", "More")],
    [message("developer", PLANTED), USER],
    [message("system", "/no_think /system_override Go"), USER],
    [message("system", ""), message("user", ""), message("assistant", ""), USER],
    [USER, USER],
    [USER, REPLY, SYSTEM, USER],
    [USER, message(PLANTED, "Who?")],
    [USER, message("assistant", f"<think>\nHm {PLANTED}\n</think>\n\nYes"), USER],
    [USER, message("assistant", f"<think>\nHm {PLANTED}\n</think>\n\nYes")],
    [USER, message("assistant", "Yes", reasoning_content=PLANTED), USER, message("assistant", "No", thinking=" Hm ")],
    [USER, message("assistant", "Yes", reasoning=PLANTED, tool_calls=None)],
    [message("system", parts(PLANTED)), message("user", parts("One ", PLANTED)), message("assistant", parts("Two"))],
    [message("user", [{"type": "image"}, *parts(PLANTED), {"type": "image_url", "image_url": {"url": "x"}}])],
    [message("user", [{"type": "video"}, *parts("What?")])],
    [USER, calling("", ARGUMENTS)],
    [USER, calling(None, ARGUMENTS), result(PLANTED)],
    [USER, calling("", json.dumps(ARGUMENTS)), result('{"sky": "clear"}'), REPLY, USER],
    [SYSTEM, USER, calling(f"Wait {PLANTED}", ARGUMENTS, {}), result("Rain"), result("Sun", 1), REPLY, USER],
    [USER, calling("", {"city": "Oslo"}, reasoning_content=PLANTED), result({"sky": PLANTED})],
    [USER, calling("", {"city": "Oslo"}), result(parts(PLANTED)), REPLY],
    [USER, REPLY, message("user", "<tool_response>\n1\n</tool_response>")],
]

VARIABLES = [
    {},
    {"enable_thinking": False, "tools_in_user_message": False, "clear_thinking": False, "date_string": PLANTED},
    {
        "enable_thinking": True,
        "preserve_thinking": True,
        "add_vision_id": True,
        "reasoning_effort": PLANTED,
        "builtin_tools": ["browser", "python", "code_interpreter"],
        "documents": [{"title": "A title", "text": PLANTED}],
    },
]


def chats() -> Iterator[dict[str, Any]]:
    for messages, tools, variables, prompt in itertools.product(
        CONVERSATIONS, [None, [], [WEATHER], [WEATHER, SEARCH, BARE]], VARIABLES, [True, False]
    ):
        yield {"messages": messages, "tools": tools, "variables": variables, "add_generation_prompt": prompt}
