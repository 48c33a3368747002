"""A whole script as the text of a recipe."""

from __future__ import annotations

import ast
import copy
import os
import re
from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

from repro import api
from repro.port.expansions import Expander
from repro.port.launches import Launches
from repro.port.python_text import Group, laid_out, string
from repro.port.scope import Facts, Scope, Setting
from repro.port.script_flags import flags_of, long_names, shared_with_repro
from repro.port.statements import Body
from repro.port.syntax import Uncovered, parse
from repro.recipes.common_options import is_data_file
from repro.recipes.shim import Shim

_MOST_PASSES = 40
_PYTHON_TYPES = {"switch": "bool", "list": "list[str]", "array": "list[str]"}


class Translation(NamedTuple):
    text: str
    settings: list[Setting]
    reads_arguments: bool
    # The values that the recipe takes from the environment rather than hold.
    secrets: dict[str, str]
    # Each flag that the script parses itself, with a value if it takes one.
    flags: Sequence[tuple[str, ...]] = ()

    @property
    def parses_options(self) -> bool:
        return any(setting.is_flag for setting in self.settings)

    def shim(self, recipe: str) -> Shim:
        return Shim(recipe, passes_all=self.reads_arguments and not self.parses_options)


def translate(
    source: bytes, name: str, launchers: Container[str], launch_lines: Container[int], failed_sums: Container[int] = ()
) -> Translation:
    nodes, facts = parse(source), Facts()
    parses_options = any(
        re.match(r"(\.|source) .*parse_options\.sh", one.text) for node in nodes for one in node.walk()
    )
    own_flags = () if parses_options else long_names(nodes)
    for _ in range(_MOST_PASSES):
        before, scope = copy.deepcopy(facts), Scope(facts, source.decode(), failed_sums)
        scope.awaits_options, scope.own_flags = parses_options, own_flags
        expander = Expander(scope)
        refusal = None
        try:
            body = Body(expander, Launches(expander, launchers, launch_lines)).whole(nodes)
        except Uncovered as error:
            refusal = error
        facts.read = scope.reads | (facts.read if refusal else set())
        if any(
            getattr(facts, one) != getattr(before, one)
            for one in ("assigned", "used_as_text", "divided", "restored", "reassigned_early")
        ):
            # What was concluded from less may no longer hold.
            facts.types, facts.not_plain, facts.inherited, facts.stale_in_loop = {}, set(), set(), {}
        elif facts == before and refusal:
            raise refusal
        elif facts == before:
            is_raw = scope.reads_arguments and not parses_options
            text = _module(name, scope, body, shared_with_repro(nodes) if is_raw else [])
            flags = flags_of(nodes) if scope.reads_arguments else ()
            return Translation(text, list(scope.settings.values()), scope.reads_arguments, scope.secrets, flags)
    raise Uncovered("variables that depend on each other in too long a chain")


def _module(name: str, scope: Scope, body: list[str], own_flags: Sequence[str]) -> str:
    inherited = [f"    {scope.from_outside(one)}" for one in sorted(scope.facts.inherited & scope.facts.read)]
    for variable in sorted((scope.facts.shared & scope.facts.read) - scope.facts.inherited):
        kind = scope.facts.types.get(variable, "str")
        inherited.append(f"    {scope.name_of(variable)}: {_PYTHON_TYPES.get(kind, kind)}")
    fields = [line for setting in scope.settings.values() for line in _field(setting)]
    is_closed = any(line.startswith(("    return ", "    raise ")) for line in body)
    kind = "positional" if any(setting.is_flag for setting in scope.settings.values()) else "any"
    declarations = [f'ARGUMENTS = "{kind}"']
    if own_flags:
        declarations += laid_out(Group("OWN_FLAGS = [", list(map(string, own_flags)), "]"), "")
    lines = [
        *([*declarations, ""] if scope.reads_arguments else []),
        "",
        "@dataclass(frozen=True)",
        "class Options:",
        *(fields or ['    """The script has no settings."""']),
        "",
        "",
        "def plan(options: Options, context: Context) -> Plan:",
        f"    script = Script({string(name)}, context)",
        *inherited,
        *_with_exports_joined(body),
        *([] if is_closed else ["    return script.build()"]),
        "",
        "",
        'if __name__ == "__main__":',
        "    run_recipe(__file__)",
    ]
    used = {node.id for node in ast.walk(ast.parse("\n".join(lines))) if isinstance(node, ast.Name)}
    names = [one for one in api.__all__ if one in used]
    imports = laid_out(Group("from repro.api import (", names, ")"), "")
    imports = [f"from repro.api import {', '.join(names)}"] if len(imports) == 1 else imports
    # Shell text and comments keep their lines.
    waiver = ["# ruff: noqa: E501"] * any(len(one) > 120 for line in lines for one in line.split("\n"))
    title = re.sub(r"[^\w .+-]", "_", os.path.basename(name))
    return "\n".join(
        [
            f'"""The recipe of {title}."""',
            *waiver,
            "",
            "from dataclasses import dataclass",
            "",
            *imports,
            "",
            *lines,
            "",
        ]
    )


def _with_exports_joined(body: list[str]) -> Iterator[str]:
    run: dict[str, str] = {}
    is_blank = False
    for line in [*body, ""]:
        export = re.fullmatch(r"    script\.export\((\w+)=(.*)\)", line)
        # A later one may read an earlier one.
        if not export or export[1] in run or "script." in export[2]:
            yield from (
                laid_out(Group("script.export(", [f"{n}={v}" for n, v in run.items()], ")"), "    ") if run else ()
            )
            run = {}
        if export:
            run[export[1]] = export[2]
        elif line or not is_blank:
            yield line
        is_blank = not line


def _field(setting: Setting) -> list[str]:
    default = setting.default
    kind = _PYTHON_TYPES.get(default.type, default.type) + " | None" * (default.text is None)
    parts = [default.code, string(setting.help or f"The script's {setting.variable}")]
    if default.type == "int":
        parts.append("natural" if default.is_plain else "whole")
    elif default.type == "str" and re.fullmatch(r"-?[0-9]*\.[0-9]+|-?[0-9.]+[eE]-?[0-9]+", default.text or ""):
        parts.append("decimal")
    parts += [f"variable={string(setting.variable)}"] * (setting.variable != setting.name)
    parts += [f"env={string(setting.env)}"] if setting.env else []
    parts += ["may_be_empty=True"] * (default.type == "str" and default.text is not None and not default.is_plain)
    if setting.is_sourced and not is_data_file(default.text or ""):
        parts.append("sourced=True")
    return laid_out(Group(f"{setting.name}: {kind} = option(", parts, ")"), "    ")
