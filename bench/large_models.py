"""The rows for models that are slow to load, or larger than memory. Two servers would not fit at once."""

import json
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from pathlib import Path
from random import Random
from typing import NamedTuple

from bench import host_memory
from bench.contest import NO_CHECKPOINTS, Command, Contest, Pair
from bench.row import BESIDE_BEST, Row, Target, show
from bench.server import Reply, Server, serving
from bench.workloads import MIB, SHORT_PROMPT, cold, rate_after_first

PROMPT, REPLY = 128, 24
WORDS = range(1000, 200_000)  # Tokens of both models.
QWEN_LAYERS = 40
CACHE_MIB, SPARE_MIB = 256, 500
Figures = dict[str, float]


def wait_until_loaded(server: Server) -> None:
    """A baseline may be too old to have these statistics. It has then loaded all before it serves."""
    while server.cache_stats().get("loading_weight_bytes"):
        time.sleep(0.1)


def read_bytes(server: Server) -> int:
    return server.cache_stats().get("read_weight_bytes", 0)


def ask(server: Server, random: Random, length: int, tokens: int = 1) -> Reply:
    """New tokens each time: these routers go by the token alone, so a repeated text would find its experts kept."""
    return cold(server, random.choices(WORDS, k=length), tokens)


WORKLOADS: dict[str, Callable[[Server, Random], float]] = {
    "prefill": lambda server, random: PROMPT / ask(server, random, PROMPT).first_token_seconds,
    "decode": lambda server, random: rate_after_first(ask(server, random, 1, REPLY), REPLY),
}


def best_rates(contest: Contest, server: Server) -> Figures:
    random = Random(0)
    ask(server, random, SHORT_PROMPT)  # To warm up.
    return {name: max(workload(server, random) for _ in range(contest.rounds)) for name, workload in WORKLOADS.items()}


def start_row(contest: Contest, model: Callable[[], Path]) -> Row:
    def first_token_seconds(command: Command) -> float:
        host_memory.read_into_page_cache(model())
        with serving(command) as server:
            return server.start_up_seconds + ask(server, Random(0), SHORT_PROMPT).first_token_seconds

    def measure() -> Pair:
        peers = contest.peers(model(), "--no-warmup", *NO_CHECKPOINTS, repack=False)
        commands = {"Quire": contest.quire_on(str(model())), **peers}
        rounds = [{name: first_token_seconds(each) for name, each in commands.items()} for _ in range(contest.rounds)]
        least = {name: min(seconds[name] for seconds in rounds) for name in commands}
        show("seconds", least)
        return least["Quire"], min(least[name] for name in peers)

    title = f"GPT-OSS-20B: start to first token after {SHORT_PROMPT}, s"
    return Row("large-start", title, BESIDE_BEST, Target(1, is_floor=False), measure, is_long=True)


def loaded_rows(contest: Contest, model: Callable[[], Path]) -> Iterator[Row]:
    def loaded_rates(binary: Path) -> Figures:
        with serving([str(binary), *contest.quire_on(str(model()))[1:]]) as server:
            wait_until_loaded(server)
            before = read_bytes(server)
            rates = best_rates(contest, server)
            if read_bytes(server) > before:
                raise RuntimeError("too little memory is free to load the model whole")
            return rates

    def peer_rates(command: Command) -> Figures:
        with serving(command) as server:
            return best_rates(contest, server)

    @cache
    def starts() -> dict[str, list[Figures]]:
        """Twice each, in turn: the first to start finds memory fragmented, and gets fewer huge pages."""
        players = {"Quire": partial(loaded_rates, contest.binary)}
        if contest.baseline:
            players["baseline"] = partial(loaded_rates, contest.baseline)
        players |= {name: partial(peer_rates, each) for name, each in contest.peers(model(), *NO_CHECKPOINTS).items()}
        results: dict[str, list[Figures]] = {name: [] for name in players}
        for name in [*players] * 2:
            results[name].append(players[name]())
            show(f"{name}, tokens/s", results[name][-1])
        return results

    def best(names: Iterable[str], work: str) -> float:
        return max(rates[work] for name in names for rates in starts()[name])

    def beside_peers(work: str) -> Pair:
        return best(["Quire"], work), best(starts().keys() - {"Quire", "baseline"}, work)

    def beside_baseline(work: str) -> Pair:
        return best(["Quire"], work), best(["baseline"], work)

    titles = {work: f"GPT-OSS-20B, loaded: {work}, tokens/s" for work in WORKLOADS}
    if contest.baseline:
        for work, title in titles.items():
            measure = partial(beside_baseline, work)
            yield Row(f"large-baseline-{work}", title, ("Quire", "baseline"), Target(1), measure, is_long=True)
    for work, title in titles.items():
        measure = partial(beside_peers, work)
        yield Row(f"large-loaded-{work}", title, BESIDE_BEST, None, measure, is_long=True)


