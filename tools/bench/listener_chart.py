"""Draws first audio and gaps against the number of listeners, as an SVG file."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

Runs = dict[int, dict[str, float]]

WIDTH, HEIGHT = 760, 300
PANEL_WIDTH, TOP, BOTTOM = 290, 58, 248
COLOURS = ["#0969da", "#bc4c00"]
TARGET_MS = 150


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{words}</text>'


def panel(
    left: int,
    title: str,
    ticks: Sequence[tuple[float, str]],
    height: Callable[[float], float],
    series: Sequence[dict[int, float]],
) -> list[str]:
    """`height` takes a value to a share of the panel."""
    counts = sorted({count for values in series for count in values})

    def x(count: int) -> float:
        return left + PANEL_WIDTH * math.log(count / counts[0]) / math.log(counts[-1] / counts[0])

    def y(value: float) -> float:
        return BOTTOM - (BOTTOM - TOP) * min(max(height(value), 0), 1)

    parts = [text(left, TOP - 14, title, 'font-weight="600"')]
    for value, label in ticks:
        line = 'stroke="#57606a" stroke-dasharray="4"' if value == TARGET_MS else 'stroke="#d8dee4"'
        parts.append(f'<path d="M{left} {y(value):.0f}h{PANEL_WIDTH}" {line}/>')
        parts.append(text(left - 10, y(value) + 4, label, 'text-anchor="end"'))
    parts += [text(x(count), BOTTOM + 20, str(count), 'text-anchor="middle"') for count in counts]
    parts.append(text(left + PANEL_WIDTH / 2, BOTTOM + 40, "Listeners", 'text-anchor="middle"'))
    # The later series lies under the earlier, and is wider so that it shows where they meet.
    for index, values in reversed(list(enumerate(series))):
        points, colour = (
            [(f"{x(count):.1f}", f"{y(value):.1f}") for count, value in values.items()],
            COLOURS[index],
        )
        path = " ".join(",".join(point) for point in points)
        parts.append(f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="2"/>')
        parts += [f'<circle cx="{cx}" cy="{cy}" r="{3.5 + 2 * index}" fill="{colour}"/>' for cx, cy in points]
    return parts


def draw(servers: dict[str, Runs]) -> str:
    def series(key: str) -> list[dict[int, float]]:
        return [{count: run[key] for count, run in runs.items()} for runs in servers.values()]

    parts = [f'<rect width="{WIDTH}" height="{HEIGHT}" rx="6" fill="#fff"/>']
    for index, name in enumerate(servers):
        parts.append(text(70 + 110 * index, 20, f"● {name}", f'fill="{COLOURS[index]}" font-weight="600"'))
    waits = [
        (10, "10 ms"),
        (TARGET_MS, f"{TARGET_MS} ms"),
        (1000, "1 s"),
        (10_000, "10 s"),
        (100_000, "100 s"),
    ]
    parts += panel(
        70, "First audio, p95", waits, lambda wait: math.log10(wait / 10) / 4, series("first_audio_ms_p95")
    )
    shares = [(share / 100, f"{share}%") for share in (0, 25, 50, 75, 100)]
    parts += panel(445, "Requests with a gap", shares, lambda share: share, series("gap_rate"))
    style = 'font-family="system-ui, sans-serif" font-size="13" fill="#1f2328"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}" {style}>'
    return "\n".join([opening, *parts, "</svg>\n"])
