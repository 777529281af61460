"""The rows of the report. To add one, write its workload in workloads.py and a line in `all_rows`."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bench import peer, workloads
from bench.peer import LARGE_MODEL, RANDOM_MODELS, SMALL_MODEL, VISION_MODEL, VISION_WEIGHTS
from bench.server import Server, serving
from bench.workloads import Prompts

Pair = tuple[float, float]
Workload = Callable[[Server, Prompts], float]


@dataclass(frozen=True)
class Target:
    """A bound on a row's first figure divided by its second."""

    ratio: float
    is_floor: bool = True

    def is_met(self, ratio: float) -> bool:
        return ratio >= self.ratio if self.is_floor else ratio <= self.ratio

    def __str__(self) -> str:
        return f"{'>=' if self.is_floor else '<='} {self.ratio:g}"


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    labels: tuple[str, str]
    target: Target
    measure: Callable[[], Pair]


@dataclass(frozen=True)
class Bench:
    binary: Path
    threads: int
    rounds: int

    def quire(self, model: str, weights: str, *flags: str) -> list[str]:
        if model in RANDOM_MODELS.values():
            source = [str(peer.gguf(model, weights))]
        else:
            source = [str(peer.model_folder(model)), *([] if weights == "f16" else ["--quantize", weights])]
        return [str(self.binary), "serve", *source, "--threads", str(self.threads), *flags]

    def llama(self, model: str, weights: str, slots: int) -> list[str]:
        # Without --cache-ram 0 it would spend time saving each slot's old prompt, which no row asks for again.
        flags = f"-t {self.threads} -tb {self.threads} -fa on -np {slots} -c {1024 * slots} --cache-ram 0"
        return [str(peer.program("llama-server")), "-m", str(peer.gguf(model, weights)), *flags.split()]

    def turn_about(self, commands: Sequence[list[str]], workload: Workload) -> list[list[float]]:
        """Each server's figures. They take turns, so that a noisy spell falls on all, and get the same prompts."""
        with ExitStack() as stack:
            sides = [(stack.enter_context(serving(command)), Prompts()) for command in commands]
            for server, _ in sides:
                server.warm_up()
            rounds = [[workload(server, prompts) for server, prompts in sides] for _ in range(self.rounds)]
        return [list(figures) for figures in zip(*rounds, strict=True)]

    def rates(self, model: str, weights: str, slots: int, workload: Workload) -> Pair:
        commands = [self.quire(model, weights), self.llama(model, weights, slots)]
        ours, theirs = self.turn_about(commands, workload)
        return max(ours), max(theirs)

    def shared_prefix(self) -> Pair:
        # With one slot llama.cpp computes the prefix once but replies in turn; with eight it is the other way round.
        peers = [self.llama(LARGE_MODEL, "q8_0", slots) for slots in (1, workloads.STREAMS)]
        ours, *theirs = self.turn_about([self.quire(LARGE_MODEL, "q8_0"), *peers], workloads.shared_prefix_seconds)
        return min(map(min, theirs)), min(ours)

    def kv_bits(self) -> Pair:
        commands = [self.quire(SMALL_MODEL, "q8_0", "--kv-bits", bits) for bits in ("8", "16")]
        narrow, wide = self.turn_about(commands, partial(workloads.decode_rate, length=4096))
        return max(narrow), max(wide)

    def picture(self, weights: str) -> Pair:
        # Quire keeps the stored bf16. The peer gets f16, as its published files have.
        llama = [*self.llama(VISION_MODEL, weights, 1), "--mmproj", str(peer.encoder_path(weights))]
        ours, theirs = self.turn_about([self.quire(VISION_MODEL, weights), llama], workloads.picture_seconds)
        return min(theirs), min(ours)

    def second_question(self) -> Pair:
        first, second = zip(*self.pairs(workloads.first_and_second_question_seconds, VISION_MODEL), strict=True)
        return min(first), min(second)

    def pairs(self, workload: Callable[[Server, Prompts], Pair], model: str = SMALL_MODEL) -> list[Pair]:
        with serving(self.quire(model, "q8_0")) as server:
            prompts = Prompts()
            server.warm_up()
            return [workload(server, prompts) for _ in range(self.rounds)]

    def warm_prompt(self) -> Pair:
        cold, warm = zip(*self.pairs(workloads.cold_and_warm_seconds), strict=True)
        return min(cold), min(warm)

    def stall(self) -> Pair:
        longest, usual = zip(*self.pairs(workloads.longest_and_usual_wait), strict=True)
        return min(longest), min(usual)

    def memory(self, weights: str) -> Pair:
        with serving(self.quire(LARGE_MODEL, weights, "--disable-prefix-cache")) as server:
            return workloads.resident_and_allowed_mib(server, Prompts())

    def start_up(self, allowed_seconds: float) -> Pair:
        def seconds() -> float:
            with serving([str(self.binary), "serve", str(workloads.FIXTURES / "models" / "llama")]) as server:
                return server.start_up_seconds

        return min(seconds() for _ in range(self.rounds)), allowed_seconds


def rate_rows(bench: Bench, label: str, model: str, weights: str, targets: Sequence[float]) -> list[Row]:
    works: list[tuple[str, str, int, Workload]] = [
        ("prefill", "prefill of 512", 1, workloads.prefill_rate),
        ("decode", "decode", 1, workloads.decode_rate),
        ("streams", "8 streams", workloads.STREAMS, workloads.streams_rate),
    ]
    return [
        Row(
            f"{label}-{name}-{weights}",
            f"{label} {weights}: {work}, tokens/s",
            ("Quire", "llama.cpp"),
            Target(target),
            partial(bench.rates, model, weights, slots, workload),
        )
        for (name, work, slots, workload), target in zip(works, targets, strict=True)
    ]


def all_rows(bench: Bench) -> list[Row]:
    within = Target(1, is_floor=False)
    rows: list[Row] = []
    for weights in ("q8_0", "q4_0"):
        rows += rate_rows(bench, "360M", LARGE_MODEL, weights, (1.3, 1.1, 1.5))
        title, measure = f"360M {weights}: memory with 8 streams, MiB", partial(bench.memory, weights)
        rows.append(Row(f"memory-{weights}", title, ("resident", "allowed"), within, measure))
    for label, model in RANDOM_MODELS.items():
        for weights in ("q8_0", "q4_k_m"):
            rows += rate_rows(bench, label, model, weights, (1, 1, 1))
    for weights in VISION_WEIGHTS:
        title, measure = f"SmolVLM {weights}: first token after 5 views, s", partial(bench.picture, weights)
        rows.append(Row(f"picture-{weights}", title, ("llama.cpp", "Quire"), Target(1.5), measure))
    return [
        *rows,
        Row(
            "question",
            "SmolVLM q8_0: questions on a picture, s",
            ("first", "second"),
            Target(10),
            bench.second_question,
        ),
        Row("start-up", "a tiny model: start-up, s", ("Quire", "allowed"), within, partial(bench.start_up, 0.3)),
        Row("warm", "135M q8_0: first token after 4,096, s", ("cold", "warm"), Target(50), bench.warm_prompt),
        Row("prefix", "360M q8_0: 8 behind a prefix of 768, s", ("llama.cpp", "Quire"), Target(2), bench.shared_prefix),
        Row("kv-bits", "135M q8_0: decode at 4,096, tokens/s", ("8 bits", "16 bits"), Target(1), bench.kv_bits),
        Row("stall", "135M q8_0: wait beside 4,096, ms", ("longest", "usual"), Target(10, is_floor=False), bench.stall),
    ]
