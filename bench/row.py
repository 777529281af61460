"""A line of the report: two figures, and a bound on their ratio."""

from collections.abc import Callable
from dataclasses import dataclass

from bench.contest import Pair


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
    target: Target | None
    measure: Callable[[], Pair]
    share: Callable[[float], str] | None = None  # Of the machine's limit, given the first figure.
    is_long: bool = False  # It runs only when asked for by name.
