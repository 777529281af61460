"""The rows for a draft model: SmolLM2-1.7B with the 135M, both at Q8_0."""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import cache, partial

from bench import peer, workloads
from bench.contest import Command, Contest, Pair, ready
from bench.row import Row, Target, show
from bench.server import Server
from bench.workloads import Prompts, rate_after_first

TOKENS = 128
REQUESTS = {
    "prose": (
        "Write a long story about a gardener who finds a map.",
        "Explain in detail why the seasons change, and how they differ between the tropics and the poles.",
    ),
    "code": (
        "Write a Python class for a least-recently-used cache, with tests.",
        "Write a C function that merges two sorted linked lists, and explain it.",
    ),
}


def reply_rate(server: Server, prompts: list[list[int]], temperature: float) -> float:
    replies = [server.complete(prompt, TOKENS, temperature=temperature, seed=1) for prompt in prompts]
    return len(replies) / sum(1 / rate_after_first(reply, TOKENS) for reply in replies)


def rows(contest: Contest) -> Iterator[Row]:
    def commands() -> dict[str, Command]:
        model, draft = (peer.gguf(name, "q8_0") for name in (peer.WIDE_MODEL, peer.SMALL_MODEL))
        # Faster than its defaults, which always draw three tokens.
        drafting = ["--spec-type", "draft-simple", "--spec-draft-p-min", "0.6", "--spec-draft-n-max", "8"]
        return {
            "draft": contest.quire_on(str(model), "--speculate", "auto", "--draft-model", str(draft)),
            "off": contest.quire_on(str(model)),
            "llama.cpp": [*contest.llama_on(model), "-md", str(draft), *drafting],
        }

    @cache
    def rates(kind: str, temperature: float) -> dict[str, float]:
        """llama.cpp samples otherwise, so it takes part only in the greedy rows."""
        names = ["draft", "off", *([] if temperature else ["llama.cpp"])]
        with ExitStack() as stack:
            servers = {name: stack.enter_context(ready(commands()[name]))[0] for name in names}
            prompts = [servers["draft"].chat_tokens(request) for request in REQUESTS[kind]]
            rounds = [
                {name: reply_rate(server, prompts, temperature) for name, server in servers.items()}
                for _ in range(contest.rounds)
            ]
            stats = servers["draft"].cache_stats()
        share = stats["accepted_tokens"] / stats["drafted_tokens"]
        show("draft", {"acceptance": share, "tokens a step": stats["generated_tokens"] / stats["steps"]})
        return {name: max(each[name] for each in rounds) for name in names}

    def beside(other: str, kind: str, temperature: float) -> Pair:
        return rates(kind, temperature)["draft"], rates(kind, temperature)[other]

    def under_load() -> Pair:
        def rate(server: Server, prompts: Prompts) -> float:
            return workloads.streams_rate(server, prompts, tokens=24, streams=16)

        with ready(commands()["draft"]) as one, ready(commands()["off"]) as other:
            return contest.close_call(partial(rate, *one), partial(rate, *other))

    for kind in REQUESTS:
        title = f"1.7B q8_0 and 135M: {kind}, tokens/s"
        yield Row(f"draft-{kind}", title, ("draft", "off"), Target(1.5), partial(beside, "off", kind, 0))
        measure = partial(beside, "llama.cpp", kind, 0)
        yield Row(f"draft-{kind}-peer", title, ("Quire", "llama.cpp"), Target(1), measure)
        title = f"1.7B q8_0 and 135M: {kind} at 0.7, tokens/s"
        yield Row(f"draft-{kind}-sampled", title, ("draft", "off"), None, partial(beside, "off", kind, 0.7))
    yield Row("draft-load", "1.7B q8_0 and 135M: 16 streams, tokens/s", ("draft", "off"), Target(0.97), under_load)
