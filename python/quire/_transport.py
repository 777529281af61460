"""An httpx transport. The SDKs use either `httpx` or its fork `httpx2`, so it answers in that of each request."""

import asyncio
import importlib
from collections.abc import AsyncIterator, Iterator
from functools import cache
from types import ModuleType
from typing import Any, Self

from quire._native import Event, Models, Request


class Body:
    """A reply's bytes, as the server would send them."""

    def __init__(self, request: Request, first: Event, has_lines: bool) -> None:
        self._request, self._first, self._has_lines = request, first, has_lines

    def media_type(self) -> str:
        if not self._first.is_streamed:
            return "application/json"
        return "application/x-ndjson" if self._has_lines else "text/event-stream"

    def _frame(self, event: Event) -> bytes:
        if not event.is_streamed or self._has_lines:
            return event.data + b"\n"
        return (f"event: {event.name}\n".encode() if event.name else b"") + b"data: " + event.data + b"\n\n"

    def __iter__(self) -> Iterator[bytes]:
        yield self._frame(self._first)
        yield from map(self._frame, self._request)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        yield self._frame(self._first)
        while event := await asyncio.to_thread(next, self._request, None):
            yield self._frame(event)

    def close(self) -> None:
        self._request.cancel()

    async def aclose(self) -> None:
        self.close()


@cache
def body_type(httpx: ModuleType) -> type[Body]:
    return type("Body", (Body, httpx.SyncByteStream, httpx.AsyncByteStream), {})


class Transport:
    def __init__(self, models: Models) -> None:
        self._models = models

    def handle_request(self, request: Any) -> Any:
        sent = self._models.send(request.method, request.url.raw_path.decode(), request.read())
        return self._respond(request, sent)

    async def handle_async_request(self, request: Any) -> Any:
        sent = self._models.send(request.method, request.url.raw_path.decode(), await request.aread())
        try:
            return await asyncio.to_thread(self._respond, request, sent)
        except asyncio.CancelledError:
            sent.cancel()
            raise

    @staticmethod
    def _respond(request: Any, sent: Request) -> Any:
        httpx = importlib.import_module(type(request).__module__.partition(".")[0])
        first = next(sent)
        body = body_type(httpx)(sent, first, has_lines=request.url.path.startswith("/api/"))
        return httpx.Response(first.status, headers={"Content-Type": body.media_type()}, stream=body)

    # A client closes its transport, but the models are not the client's.

    def close(self) -> None:
        pass

    async def aclose(self) -> None:
        pass

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        pass
