"""Starts a server, and is the one client that measures all of them."""

import json
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from http.client import HTTPConnection, HTTPResponse
from pathlib import Path
from typing import Any

HOST = "127.0.0.1"
TIMEOUT_SECONDS = 7200


@dataclass
class Reply:
    """When a request was sent, and when each piece of its text arrived, in seconds on one clock."""

    sent: float = field(default_factory=time.perf_counter)
    arrivals: list[float] = field(default_factory=list)
    cached_tokens: int = 0
    text: str = ""

    @property
    def first_token_seconds(self) -> float:
        return self.arrivals[0] - self.sent


@dataclass
class Server:
    process: subprocess.Popen[bytes]
    port: int
    start_up_seconds: float = 0

    @contextmanager
    def request(self, path: str, body: dict[str, Any] | None = None, method: str = "GET") -> Iterator[HTTPResponse]:
        with closing(HTTPConnection(HOST, self.port, timeout=TIMEOUT_SECONDS)) as connection:
            text = json.dumps(body) if body else None
            connection.request("POST" if body else method, path, text, {"Content-Type": "application/json"})
            with connection.getresponse() as response:
                if response.status != 200:
                    raise RuntimeError(f"{path} answered {response.status}: {response.read().decode()}")
                yield response

    def events(self, prompt: list[int], tokens: int, **fields: Any) -> Iterator[dict[str, Any]]:
        """The events of a reply of exactly `tokens`, greedy by default. Closing the iterator cancels the request."""
        body = {"model": "bench", "prompt": prompt, "max_tokens": tokens, "temperature": 0, "ignore_eos": True}
        body |= {"stream": True, "stream_options": {"include_usage": True}, **fields}
        with self.request("/v1/completions", body) as lines:
            yield from (json.loads(line.removeprefix(b"data:")) for line in lines if line.startswith(b"data: {"))

    def complete(self, prompt: list[int], tokens: int, **fields: Any) -> Reply:
        reply = Reply()
        usage: dict[str, Any] = {}
        for event in self.events(prompt, tokens, **fields):
            usage = event.get("usage") or usage
            if any(choice["text"] or choice.get("finish_reason") for choice in event.get("choices", [])):
                reply.arrivals.append(time.perf_counter())
                reply.text += event["choices"][0]["text"]
        if (usage.get("prompt_tokens"), usage.get("completion_tokens")) != (len(prompt), tokens):
            raise RuntimeError(f"asked for {tokens} tokens after {len(prompt)}, but the usage is {usage}")
        reply.cached_tokens = usage["prompt_tokens_details"]["cached_tokens"]
        return reply

    def warm_up(self) -> None:
        # As text, since llama.cpp takes no token ids once it has an encoder.
        with self.request("/v1/completions", {"model": "bench", "prompt": "Warm up. " * 11, "max_tokens": 4}) as reply:
            reply.read()

    def ask(self, image_url: str, question: str) -> tuple[float, int]:
        """The seconds until a reply of one token has come, and the prompt's tokens."""
        image = {"type": "image_url", "image_url": {"url": image_url, "detail": "high"}}
        message = {"role": "user", "content": [image, {"type": "text", "text": question}]}
        body = {"model": "bench", "messages": [message], "max_tokens": 1, "temperature": 0}
        sent = time.perf_counter()
        with self.request("/v1/chat/completions", body) as response:
            usage = json.load(response)["usage"]
        return time.perf_counter() - sent, usage["prompt_tokens"]

    def cache_stats(self) -> dict[str, int]:
        with self.request("/v1/cache/stats") as response:
            return dict(json.load(response))

    def chat_tokens(self, message: str) -> list[int]:
        with self.request("/tokenize", {"messages": [{"role": "user", "content": message}]}) as response:
            return list(json.load(response)["tokens"])

    def metrics(self) -> dict[str, float]:
        with self.request("/metrics") as response:
            lines = [line for line in response.read().decode().splitlines() if not line.startswith("#")]
        return {line.partition("{")[0]: float(line.rpartition(" ")[2]) for line in lines}

    def resident_bytes(self, field: str = "VmRSS") -> int:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition(f"{field}:")[2].split()[0]) * 1024

    def stop(self) -> None:
        """As an operator would, so that it flushes."""
        self.process.terminate()
        self.process.wait()

    def is_healthy(self) -> bool:
        try:
            with self.request("/health"):
                return True
        except (ConnectionError, RuntimeError):
            return False


def free_port() -> int:
    with socket.create_server((HOST, 0)) as probe:
        return int(probe.getsockname()[1])


@contextmanager
def serving(command: Sequence[str]) -> Iterator[Server]:
    """Runs a command that takes --host and --port, from when it is healthy until the block ends."""
    port = free_port()
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        started = time.perf_counter()
        with subprocess.Popen([*command, "--host", HOST, "--port", str(port)], stdout=log, stderr=log) as process:
            try:
                server = Server(process, port)
                while not server.is_healthy():
                    if process.poll() is not None or time.perf_counter() - started > TIMEOUT_SECONDS:
                        log.seek(0)
                        raise RuntimeError(f"{command[0]} did not start:\n{log.read()[-2000:]}")
                    time.sleep(0.002)
                server.start_up_seconds = time.perf_counter() - started
                yield server
            finally:
                process.kill()
