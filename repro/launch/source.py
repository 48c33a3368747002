"""What the text of the trainer's own file says about it. The file is read, and never imported."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

_READ_BYTES = 1 << 20


class HydraMain(NamedTuple):
    # From the trainer's folder.
    config_path: str | None
    config_name: str | None


class Source:
    def __init__(self, path: str | None) -> None:
        self.path = path if path and os.path.isfile(path) and os.access(path, os.R_OK) else None

    @cached_property
    def text(self) -> str:
        if not self.path:
            return ""
        with open(self.path, encoding="utf-8-sig", errors="replace") as file:
            return file.read(_READ_BYTES)

    @cached_property
    def imports(self) -> set[str]:
        return imported_by(self.text)

    @cached_property
    def hydra_main(self) -> HydraMain | None:
        """The arguments of its `@hydra.main`, where they are plain."""
        if "hydra.main" not in self.text:
            return None
        import ast

        try:
            nodes = list(ast.walk(ast.parse(self.text)))
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return None
        constants = {
            ast.unparse(node.targets[0]): node.value.value
            for node in nodes
            if isinstance(node, ast.Assign) and isinstance(node.value, ast.Constant)
        }
        for call in nodes:
            if isinstance(call, ast.Call) and ast.unparse(call.func) == "hydra.main":
                given = dict(zip(HydraMain._fields, call.args, strict=False)) | {k.arg: k.value for k in call.keywords}
                values = {
                    name: node.value if isinstance(node, ast.Constant) else constants.get(ast.unparse(node))
                    for name, node in given.items()
                }
                return HydraMain(*(v if isinstance(v := values.get(name), str) else None for name in HydraMain._fields))
        return None


def imported_by(text: str) -> set[str]:
    """The top names of the modules."""
    statements = re.findall(r"(?m)^[ \t]*(?:import|from) (\w[\w., ]*)", text)
    lists = (statement.partition(" import")[0] for statement in statements)
    return {name for modules in lists for name in re.findall(r"(?:^|, *)(\w+)", modules)}


def module_files(module: str, cwd: str, environ: Mapping[str, str]) -> Iterator[str]:
    """Where the project may have it. An installed package is known by its version."""
    for folder in ("", *environ.get("PYTHONPATH", "").split(":")):
        start = os.path.join(cwd, folder, *module.split("."))
        yield from (f"{start}.py", f"{start}/__main__.py")
