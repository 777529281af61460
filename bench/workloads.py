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
from functools import partial
from pathlib import Path
from typing import Any

from bench.server import Reply, Server

FIXTURES = Path(__file__).resolve().parent.parent / "tests" / "fixtures"
STREAMS = 8
PROMPT, SHORT_PROMPT, REPLY = 512, 16, 64  # In tokens, as are the next three.
PREFIX, PREFIX_TAIL, PREFIX_REPLY = 768, 8, 32
PASSAGE = (
    "The ferry left the north pier at seven, with forty passengers, two lorries, and a crate of young hens. Fog lay"
    " over the sound until the lighthouse, where the wind freshened and the captain reduced speed. At the island, the"
    " mail was carried up to the shop by handcart, since the van had lost a wheel on Tuesday. The return crossing was"
    " put off until the tide had turned, and most of those who waited spent the afternoon in the schoolhouse."
)
MIB = 1 << 20
TILES = 5  # That SmolVLM makes of `image_url`: a row of four tiles, and the overview.
TILE_TOKENS = 64


class Prompts:
    """Real text in SmolLM2's tokens. Each prompt has a first token of its own, so no two share a prefix, and starts at
    another place in the text, so that streams choose different experts."""

    def __init__(self) -> None:
        self._text: list[int] = json.loads((FIXTURES / "smollm2_135m_reference.json").read_text())["tokens"]
        self._first_tokens = itertools.count(1000)

    def new(self, length: int) -> list[int]:
        first = next(self._first_tokens)
        start = first * SHORT_PROMPT % len(self._text)
        return [first, *itertools.islice(itertools.cycle(self._text), start, start + length - 1)]


def cold(server: Server, prompt: list[int], tokens: int) -> Reply:
    reply = server.complete(prompt, tokens)
    if reply.cached_tokens > 0:
        raise RuntimeError(f"a cold prompt found {reply.cached_tokens} tokens in the cache")
    return reply


def seconds_together(server: Server, prompts: list[list[int]], tokens: int) -> float:
    with ThreadPoolExecutor(len(prompts)) as pool:
        replies = list(pool.map(server.complete, prompts, itertools.repeat(tokens)))
    return max(reply.arrivals[-1] for reply in replies) - min(reply.sent for reply in replies)


def rate_after_first(reply: Reply, tokens: int) -> float:
    return (tokens - 1) / (reply.arrivals[-1] - reply.arrivals[0])


def prefill_rate(server: Server, prompts: Prompts) -> float:
    return PROMPT / cold(server, prompts.new(PROMPT), 1).first_token_seconds


def decode_rate(server: Server, prompts: Prompts) -> float:
    return rate_after_first(cold(server, prompts.new(SHORT_PROMPT), REPLY), REPLY)


def prefill_and_decode_rates(server: Server, prompts: Prompts, length: int) -> tuple[float, float]:
    """The reply is timed twice, since its prompt is by then in the cache."""
    prompt = prompts.new(length)
    replies = cold(server, prompt, REPLY), server.complete(prompt, REPLY)
    return length / replies[0].first_token_seconds, max(rate_after_first(reply, REPLY) for reply in replies)


def warm_decode_rate(server: Server, _: Prompts) -> float:
    return rate_after_first(server.complete(Prompts().new(4096), REPLY), REPLY)


def streams_rate(
    server: Server, prompts: Prompts, length: int = SHORT_PROMPT, tokens: int = REPLY, streams: int = STREAMS
) -> float:
    return streams * tokens / seconds_together(server, [prompts.new(length) for _ in range(streams)], tokens)


def shared_prefix_rate(server: Server, prompts: Prompts) -> float:
    prefix = prompts.new(PREFIX)
    requests = [prefix + prompts.new(PREFIX_TAIL) for _ in range(STREAMS)]
    return STREAMS * PREFIX_REPLY / seconds_together(server, requests, PREFIX_REPLY)


def copying_rate(server: Server, _: Prompts, tokens: int = 96) -> float:
    reply = server.complete(server.chat_tokens(f"Repeat this text word for word.\n\n{PASSAGE}"), tokens)
    if PASSAGE[:200] not in reply.text:
        raise RuntimeError(f"the reply is no copy: {reply.text}")
    return rate_after_first(reply, tokens)


