"""The rows that compare Quire with the better peer, at the widths of the models that people run."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

from bench import peer, workloads
from bench.contest import NO_CHECKPOINTS, Contest, Pair, Rates
from bench.limits import Floor, Model
from bench.row import BESIDE_BEST, Row, Target, show
from bench.server import Server
from bench.workloads import PROMPT, REPLY, SHORT_PROMPT, Prompts

LONG_PROMPT = 8192
MODELS = ("qwen3-8b", "qwen3.6-35b-a3b", "gpt-oss-20b")
LAYERS = 4  # A whole period of each model's kinds of layer.
Workload = Callable[[Server, Prompts], Rates]


@dataclass(frozen=True)
class Work:
    name: str
    title: str
    target: Target
    rate: Callable[[Server, Prompts], float]
    tokens: int  # That the rate counts.
    floor: Callable[[Model], Floor]
    slots: int = 1
    context: int = 1024


def streams(count: int, tokens: int) -> Work:
    return Work(
        f"streams-{count}",
        f"{count} streams",
        Target(1.5, share=0.7),
        partial(workloads.streams_rate, tokens=tokens, streams=count),
        count * tokens,
        lambda model: model.prefill(SHORT_PROMPT, count) + model.decode(SHORT_PROMPT, tokens, count),
        slots=count,
        context=256,
    )


PREFILL = Work(
    "prefill",
    f"prefill of {PROMPT}",
    Target(1.4, share=0.7),
    workloads.prefill_rate,
    PROMPT,
    lambda m: m.prefill(PROMPT),
)
DECODE = Work(
    "decode",
    "decode",
    Target(1.25, share=0.92),
    workloads.decode_rate,
    REPLY - 1,
    lambda m: m.decode(SHORT_PROMPT, REPLY),
)
WORKS = (PREFILL, DECODE, streams(8, 64), streams(32, 32))


def race(contest: Contest, file: Path, workload: Workload, slots: int, context: int, *flags: str) -> list[Pair]:
    """For each of the workload's rates: Quire's, which is given `flags`, and the better peer's."""
    peers = contest.peers(file, *NO_CHECKPOINTS, slots=slots, context=context)
    ours, *theirs = contest.best(
        [[contest.quire_on(str(file), *flags)], *([each] for each in peers.values())], workload
    )
    finished = {name: rates for name, rates in zip(peers, theirs, strict=True) if rates}
    if not finished:
        raise RuntimeError("no peer did the work")
    for rates in zip(*finished.values(), strict=True):
        show("tokens/s", dict(zip(finished, rates, strict=True)))
    return [(rate, max(others)) for rate, *others in zip(ours, *finished.values(), strict=True)]


def rate_row(contest: Contest, label: str, file: Callable[[], Path], work: Work, *flags: str) -> Row:
    def measure() -> Pair:
        return race(contest, file(), lambda *player: [work.rate(*player)], work.slots, work.context, *flags)[0]

    share = contest.share_of_limit(file, work.tokens, work.floor)
    return Row(f"{label}-{work.name}", f"{label}: {work.title}, tokens/s", BESIDE_BEST, work.target, measure, share)


def long_context_rows(contest: Contest, label: str, file: Callable[[], Path]) -> Iterator[Row]:
    @cache
    def both() -> list[Pair]:
        workload = partial(workloads.prefill_and_decode_rates, length=LONG_PROMPT)
        return race(contest, file(), workload, 1, LONG_PROMPT + 256)

    def measure(which: int) -> Pair:
        return both()[which]

    shares = {
        "prefill": contest.share_of_limit(file, LONG_PROMPT, lambda m: m.prefill(LONG_PROMPT)),
        "decode": contest.share_of_limit(file, REPLY - 1, lambda m: m.decode(LONG_PROMPT, REPLY)),
    }
    for which, (work, share) in enumerate(shares.items()):
        title = f"{label}: {work} at {LONG_PROMPT:,}, tokens/s"
        yield Row(f"{label}-long-{work}", title, BESIDE_BEST, Target(1.5), partial(measure, which), share)


def rows(contest: Contest) -> Iterator[Row]:
    files = {"smollm2-1.7b": partial(peer.gguf, peer.WIDE_MODEL, "q4_k_m")}
    files |= {model: partial(contest.full_size, model, LAYERS) for model in MODELS}
    for label, file in files.items():
        yield from (rate_row(contest, label, file, work) for work in WORKS)
    yield from long_context_rows(contest, "qwen3-8b", files["qwen3-8b"])

    floats = partial(peer.gguf, peer.LARGE_MODEL, "bf16")
    for numerics, target in (("portable", None), ("native", Target(1.15))):
        row = rate_row(contest, f"360M-bf16-{numerics}", floats, PREFILL, "--numerics", numerics)
        # The limit is that of fp32, which bf16 instructions may pass.
        yield replace(row, target=target, share=None if target else row.share)

    for weights in peer.IQ_WEIGHTS:
        file = partial(peer.gguf, peer.WIDE_MODEL, weights)
        for work in (PREFILL, DECODE):
            yield replace(rate_row(contest, f"iq-{weights}", file, work), target=Target(1.2), is_long=True)
