"""Starts Quire and its peers on the same work, and has them take turns."""

import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path

from bench import limits, peer
from bench.server import Server, serving
from bench.workloads import Prompts

Command = list[str]
Pair = tuple[float, float]
Rates = Sequence[float]
PAIRS_OF_PAIRS = 4  # In each round of a close call.
# llama.cpp would cut a prompt into several passes, to keep the state before its end.
NO_CHECKPOINTS = ("--ctx-checkpoints", "0")


@dataclass(frozen=True)
class Contest:
    binary: Path
    threads: int
    rounds: int
    meter: limits.Meter
    second_peer: Path | None = None  # Another llama-server,
    second_peer_flags: Sequence[str] = ()  # and flags that may make it faster.
    baseline: Path | None = None  # Another Quire.

    def program(self, name: str) -> Path:
        """One that bench/CMakeLists.txt builds."""
        return self.binary.parent / "bench" / name

    def quire(self, model: str, weights: str, *flags: str) -> Command:
        """Without speculation, unless the flags ask for it."""
        return self.quire_on(
            str(peer.model_folder(model)), *([] if "f16" in weights else ["--quantize", weights]), *flags
        )

    def quire_on(self, *arguments: str) -> Command:
        return [str(self.binary), "serve", "--threads", str(self.threads), "--speculate", "off", *arguments]

    def llama(self, model: str, weights: str, slots: int = 1, context: int = 1024) -> Command:
        return self.llama_on(peer.gguf(model, weights), slots, context)

    def llama_on(self, file: Path, slots: int = 1, context: int = 1024, program: Path | None = None) -> Command:
        # Without --cache-ram 0 it would spend time saving each slot's old prompt, which no row asks for again.
        flags = f"-t {self.threads} -tb {self.threads} -fa on -np {slots} -c {context * slots} --cache-ram 0"
        return [str(program or peer.program("llama-server")), "-m", str(file), *flags.split()]

    def peers(
        self, file: Path, *flags: str, slots: int = 1, context: int = 1024, repack: bool = True
    ) -> dict[str, Command]:
        """By name. Unless they `repack` the weights, they use them in the mapped file, and so start soonest."""
        commands = {"llama.cpp": [*self.llama_on(file, slots, context), *flags, *([] if repack else ["--no-repack"])]}
        if self.second_peer:
            commands["second peer"] = [*self.llama_on(file, slots, context, self.second_peer), *flags]
        if self.second_peer_flags and repack:
            # Flags that speed up one kind of work may slow down another.
            commands[f"with {shlex.join(self.second_peer_flags)}"] = [*commands["second peer"], *self.second_peer_flags]
        return commands

    def full_size(self, model: str, layers: int | None) -> Path:
        """A file with a published model's shapes and formats, and random weights."""

        def write(path: Path) -> None:
            flags = ["--layers", str(layers)] if layers else []
            peer.run(f"Writing {model}", self.program("full_size_model"), model, path, *flags)

        return peer.made(f"{model}-{layers}-layers" if layers else model, write)

    def share_of_limit(
        self, file: Callable[[], Path], tokens: int, floor: Callable[[limits.Model], limits.Floor]
    ) -> Callable[[float], limits.Share]:
        """Given the rate at which `tokens` came."""
        return lambda rate: floor(limits.Model(file(), self.meter.measure())).share_of(tokens / rate)

    def best(
        self, sides: Sequence[Sequence[Command]], workload: Callable[[Server, Prompts], Rates], rounds: int = 0
    ) -> list[Rates]:
        """For each side, the highest of each rate over its commands and the rounds.

        The servers take turns, so that a noisy spell falls on all, and get the same prompts. Of the commands after the
        first, one whose first rate is under two thirds of another's gets no further turns, and nor does one that fails
        while another is left.
        """
        best: list[list[float]] = [[] for _ in sides]
        with ExitStack() as stack:
            ours, *rivals = [
                (side, stack.enter_context(ready(each))) for side, some in enumerate(sides) for each in some
            ]

            def play(side: int, player: tuple[Server, Prompts]) -> float:
                rates = workload(*player)
                best[side] = list(map(max, best[side] or rates, rates))
                return rates[0]

            def play_rival(side: int, player: tuple[Server, Prompts]) -> float:
                try:
                    return play(side, player)
                except (OSError, HTTPException, RuntimeError) as error:
                    if len(rivals) == 1:
                        raise
                    print(f"  a peer failed: {error}", flush=True)
                    return 0

            self.meter.restart()
            for _ in range(rounds or self.rounds):
                self.meter.measure()
                play(*ours)
                firsts = [play_rival(*rival) for rival in rivals]
                rivals = [rival for rival, rate in zip(rivals, firsts, strict=True) if 1.5 * rate >= max(firsts)]
        return list(best)

    def duel(
        self, first: Command, second: Command, workload: Callable[[Server, Prompts], float], rounds: int = 0
    ) -> Pair:
        """The best rate of each."""
        one, other = self.best([[first], [second]], lambda server, prompts: [workload(server, prompts)], rounds)
        return one[0], other[0]

    def close_call(self, first: Callable[[], float], second: Callable[[], float]) -> Pair:
        """Of many pairs of rates, the one with the median ratio. The best of each would be too noisy."""
        pairs = []
        for _ in range(PAIRS_OF_PAIRS * self.rounds):
            one, other, other_again, one_again = first(), second(), second(), first()
            pairs += [(one, other), (one_again, other_again)]
        return sorted(pairs, key=lambda pair: pair[0] / pair[1])[(len(pairs) - 1) // 2]

    def least(self, command: Command, workload: Callable[[Server, Prompts], Pair]) -> Pair:
        """The least of each of two times, on one server."""
        with ready(command) as player:
            first, second = zip(*(workload(*player) for _ in range(self.rounds)), strict=True)
        return min(first), min(second)


@contextmanager
def ready(command: Command) -> Iterator[tuple[Server, Prompts]]:
    with serving(command) as server:
        server.warm_up()
        yield server, Prompts()