class Streamed(NamedTuple):
    rates: Figures
    arrival: float  # Of experts, in bytes a second.
    peak_bytes: int
    cached_bytes: int


def stream(contest: Contest, command: Command, file: Path) -> Streamed:
    """Quire runs under no limit but its own, so that nothing else can be what keeps it small."""

    def arrival(server: Server, random: Random) -> float:
        """A short prompt needs many experts and little arithmetic, so nearly all its time goes to fetching them."""
        before = read_bytes(server)
        seconds = ask(server, random, SHORT_PROMPT).first_token_seconds
        return (read_bytes(server) - before) / seconds

    host_memory.drop_from_page_cache(file)
    with serving(command) as server:
        wait_until_loaded(server)
        rates = best_rates(contest, server)
        random = Random(1)
        best_arrival = max(arrival(server, random) for _ in range(contest.rounds))
        return Streamed(rates, best_arrival, server.resident_bytes("VmHWM"), host_memory.cached_bytes(file))


def streamed_rows(contest: Contest, model: Callable[[], Path], layers: int) -> Iterator[Row]:
    weight_mib = 1024 + 7 * 1024 * layers // QWEN_LAYERS  # 8 GiB for the whole model.
    allowed_mib = weight_mib + CACHE_MIB + SPARE_MIB

    @cache
    def quire() -> Streamed:
        bounds = ["--weight-memory", f"{weight_mib}MiB", "--cache-memory", f"{CACHE_MIB}MiB"]
        return stream(contest, contest.quire_on(str(model()), *bounds), model())

    @cache
    def llama() -> Figures:
        # Repacked weights could not be dropped and read again, and a warm-up would read every expert for nothing.
        command = contest.peers(model(), "--no-warmup", *NO_CHECKPOINTS, repack=False)["llama.cpp"]
        host_memory.drop_from_page_cache(model())
        with host_memory.memory_limit(allowed_mib * MIB) as limited, serving([*limited, *command]) as server:
            return best_rates(contest, server)

    def beside_llama(work: str) -> Pair:
        ours = quire().rates[work]
        try:
            return ours, llama()[work]
        except host_memory.NoMemoryLimit as error:
            raise RuntimeError(f"Quire gives {ours:.4g} tokens/s, but for llama.cpp {error}") from error

    def arrival() -> Pair:
        ours = quire().arrival
        output = subprocess.check_output([contest.program("expert_limits"), model(), str(contest.threads)])
        limits = {name: rate / MIB for name, rate in json.loads(output).items()}
        show("limits, MiB/s", limits)
        return ours / MIB, min(limits.values())

    def row(name: str, title: str, other: str, target: Target, measure: Callable[[], Pair]) -> Row:
        title = f"Qwen3.6-35B-A3B in {weight_mib / 1024:.2g} GiB: {title}"
        return Row(f"large-streamed-{name}", title, ("Quire", other), target, measure, is_long=True)

    def peak() -> Pair:
        return quire().peak_bytes / MIB, allowed_mib

    def cached() -> Pair:
        return quire().cached_bytes / MIB, model().stat().st_size / MIB

    yield row("peak", "peak memory, MiB", "allowed", Target(1, is_floor=False), peak)
    yield row("cached", "in the page cache, MiB", "file", Target(0.01, is_floor=False), cached)
    yield row("arrival", "experts arrive, MiB/s", "limit", Target(0.7), arrival)
    for work in WORKLOADS:
        yield row(work, f"{work}, tokens/s", "llama.cpp", Target(1.5), partial(beside_llama, work))


def expert_cache_rows(contest: Contest) -> Iterator[Row]:
    """These count uses, so one round is enough."""

    @cache
    def traces() -> list[str]:
        return subprocess.check_output([contest.program("expert_hit_rates")], text=True).splitlines()

    def worst(memory: str) -> Pair:
        pairs = []
        for trace in map(json.loads, traces()):
            if trace.pop("memory") == memory:
                show(trace.pop("model"), trace)
                pairs.append((trace["cache"], trace["fixed"]))
        return min(pairs, key=lambda pair: pair[0] / pair[1])

    for memory in ("host", "GPU"):
        title = f"experts in {memory} memory: worst trace, hit rate"
        yield Row(f"expert-cache-{memory.lower()}", title, ("cache", "best fixed"), Target(0.9), partial(worst, memory))


def rows(contest: Contest, layers: int | None) -> Iterator[Row]:
    gpt_oss, qwen = (partial(contest.full_size, model, layers) for model in ("gpt-oss-20b", "qwen3.6-35b-a3b"))
    yield from expert_cache_rows(contest)
    yield start_row(contest, gpt_oss)
    yield from loaded_rows(contest, gpt_oss)
    yield from streamed_rows(contest, qwen, layers or QWEN_LAYERS)
