"""Line charts as SVG, with no script."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from html import escape

Series = Sequence[tuple[float, float]]
# Okabe and Ito's, which people with any kind of colour vision tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#777777")
_WIDTH, _HEIGHT, _LEFT, _BOTTOM, _MARGIN = 540, 300, 56, 38, 12
_MOST_POINTS = 2000


def line_style(index: int) -> str:
    """Every second line is dashed, so that one that lies on another still shows."""
    dashes = ' stroke-dasharray="6 4"' if index % 2 else ""
    return f'fill="none" stroke="{COLOURS[index % len(COLOURS)]}" stroke-width="1.8"{dashes}'


def chart(title: str, lines: Sequence[tuple[str, Series]]) -> str:
    lines = [(name, _thinned([(x, y) for x, y in series if abs(y) < 1e300])) for name, series in lines]
    every = [point for _, series in lines for point in series]
    if not every:
        return f"<figure><figcaption>{escape(title)}</figcaption><p>No figures were found in the logs.</p></figure>"
    xs, ys = (_ticks(min(values), max(values)) for values in zip(*every, strict=True))

    def place(x: float, y: float) -> tuple[float, float]:
        across, up = (x - xs[0]) / (xs[-1] - xs[0]), (y - ys[0]) / (ys[-1] - ys[0])
        return round(_LEFT + across * (_WIDTH - _LEFT - 2 * _MARGIN), 1), round(
            _MARGIN + (1 - up) * (_HEIGHT - _BOTTOM - _MARGIN), 1
        )

    def parts() -> Iterator[str]:
        for y in ys:
            (left, level), (right, _) = place(xs[0], y), place(xs[-1], y)
            yield f'<path class="grid" d="M{left} {level}H{right}"/>'
            yield f'<text x="{left - 6}" y="{level + 4}" text-anchor="end">{y:.5g}</text>'
        for x in xs:
            yield f'<text x="{place(x, ys[0])[0]}" y="{_HEIGHT - 22}" text-anchor="middle">{x:.7g}</text>'
        yield f'<text x="{(_WIDTH + _LEFT) / 2}" y="{_HEIGHT - 4}" text-anchor="middle">step</text>'
        for index, (name, series) in enumerate(lines):
            corners = " ".join("{},{}".format(*place(*point)) for point in series)
            yield f'<polyline {line_style(index)} points="{corners}"><title>{escape(name)}</title></polyline>' * bool(
                series
            )

    frame = f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{escape(title)}">'
    return f"<figure><figcaption>{escape(title)}</figcaption>{frame}{''.join(parts())}</svg></figure>"


def _thinned(series: Series) -> Series:
    """Each stretch keeps its lowest and its highest point, so that a spike stays."""
    size = math.ceil(2 * len(series) / _MOST_POINTS) or 1
    stretches = (series[start : start + size] for start in range(0, len(series), size))
    return [point for part in stretches for point in sorted({f(part, key=lambda p: p[1]) for f in (min, max)})]


def _ticks(low: float, high: float) -> list[float]:
    span = max(high - low, abs(high) * 1e-4, 1e-12) if high > low else abs(high) or 1
    power = 10 ** math.floor(math.log10(span / 5))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= span / 6)
    first = math.floor(low / step)
    return [step * number for number in range(first, max(math.ceil(high / step), first + 1) + 1)]
