"""The modules around the first one that differs, as lines of text."""

from __future__ import annotations

from repro.analysis.curves import Comparison

_BEFORE, _AFTER = 3, 3


def module_lines(comparison: Comparison) -> list[str]:
    modules, where = comparison.modules or (), comparison.first_difference or {}
    names = [module["name"] for module in modules]
    if where.get("what") != "activation" or where["name"] not in names:
        return []
    at = names.index(where["name"])
    rows = [("module", "output", "tolerance", "gradient", "")]
    for module in modules[max(0, at - _BEFORE) : at + _AFTER + 1]:
        figures = (
            "-" if module[kind] is None else f"{module[kind]:.1e}" for kind in ("error", "tolerance", "gradient_error")
        )
        rows.append((module["name"] or "(model)", *figures, "<- first" * (module is modules[at])))  # type: ignore[arg-type]
    width = max(len(row[0]) for row in rows)
    return [
        f"  {name:<{width}}  {output:>8}  {tolerance:>9}  {gradient:>8}  {mark}".rstrip()
        for name, output, tolerance, gradient, mark in rows
    ]
