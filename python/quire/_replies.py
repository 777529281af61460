"""What a model gives back."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from types import TracebackType
from typing import Literal, Self

from quire._native import Json, Request


@dataclass(frozen=True)
class CacheMiss:
    reason: Literal["new", "changed", "evicted", "checkpoint", "disabled"]
    param: str | None
    offset: int | None
    missed_tokens: int


@dataclass(frozen=True)
class Usage:
    prompt_tokens: int
    completion_tokens: int
    cached_tokens: int
    cache_miss: CacheMiss | None

    @classmethod
    def from_json(cls, usage: Json) -> Self:
        details = usage["prompt_tokens_details"]
        miss = CacheMiss(**details["cache_miss"]) if details["cache_miss"] else None
        return cls(usage["prompt_tokens"], usage["completion_tokens"], details["cached_tokens"], miss)


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: str
    """JSON, or the text of a custom tool."""

    @classmethod
    def from_json(cls, call: Json) -> Self:
        details = call[call["type"]]
        return cls(call["id"], details["name"], details.get("arguments", details.get("input")))


@dataclass(frozen=True)
class Reply:
    """The first choice of a reply. `raw` is all of it, as the server would give it."""

    text: str
    thinking: str
    tool_calls: list[ToolCall]
    finish_reason: str
    usage: Usage
    seed: int
    raw: Json = field(repr=False)

    @classmethod
    def from_json(cls, reply: Json) -> Self:
        choice = reply["choices"][0]
        message = choice.get("message", {"content": choice.get("text")})
        return cls(
            message["content"] or "",
            message.get("reasoning_content", ""),
            [ToolCall.from_json(call) for call in message.get("tool_calls", [])],
            choice["finish_reason"],
            Usage.from_json(reply["usage"]),
            reply["seed"],
            reply,
        )

    @property
    def message(self) -> Json:
        """For the history of the next turn."""
        return dict(self.raw["choices"][0].get("message", {"role": "assistant", "content": self.text}))

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Delta:
    """What a reply has gained. Pieces of tool calls and logprobs are in `raw`, the server's chunk."""

    text: str
    thinking: str
    raw: Json = field(repr=False)

    def __str__(self) -> str:
        return self.text


class Stream:
    """An iterator of deltas. Leaving its `with` block, or dropping it, stops the reply."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self.finish_reason: str | None = None
        self.usage: Usage | None = None
        """Both are set by the end."""

    def __iter__(self) -> Iterator[Delta]:
        return self

    def __next__(self) -> Delta:
        for event in self._request:
            chunk = event.json()
            if chunk["usage"]:
                self.usage = Usage.from_json(chunk["usage"])
            for choice in chunk["choices"]:
                self.finish_reason = choice["finish_reason"]
                delta = choice["delta"]
                if "role" not in delta and (delta or choice["logprobs"]):
                    return Delta(delta.get("content") or "", delta.get("reasoning_content", ""), chunk)
        raise StopIteration

    def cancel(self) -> None:
        """Any thread may call this. The stream then ends soon, with the `finish_reason` "abort"."""
        self._request.cancel()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.cancel()