def prose_rate(server: Server, prompts: Prompts, tokens: int = 160) -> float:
    """Another story each time."""
    prompt = server.chat_tokens("Write a long story about a gardener who finds a map.")
    return rate_after_first(server.complete(prompt, tokens, temperature=0.8, seed=prompts.new(1)[0]), tokens)


def step_seconds(before: dict[str, float], after: dict[str, float]) -> tuple[float, float]:
    """Between two readings of the metrics: a step's mean time outside the model, and in all."""
    busy, model, steps = (
        after[f"quire_{name}_total"] - before[f"quire_{name}_total"]
        for name in ("busy_seconds", "model_seconds", "steps")
    )
    return (busy - model) / steps, busy / steps


def outside_and_whole_step_ms(server: Server, prompts: Prompts, temperature: float) -> tuple[float, float]:
    """Of 64 streams. Their prompts have one token, so that all steps are of decoding."""
    before = server.metrics()
    with ThreadPoolExecutor(64) as pool:
        complete = partial(server.complete, tokens=32, temperature=temperature, top_p=0.9)
        list(pool.map(complete, [prompts.new(1) for _ in range(64)]))
    outside, whole = step_seconds(before, server.metrics())
    return 1000 * outside, 1000 * whole


def outside_step_us(server: Server, cached: int, queued: int) -> float:
    """Of 64 streams on a tiny model, with this many prompts in the cache and this many more waiting."""

    def body(prompts: int, tokens: int) -> dict[str, Any]:
        texts = [random.choices(range(256), k=40) for _ in range(prompts)]
        return {"model": "bench", "prompt": texts, "max_tokens": tokens, "temperature": 0, "ignore_eos": True}

    def run(prompts: int, tokens: int) -> None:
        with server.request("/v1/completions", body(prompts, tokens)) as response:
            response.read()

    with server.request("/v1/cache", method="DELETE"):
        pass
    for _ in range(cached // 1000):
        run(1000, 1)
    with ThreadPoolExecutor(1) as pool:
        streams = pool.submit(run, 64, 1900)
        while server.cache_stats()["running"] < 64 and not streams.done():
            time.sleep(0.001)
        with server.request("/v1/completions", body(queued, 1900) | {"stream": True}):
            readings = [server.metrics()]
            while readings[-1]["quire_steps_total"] - readings[0]["quire_steps_total"] < 1000 and not streams.done():
                time.sleep(0.05)
                readings.append(server.metrics())
            if streams.done():
                raise RuntimeError("the streams ended before they had been measured")
        streams.result()
    return 1e6 * statistics.median(step_seconds(*pair)[0] for pair in itertools.pairwise(readings))


def cold_and_warm_seconds(server: Server, prompts: Prompts) -> tuple[float, float]:
    prompt = prompts.new(4096)
    return cold(server, prompt, 1).first_token_seconds, server.complete(prompt, 1).first_token_seconds


def image_url(seed: int, width: int = 1024, height: int = 256) -> str:
    """A PNG of noise."""
    generator = random.Random(seed)
    rows = b"".join(b"\0" + generator.randbytes(3 * width) for _ in range(height))
    chunks = [b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0), b"IDAT" + zlib.compress(rows), b"IEND"]
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    return "data:image/png;base64," + base64.b64encode(b"\x89PNG\r\n\x1a\n" + b"".join(framed)).decode()


def answer_seconds(server: Server, url: str, question: str) -> float:
    seconds, tokens = server.ask(url, question)
    if tokens // TILE_TOKENS != TILES:
        raise RuntimeError(f"a prompt of {tokens} tokens cannot hold {TILES} tiles and a short question")
    return seconds


def image_rate(server: Server, prompts: Prompts) -> float:
    return 1 / answer_seconds(server, image_url(prompts.new(1)[0]), "What is in this image?")


def first_and_second_question_seconds(server: Server, prompts: Prompts) -> tuple[float, float]:
    url = image_url(prompts.new(1)[0])
    return answer_seconds(server, url, "What is in this image?"), answer_seconds(server, url, "Which colours has it?")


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
