"""The modules around the first one that differs, as lines of text."""

from __future__ import annotations

from repro.analysis.verdict import Verdict, What

_BEFORE, _AFTER = 3, 3


def module_lines(verdict: Verdict) -> list[str]:
    modules, first = verdict.modules, verdict.difference
    names = [module.name for module in modules]
    if not first or first.what is not What.ACTIVATION or first.names[0] not in names:
        return []
    at = names.index(first.names[0])
    rows = [("module", "output", "tolerance", "gradient", "")]
    for module in modules[max(0, at - _BEFORE) : at + _AFTER + 1]:
        gradient = "-" if module.gradient_error is None else f"{module.gradient_error:.1e}"
        mark = "<- first" if module is modules[at] else ""
        rows.append((module.name or "(model)", f"{module.error:.1e}", f"{module.tolerance:.1e}", gradient, mark))
    width = max(len(row[0]) for row in rows)
    return [
        f"  {name:<{width}}  {output:>8}  {tolerance:>9}  {gradient:>8}  {mark}".rstrip()
        for name, output, tolerance, gradient, mark in rows
    ]
