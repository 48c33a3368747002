"""Each module's error beside the tolerance, as SVG bars on a logarithmic scale."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from html import escape

from repro.analysis.verdict import ModuleError, Verdict
from repro.messages import printable

_MOST_ROWS, _LONGEST_NAME = 40, 44
_LEFT, _WIDTH, _ROW, _TOP = 290, 500, 18, 22
_LEAST_POWER = -9


def module_chart(verdict: Verdict) -> str:
    """Of the modules around the first that is past the tolerance."""
    modules = list(verdict.modules)
    if not modules:
        return ""
    first = next((at for at, one in enumerate(modules) if one.error > one.tolerance), 0)
    start = max(0, min(first - _MOST_ROWS // 2, len(modules) - _MOST_ROWS))
    shown = modules[start : start + _MOST_ROWS]
    caption = f"Relative error of each module's output at step {verdict.steps}, in the order of the forward pass"
    caption += f" ({start + 1} to {start + len(shown)} of {len(modules)})" * (len(shown) < len(modules))
    frame = (
        f'<svg viewBox="0 0 {_LEFT + _WIDTH + 70} {2 * _TOP + _ROW * len(shown)}" role="img" aria-label="{caption}">'
    )
    return f'<figure class="modules"><figcaption>{caption}</figcaption>{frame}{"".join(_parts(shown))}</svg></figure>'


def _place(error: float) -> float:
    power = min(0, max(_LEAST_POWER, math.log10(error))) if error > 0 else _LEAST_POWER
    return round(_LEFT + _WIDTH * (1 - power / _LEAST_POWER), 1)


def _parts(modules: Sequence[ModuleError]) -> Iterator[str]:
    bottom = _TOP + _ROW * len(modules)
    for power in range(_LEAST_POWER, 1):
        yield f'<path class="grid" d="M{_place(10**power)} {_TOP}V{bottom}"/>'
        yield f'<text x="{_place(10**power)}" y="{bottom + 14}" text-anchor="middle">{10**power:.0e}</text>'
    for row, module in enumerate(modules):
        name, top, end = printable(module.name or "(model)"), _TOP + _ROW * row, _place(module.error)
        label = name if len(name) <= _LONGEST_NAME else f"...{name[3 - _LONGEST_NAME :]}"
        kind = "past" if module.error > module.tolerance else "within"
        yield f'<text x="{_LEFT - 8}" y="{top + 13}" text-anchor="end">{escape(label)}</text>'
        yield f'<rect class="{kind}" x="{_LEFT}" y="{top + 3}" width="{end - _LEFT:.1f}" height="{_ROW - 6}">'
        yield f'<title>{escape(name)}</title></rect><text x="{end + 5}" y="{top + 13}">{module.error:.2g}</text>'
    limit = modules[0].tolerance
    yield f'<path class="limit" d="M{_place(limit)} {_TOP - 4}V{bottom}"/>'
    yield f'<text x="{_place(limit)}" y="{_TOP - 8}" text-anchor="middle">tolerance {limit:.2g}</text>'
