"""What is asked of a server, and the figures that result. Nothing here knows which server it is."""

import base64
import itertools
import json
import random
import statistics
import struct
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench.server import Reply, Server

FIXTURES = Path(__file__).resolve().parent.parent / "tests" / "fixtures"
STREAMS = 8
MIB = 1 << 20
VIEWS = 5  # That SmolVLM makes of `picture_url`: a row of four tiles, and the overview.
VIEW_TOKENS = 64


class Prompts:
    """Real text in SmolLM2's tokens. Each prompt has a first token of its own, so no two share a prefix."""

    def __init__(self) -> None:
        self._text: list[int] = json.loads((FIXTURES / "smollm2_135m_reference.json").read_text())["tokens"]
        self._first_tokens = itertools.count(1000)

    def new(self, length: int) -> list[int]:
        return [next(self._first_tokens), *itertools.islice(itertools.cycle(self._text), length - 1)]


def cold(server: Server, prompt: list[int], tokens: int) -> Reply:
    reply = server.complete(prompt, tokens)
    if reply.cached_tokens > 0:
        raise RuntimeError(f"a cold prompt found {reply.cached_tokens} tokens in the cache")
    return reply


def seconds_together(server: Server, prompts: list[list[int]], tokens: int) -> float:
    with ThreadPoolExecutor(len(prompts)) as pool:
        replies = list(pool.map(server.complete, prompts, itertools.repeat(tokens)))
    return max(reply.arrivals[-1] for reply in replies) - min(reply.sent for reply in replies)


def prefill_rate(server: Server, prompts: Prompts, length: int = 512) -> float:
    return length / cold(server, prompts.new(length), 1).first_token_seconds


def decode_rate(server: Server, prompts: Prompts, length: int = 16, tokens: int = 128) -> float:
    arrivals = cold(server, prompts.new(length), tokens).arrivals
    return (tokens - 1) / (arrivals[-1] - arrivals[0])


def streams_rate(server: Server, prompts: Prompts, length: int = 16, tokens: int = 128) -> float:
    return STREAMS * tokens / seconds_together(server, [prompts.new(length) for _ in range(STREAMS)], tokens)


def shared_prefix_seconds(server: Server, prompts: Prompts) -> float:
    prefix = prompts.new(768)
    return seconds_together(server, [prefix + prompts.new(8) for _ in range(STREAMS)], 32)


def cold_and_warm_seconds(server: Server, prompts: Prompts) -> tuple[float, float]:
    prompt = prompts.new(4096)
    return cold(server, prompt, 1).first_token_seconds, server.complete(prompt, 1).first_token_seconds


def picture_url(seed: int, width: int = 1024, height: int = 256) -> str:
    """A PNG of noise."""
    generator = random.Random(seed)
    rows = b"".join(b"\0" + generator.randbytes(3 * width) for _ in range(height))
    chunks = [b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0), b"IDAT" + zlib.compress(rows), b"IEND"]
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    return "data:image/png;base64," + base64.b64encode(b"\x89PNG\r\n\x1a\n" + b"".join(framed)).decode()


def answer_seconds(server: Server, url: str, question: str) -> float:
    seconds, tokens = server.ask(url, question)
    if tokens // VIEW_TOKENS != VIEWS:
        raise RuntimeError(f"a prompt of {tokens} tokens cannot hold {VIEWS} views and a short question")
    return seconds


def picture_seconds(server: Server, prompts: Prompts) -> float:
    return answer_seconds(server, picture_url(prompts.new(1)[0]), "What is in this picture?")


def first_and_second_question_seconds(server: Server, prompts: Prompts) -> tuple[float, float]:
    url = picture_url(prompts.new(1)[0])
    return answer_seconds(server, url, "What is in this picture?"), answer_seconds(server, url, "Which colours has it?")


def longest_and_usual_wait(server: Server, prompts: Prompts) -> tuple[float, float]:
    """In milliseconds: a stream's longest wait while a long prompt is computed, and its median wait before that."""
    stream = (time.perf_counter() for _ in server.events(prompts.new(16), 4000))
    before = list(itertools.islice(stream, 64))
    during = before[-1:]
    with ThreadPoolExecutor(1) as pool:
        long_prompt = pool.submit(cold, server, prompts.new(4096), 1)
        for arrival in stream:
            during.append(arrival)
            if long_prompt.done():
                break
        else:
            raise RuntimeError("the stream ended before the long prompt did")
        long_prompt.result()
    longest = max(late - early for early, late in itertools.pairwise(during))
    usual = statistics.median(late - early for early, late in itertools.pairwise(before))
    return 1000 * longest, 1000 * usual


def resident_and_allowed_mib(server: Server, prompts: Prompts) -> tuple[float, float]:
    """The most resident memory under load, and 1.15 times the weights and the most pages in use, plus 100 MiB."""
    resident = used = 0
    with ThreadPoolExecutor(1) as pool:
        load = pool.submit(streams_rate, server, prompts, 256, 32)
        while not load.done():
            resident = max(resident, server.resident_bytes())
            used = max(used, server.cache_stats()["used_bytes"])
            time.sleep(0.05)
        load.result()
    return resident / MIB, 1.15 * (server.cache_stats()["weight_bytes"] + used) / MIB + 100
