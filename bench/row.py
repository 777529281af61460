"""A line of the report: two figures, and a bound on their ratio."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from bench.contest import Pair
from bench.limits import Share

BESIDE_BEST = ("Quire", "best peer")


def show(label: str, figures: Mapping[str, float]) -> None:
    """Prints what lies behind the next row."""
    print(f"  {label}:", ", ".join(f"{name} {figure:.4g}" for name, figure in figures.items()), flush=True)


@dataclass(frozen=True)
class Target:
    """A bound on a row's first figure divided by its second."""

    ratio: float
    is_floor: bool = True
    share: float | None = None  # Of the machine's limit. A row that reaches it needs no ratio.

    def is_met(self, ratio: float, share: Share | None) -> bool:
        if self.share and share and share.part >= self.share:
            return True
        return ratio >= self.ratio if self.is_floor else ratio <= self.ratio

    def __str__(self) -> str:
        return f"{'>=' if self.is_floor else '<='} {self.ratio:g}" + (f" or {self.share:.0%}" if self.share else "")


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    labels: tuple[str, str]
    target: Target | None
    measure: Callable[[], Pair]
    share: Callable[[float], Share] | None = None  # Of the machine's limit, given the first figure.
    is_long: bool = False  # It runs only when asked for by name.
