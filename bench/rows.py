"""The rows of the report. To add one, write its workload in workloads.py and a `Row` here."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path

from bench import (
    adapters,
    agents,
    drafts,
    embeddings,
    large_models,
    peer,
    plot,
    real_shapes,
    schema_replies,
    tiers,
    workloads,
)
from bench.contest import Command, Contest, Pair, Rates, ready
from bench.limits import Floor, Model
from bench.peer import LARGE_MODEL, SMALL_MODEL, VISION_MODEL, VISION_WEIGHTS
from bench.row import Row, Target
from bench.server import Server, serving
from bench.workloads import PREFIX, PREFIX_REPLY, PREFIX_TAIL, STREAMS, Prompts

BOTH = ("Quire", "llama.cpp")
TINY_MODEL = str(workloads.FIXTURES / "models" / "llama")


def prefix_row(contest: Contest) -> Row:
    def measure() -> Pair:
        # With one slot llama.cpp computes the prefix once but replies in turn; with eight it is the other way round.
        peers = [contest.llama(LARGE_MODEL, "q8_0", slots) for slots in (1, STREAMS)]
        sides = [[contest.quire(LARGE_MODEL, "q8_0")], peers]
        ours, theirs = contest.best(sides, lambda server, prompts: [workloads.shared_prefix_rate(server, prompts)])
        return ours[0], theirs[0]

    def floor(limits: Model) -> Floor:
        replies = limits.decode(PREFIX + PREFIX_TAIL, PREFIX_REPLY, STREAMS, shared=PREFIX)
        return limits.prefill(PREFIX + STREAMS * PREFIX_TAIL) + replies

    share = contest.share_of_limit(partial(peer.gguf, LARGE_MODEL, "q8_0"), STREAMS * PREFIX_REPLY, floor)
    return Row(
        "prefix", f"360M q8_0: {STREAMS} behind a prefix of {PREFIX}, tokens/s", BOTH, Target(2.5), measure, share
    )


def speculation_rows(contest: Contest) -> Iterator[Row]:
    def commands() -> list[Command]:
        return [contest.quire(LARGE_MODEL, "q8_0", "--speculate", mode) for mode in ("lookup", "off")]

    def copy() -> Pair:
        lookup, off = commands()
        return contest.duel(lookup, off, workloads.copying_rate)

    def prose() -> Pair:
        lookup, off = commands()
        with ready(lookup) as one, ready(off) as other:
            return contest.close_call(partial(workloads.prose_rate, *one), partial(workloads.prose_rate, *other))

    yield Row("speculation-copy", "360M q8_0: a copy of the prompt, tokens/s", ("lookup", "off"), Target(2), copy)
    yield Row("speculation-prose", "360M q8_0: free prose, tokens/s", ("lookup", "off"), Target(0.97), prose)


def schema_rows(contest: Contest) -> Iterator[Row]:
    def measure(streams: int) -> Pair:
        with ready(contest.quire(LARGE_MODEL, "q8_0")) as (server, prompts):
            constrained = partial(schema_replies.constrained_rate, server, prompts, streams)
            return contest.close_call(constrained, partial(schema_replies.rate, server, streams, None))

    for name, work, streams in (("decode", "decode", 1), ("streams", f"{STREAMS} streams", STREAMS)):
        title = f"360M q8_0: {work} under a schema, tokens/s"
        yield Row(f"schema-{name}", title, ("schema", "none"), Target(0.95), partial(measure, streams))


def scaling_row(contest: Contest, plot_file: Path | None) -> Row:
    counts = (1, 2, 4, 8, 16, 32, 64)

    def sweep(server: Server, prompts: Prompts) -> Rates:
        return [workloads.streams_rate(server, prompts, tokens=32, streams=count) for count in counts]

    def measure() -> Pair:
        sides = [[contest.quire(LARGE_MODEL, "q8_0")], [contest.llama(LARGE_MODEL, "q8_0", counts[-1], 256)]]
        rates = dict(zip(BOTH, contest.best(sides, sweep), strict=True))
        for side, line in rates.items():
            print(f"  {side} on {counts} streams:", *(f"{rate:.0f}" for rate in line))
        if plot_file:
            plot_file.write_text(plot.draw("SmolLM2-360M at Q8_0: tokens a second, of all streams", counts, rates))
        ours = rates["Quire"]
        return min(zip(ours[1:], ours, strict=False), key=lambda pair: pair[0] / pair[1])

    return Row("scaling", "360M q8_0: the worst doubling of streams, tokens/s", ("after", "before"), Target(1), measure)


def overhead_rows(contest: Contest) -> Iterator[Row]:
    def outside_and_all(temperature: float) -> Pair:
        workload = partial(workloads.outside_and_whole_step_ms, temperature=temperature)
        return contest.least(contest.quire(LARGE_MODEL, "q4_0"), workload)

    def crowded_and_not() -> Pair:
        def both(server: Server, _: Prompts) -> Pair:
            return workloads.outside_step_us(server, 10_000, 960), workloads.outside_step_us(server, 1000, 96)

        return contest.least(contest.quire_on(TINY_MODEL), both)

    for name, temperature in (("greedy", 0), ("sampled", 0.8)):
        title, measure = f"360M q4_0: a step of 64 {name} streams, ms", partial(outside_and_all, temperature)
        yield Row(f"overhead-{name}", title, ("outside", "all"), Target(0.02, is_floor=False), measure)
    title = "a tiny model: outside it, with cache and queue, us"
    yield Row("overhead-crowded", title, ("ten times", "once"), Target(1.1, is_floor=False), crowded_and_not)


def footprint_rows(contest: Contest, weights: str) -> Iterator[Row]:
    @cache
    def loads_and_peaks() -> tuple[Pair, Pair]:
        def run(command: Command) -> Pair:
            with ready(command) as (server, prompts):
                workloads.streams_rate(server, prompts, 64, 8)
                return server.start_up_seconds, server.resident_bytes("VmHWM") / workloads.MIB

        commands = (
            contest.quire_on(str(peer.gguf(LARGE_MODEL, weights))),
            contest.llama(LARGE_MODEL, weights, STREAMS, 256),
        )
        ours, theirs = zip(*([run(command) for command in commands] for _ in range(contest.rounds)), strict=True)
        return (min(ours)[0], min(theirs)[0]), (min(ours)[1], min(theirs)[1])

    def resident() -> Pair:
        with serving(contest.quire(LARGE_MODEL, weights, "--disable-prefix-cache")) as server:
            return workloads.resident_and_allowed_mib(server, Prompts())

    yield Row(f"load-{weights}", f"360M {weights}: start-up from GGUF, s", BOTH, None, lambda: loads_and_peaks()[0])
    yield Row(f"peak-{weights}", f"360M {weights}: peak memory, MiB", BOTH, None, lambda: loads_and_peaks()[1])
    title = f"360M {weights}: memory with {STREAMS} streams, MiB"
    yield Row(f"memory-{weights}", title, ("resident", "allowed"), Target(1, is_floor=False), resident)


def image_rows(contest: Contest) -> Iterator[Row]:
    def first_token(weights: str) -> Pair:
        # Quire keeps the stored bf16. The peer gets f16, as its published files have.
        llama = [*contest.llama(VISION_MODEL, weights), "--mmproj", str(peer.encoder(weights))]
        ours, theirs = contest.duel(contest.quire(VISION_MODEL, weights), llama, workloads.image_rate)
        return 1 / theirs, 1 / ours

    def questions() -> Pair:
        return contest.least(contest.quire(VISION_MODEL, "q8_0"), workloads.first_and_second_question_seconds)

    for weights in VISION_WEIGHTS:
        title, measure = f"SmolVLM {weights}: first token after 5 tiles, s", partial(first_token, weights)
        yield Row(f"image-{weights}", title, ("llama.cpp", "Quire"), Target(1.5), measure)
    yield Row("question", "SmolVLM q8_0: questions on an image, s", ("first", "second"), Target(10), questions)


def cache_rows(contest: Contest) -> Iterator[Row]:
    def start_up() -> Pair:
        def seconds() -> float:
            with serving(contest.quire_on(TINY_MODEL)) as server:
                return server.start_up_seconds

        return min(seconds() for _ in range(contest.rounds)), 0.3

    def alone(workload: Callable[[Server, Prompts], Pair]) -> Callable[[], Pair]:
        return lambda: contest.least(contest.quire(SMALL_MODEL, "q8_0"), workload)

    def kv_bits() -> Pair:
        narrow, wide = (contest.quire(SMALL_MODEL, "q8_0", "--kv-bits", bits) for bits in ("8", "16"))
        return contest.duel(narrow, wide, workloads.warm_decode_rate, 3 * contest.rounds)

    yield Row("start-up", "a tiny model: start-up, s", ("Quire", "allowed"), Target(1, is_floor=False), start_up)
    title = "135M q8_0: first token after 4,096, s"
    yield Row("warm", title, ("cold", "warm"), Target(50), alone(workloads.cold_and_warm_seconds))
    yield Row("kv-bits", "135M q8_0: decode at 4,096, tokens/s", ("8 bits", "16 bits"), Target(1), kv_bits)
    title = "135M q8_0: wait beside 4,096, ms"
    yield Row("stall", title, ("longest", "usual"), Target(10, is_floor=False), alone(workloads.longest_and_usual_wait))


def tier_rows(contest: Contest) -> Iterator[Row]:
    title, measure = "135M q8_0: first token after 4,096, restarted, s", tiers.cold_and_restored_seconds
    yield Row("tier-restart", title, ("cold", "from disk"), Target(30), partial(measure, contest))
    for name, work, streams in (("decode", "decode", 1), ("streams", f"{STREAMS} streams", STREAMS)):
        title, rates = f"135M q8_0: {work}, tokens/s", partial(tiers.rates_with_and_without_writing, contest, streams)
        yield Row(f"tier-writing-{name}", title, ("writing", "not"), Target(0.97), rates)
    title, measure = "135M q8_0: 4,096 tokens on two workers, s", tiers.handover_and_prefill_seconds
    yield Row("tier-handover", title, ("handover", "prefill"), Target(0.05, is_floor=False), partial(measure, contest))


def agent_rows(contest: Contest) -> Iterator[Row]:
    """These count tokens, so one round is enough, and tiny models will do for the kinds that have no small real one."""

    def on_real_model() -> Pair:
        with serving(contest.quire(SMALL_MODEL, "q8_0")) as server:
            return agents.computed_and_new_tokens(server, {})

    def on_fixture(name: str) -> Pair:
        with agents.roomy_fixture(name) as folder, serving(contest.quire_on(str(folder))) as server:
            return agents.computed_and_new_tokens(server, agents.spelling_bias(folder))

    for kind, model, measure in (
        ("full", "135M q8_0", on_real_model),
        ("window", "a tiny Gemma 3", partial(on_fixture, "gemma3")),
        ("recurrent", "a tiny Qwen3.5", partial(on_fixture, "qwen3_5")),
    ):
        title = f"{model}: {agents.AGENTS} agents, {agents.TURNS} turns, tokens"
        yield Row(f"agents-{kind}", title, ("computed", "new"), Target(1.02, is_floor=False), measure)


def all_rows(contest: Contest, plot_file: Path | None, layers: int | None) -> Iterator[Row]:
    yield from real_shapes.rows(contest)
    yield prefix_row(contest)
    yield from speculation_rows(contest)
    yield from drafts.rows(contest)
    yield from embeddings.rows(contest)
    yield from adapters.rows(contest)
    yield from schema_rows(contest)
    yield scaling_row(contest, plot_file)
    yield from overhead_rows(contest)
    for weights in ("q8_0", "q4_0"):
        yield from footprint_rows(contest, weights)
    yield from image_rows(contest)
    yield from cache_rows(contest)
    yield from tier_rows(contest)
    yield from agent_rows(contest)
    yield from large_models.rows(contest, layers)
