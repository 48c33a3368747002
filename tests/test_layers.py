"""Imports go one way, and only the smoke trainers load a framework."""

import ast

import pytest

from tests.support.project import ROOT

LAYERS = [
    "probe",
    "messages",
    "errors",
    "settings",
    "masking",
    "plan",
    "compat",
    "launch",
    "devices",
    "recipes.kit",
    "api",
    "recipes",
    "trace",
    "record",
    "provenance",
    "metrics",
    "runs",
    "diff",
    "analysis",
    "diagnose",
    "report",
    "check",
    "protection",
    "run",
    "isolated",
    "targets",
    "verify",
    "suite",
    "replay",
    "checking",
    "doctor",
    "cluster",
    "port",
    "smoke",
    "testing",
    "onboarding",
    "selftest",
    "cli",
    "__main__",
]
FRAMEWORKS = {"torch", "torch_npu", "paddle", "transformers", "verl", "numpy"}


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from ((prefix + alias.name).split(".") for alias in node.names)


def layer_of(names):
    """For a module's names below `repro`. The longer match wins."""
    return next((name for name in (".".join(names[:2]), *names[:1]) if name in LAYERS), None)


FILES = {path: layer_of(path.relative_to(ROOT / "repro").with_suffix("").parts) for path in ROOT.glob("repro/**/*.py")}


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_only_those_before_it(layer):
    files = [path for path in FILES if FILES[path] == layer]
    assert files
    later = LAYERS[LAYERS.index(layer) + 1 :]
    for path in files:
        for top, *rest in imports_of(path):
            assert not (top == "repro" and layer_of(rest) in later), f"{path} imports repro.{layer_of(rest)}"
            assert layer == "smoke" or top not in FRAMEWORKS, f"{path} imports {top}"


def test_every_part_has_a_layer():
    assert [path for path in FILES if not FILES[path]] == [ROOT / "repro/__init__.py"]
