"""Models in this process."""

import json
import os
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self, overload

from quire._native import Json, Request, open_models
from quire._replies import Reply, Stream

if TYPE_CHECKING:
    import openai

Messages = str | Sequence[Mapping[str, Any]]
"""A chat in OpenAI's shape, or one message of the user's."""

CHAT = "/v1/chat/completions"
MOST_OPEN_REQUESTS = 256
TEXTS_PER_REQUEST = 512


def as_chat(messages: Messages) -> Json:
    return {"messages": [{"role": "user", "content": messages}] if isinstance(messages, str) else list(messages)}


class LLM:
    """One or more models, each a folder, a GGUF file or a name on Hugging Face.

    Options are the flags of `quire serve`, such as `quantize="q4"` or `cache_memory="2GiB"`. The keywords of each
    method are the fields of its HTTP route, such as `max_tokens`, `tools`, `response_format` or `model`.

    Any thread may use it, and all requests are batched together. Failures raise QuireError.
    """

    def __init__(self, model: str | os.PathLike[str], *more_models: str | os.PathLike[str], **options: object) -> None:
        self._models = open_models(options | {"models": [model, *more_models]})

    def chat(self, messages: Messages, **fields: Any) -> Reply:
        return self.chat_batch([messages], **fields)[0]

    def chat_batch(self, chats: Iterable[Messages], **fields: Any) -> list[Reply]:
        """The replies, in order. Each is the same as it would be alone."""
        bodies = (as_chat(messages) | fields | {"stream": False} for messages in chats)
        return [Reply.from_json(reply) for reply in self._post_all(CHAT, bodies)]

    def stream(self, messages: Messages, **fields: Any) -> Stream:
        body = as_chat(messages) | fields | {"stream": True, "stream_options": {"include_usage": True}}
        return Stream(self._send("POST", CHAT, body))

    def complete(self, prompt: str | Sequence[int], **fields: Any) -> Reply:
        """Goes on from a text or from token ids, without the chat template."""
        return Reply.from_json(self.request("POST", "/v1/completions", {"prompt": prompt} | fields))

    @overload
    def embed(self, texts: str, **fields: Any) -> list[float]: ...
    @overload
    def embed(self, texts: Iterable[str], **fields: Any) -> list[list[float]]: ...
    def embed(self, texts: str | Iterable[str], **fields: Any) -> list[float] | list[list[float]]:
        if isinstance(texts, str):
            return self.embed([texts], **fields)[0]
        embeddings: list[list[float]] = []
        rest = iter(texts)
        while some := list(islice(rest, TEXTS_PER_REQUEST)):
            reply = self.request("POST", "/v1/embeddings", {"input": some} | fields)
            embeddings += [one["embedding"] for one in reply["data"]]
        return embeddings

    def rerank(self, query: str, documents: Sequence[str], **fields: Any) -> list[tuple[int, float]]:
        """Each document's index and score, the best first."""
        reply = self.request("POST", "/v1/rerank", {"query": query, "documents": list(documents)} | fields)
        return [(result["index"], result["relevance_score"]) for result in reply["results"]]

    def request(self, method: str, path: str, body: Mapping[str, Any] | None = None) -> Json:
        """Any route of the server whose reply is not streamed, such as `POST /v1/cache/pins`."""
        with self._send(method, path, body) as request:
            event = next(request)
            if event.is_streamed:
                raise ValueError("the reply is a stream; set 'stream' to False, or use stream() or transport()")
            return event.json()

    def transport(self) -> Any:
        """For the `transport` of an httpx client, synchronous or not. Its requests to any host come here."""
        from quire._transport import Transport

        return Transport(self._models)

    def openai(self) -> "openai.OpenAI":
        """A client of the `openai` package that calls this process."""
        import openai

        client = openai.DefaultHttpxClient(transport=self.transport(), trust_env=False)
        return openai.OpenAI(base_url="http://quire/v1", api_key="none", http_client=client, max_retries=0)

    def close(self) -> None:
        """Ends open requests, saves the cache if it has a folder or a store, and frees the memory."""
        self._models.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.close()

    def _send(self, method: str, path: str, body: Mapping[str, Any] | None) -> Request:
        return self._models.send(method, path, b"" if body is None else json.dumps(body).encode())

    def _post_all(self, path: str, bodies: Iterable[Json]) -> list[Json]:
        replies: list[Json] = []
        waiting = iter(bodies)
        sent: deque[Request] = deque()
        try:
            while True:
                sent.extend(self._send("POST", path, body) for body in islice(waiting, MOST_OPEN_REQUESTS - len(sent)))
                if not sent:
                    return replies
                replies.append(next(sent[0]).json())
                sent.popleft()
        finally:
            for request in sent:
                request.cancel()
