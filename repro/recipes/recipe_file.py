"""A recipe in a Python file of the user's."""

from __future__ import annotations

import ast
import dataclasses
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from repro.compat.files import read_limited
from repro.errors import ReproError
from repro.plan import Perform, Plan
from repro.recipes import Recipe
from repro.recipes.kit.context import Context
from repro.recipes.kit.entry import defines_a_recipe
from repro.recipes.kit.stages import in_stages
from repro.recipes.neighbours import Neighbours

SIZE_LIMIT_BYTES = 1 << 20


def load_recipe_file(name: str, cwd: Path) -> Recipe:
    return recipe_from(read_limited(cwd / name, SIZE_LIMIT_BYTES), name, str(cwd / name))


def recipe_from(source: bytes | str, name: str, path: str) -> Recipe:
    module = sys.modules["repro_recipe_file"] = ModuleType("repro_recipe_file")
    module.__file__ = path
    neighbours = Neighbours(os.path.dirname(os.path.realpath(path)))
    with _as_message(path), neighbours.importable():
        tree = ast.parse(source, path)
        # Running a trainer's own file here would start to train.
        if not defines_a_recipe(tree):
            raise ReproError(
                f"{name} is not a recipe, which defines `Options` and `plan`; a trainer starts as `python {name}`"
            )
        if _imports_others(tree):
            neighbours.forget_namesakes()
        exec(compile(tree, path, "exec", dont_inherit=True), vars(module))
        if not all("option" in field.metadata for field in dataclasses.fields(module.Options)):
            raise ReproError(f"{name}: each field of Options must be made with option(...)")

    declared = getattr(module, "ARGUMENTS", None)
    if declared not in (None, "positional", "any"):
        raise ReproError(f'{name}: ARGUMENTS must be "positional" or "any"')
    own_flags = getattr(module, "OWN_FLAGS", [])
    if not (isinstance(own_flags, list | tuple) and all(isinstance(flag, str) for flag in own_flags)):
        raise ReproError(f'{name}: OWN_FLAGS must be a list of flags, such as ["--workdir"]')
    if not _may_read_the_device(tree):
        # As ours it would have no effect, and the training would go to another device than the one that was named.
        own_flags = [*own_flags, "--device"]

    def last_stage(options: Any, context: Context, perform: Perform) -> Plan:
        with _as_message(path), neighbours.importable():
            made = module.plan(options, dataclasses.replace(context, reads_arguments=bool(declared), perform=perform))
        if not isinstance(made, Plan):
            raise ReproError(f"{name}: plan() must end with `return script.build()`")
        return made

    def plan(options: Any, context: Context) -> Plan:
        if context.perform:
            return last_stage(options, context, context.perform)
        return in_stages(lambda perform: last_stage(options, context, perform), context.guesses)

    summary = (module.__doc__ or name).strip().splitlines()[0].rstrip(".")
    return Recipe(name, module.Options, plan, "", "", summary, declared or "positional", tuple(own_flags))


def _imports_others(tree: ast.Module) -> bool:
    modules = [node.module or "" for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
    modules += [alias.name for node in ast.walk(tree) if isinstance(node, ast.Import) for alias in node.names]
    return any(name != "repro.api" and name.partition(".")[0] not in sys.stdlib_module_names for name in modules)


def _may_read_the_device(tree: ast.Module) -> bool:
    attributes = (node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute))
    return _imports_others(tree) or any(name in ("device", "require_device") for name in attributes)


@contextmanager
def _as_message(path: str) -> Iterator[None]:
    try:
        yield
    except ReproError:
        raise
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path]
        line = error.lineno if isinstance(error, SyntaxError) else lines[-1] if lines else 1
        advice = "; is a variable or an argument missing?" * isinstance(error, ZeroDivisionError)
        raise ReproError(f"{path}:{line}: {type(error).__name__}: {error}{advice}") from None
