"""Imports go one way, and only the smoke trainers load a framework."""

import ast

import pytest

from tests.support.project import ROOT

LAYERS = [
    "messages",
    "errors",
    "settings",
    "plan",
    "compat",
    "launch",
    "devices",
    "recipes",
    "trace",
    "record",
    "compare",
    "report",
    "check",
    "run",
    "workflows",
    "cluster",
    "api",
    "port",
    "smoke",
    "testing",
    "cli",
    "__main__",
]
FRAMEWORKS = {"torch", "torch_npu", "paddle", "transformers", "verl", "numpy"}


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from ((prefix + alias.name).split(".") for alias in node.names)


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_only_those_before_it(layer):
    files = [*ROOT.glob(f"repro/{layer}.py"), *ROOT.glob(f"repro/{layer}/**/*.py")]
    assert files
    later = LAYERS[LAYERS.index(layer) + 1 :]
    for path in files:
        for top, *rest in imports_of(path):
            assert not (top == "repro" and rest and rest[0] in later), f"{path} imports repro.{rest[0]}"
            assert layer == "smoke" or top not in FRAMEWORKS, f"{path} imports {top}"


def test_every_part_has_a_layer():
    parts = {path.relative_to(ROOT / "repro").parts[0].removesuffix(".py") for path in ROOT.glob("repro/**/*.py")}
    assert parts == {*LAYERS, "__init__"}
