"""Draws throughput against streams, as SVG."""

import math
from collections.abc import Mapping, Sequence

WIDTH, HEIGHT = 640, 340
LEFT, RIGHT, TOP, BOTTOM = 56, 552, 44, 292
COLOURS = ("#0969da", "#bc4c00")


def draw(title: str, streams: Sequence[int], rates: Mapping[str, Sequence[float]]) -> str:
    highest = max(map(max, rates.values()))
    tick = min(step * 10**power for power in range(7) for step in (1, 2, 5) if 6 * step * 10**power >= highest)
    ticks = range(0, math.ceil(highest / tick) * tick + 1, tick)
    xs = [LEFT + (RIGHT - LEFT) * math.log(count) / math.log(streams[-1]) for count in streams]

    def y_of(rate: float) -> float:
        return BOTTOM - (BOTTOM - TOP) * rate / ticks[-1]

    def text(x: float, y: float, words: object, anchor: str = "middle", colour: str = "#1f2328") -> str:
        return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" fill="{colour}">{words}</text>'

    parts = [f'<rect width="{WIDTH}" height="{HEIGHT}" fill="white"/>', text(WIDTH / 2, 22, title)]
    for rate in ticks:
        parts += [f'<path d="M{LEFT} {y_of(rate):.0f}H{RIGHT}" stroke="#d8dee4"/>']
        parts += [text(LEFT - 8, y_of(rate) + 4, rate, "end")]
    parts += [text(x, BOTTOM + 18, count) for x, count in zip(xs, streams, strict=True)]
    parts += [text((LEFT + RIGHT) / 2, BOTTOM + 38, "streams")]
    for (name, line), colour in zip(rates.items(), COLOURS, strict=True):
        points = " ".join(f"{x:.0f},{y_of(rate):.0f}" for x, rate in zip(xs, line, strict=True))
        parts += [f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2.5"/>']
        parts += [text(RIGHT + 8, y_of(line[-1]) + 4, name, "start", colour)]
    size = f'width="{WIDTH}" height="{HEIGHT}" font-family="sans-serif" font-size="13"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *parts, "</svg>\n"])
