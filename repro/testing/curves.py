"""A pytest plugin: holding a real run to its golden loss curve."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from collections.abc import Callable, Mapping
from pathlib import Path

import pytest

from repro.testing.goldens import SETTINGS, golden_path


@pytest.fixture
def assert_golden_curve(request: pytest.FixtureRequest, tmp_path: Path) -> Callable[..., None]:
    """`assert_golden_curve(target, *args, steps=None, deterministic=False, ...)` is `repro verify --against`."""

    def check(
        target: object,
        *args: object,
        steps: int | None = None,
        deterministic: bool = False,
        pattern: str | None = None,
        in_place: bool = False,
        env: Mapping[str, object] | None = None,
        cwd: str | Path = ".",
        name: str | None = None,
    ) -> None:
        __tracebackhide__ = True
        path, update = golden_path(request, name, "curve.txt"), request.config.getoption("repro_update")
        if not update and not path.exists():
            pytest.fail(f"there is no golden curve {path}; write it with `pytest --repro-update`", pytrace=False)
        given = {"save" if update else "against": path, "steps": steps, "pattern": pattern}
        options = [f"--{option}={value}" for option, value in given.items() if value is not None]
        options += ["--deterministic"] * deterministic + ["--in-place"] * in_place
        settings = request.config.stash[SETTINGS]
        variables = {
            name: str(value) for name, value in {"REPRO_HOME": tmp_path, **settings.env, **(env or {})}.items()
        }
        # In a process of its own, since a run handles signals. pytest shows its standard error on a failure.
        done = subprocess.run(
            [sys.executable, "-m", "repro", "verify", "--format=json", *options, *map(str, (target, *args))],
            cwd=settings.root / cwd,
            env={**os.environ, **variables},
            stdout=subprocess.PIPE,
        )
        if done.returncode:
            verdict = json.loads(done.stdout or '{"message": "repro verify could not judge the run", "causes": []}')
            pytest.fail("\n".join([f"{path.name}: {verdict['message']}", *verdict["causes"]]), pytrace=False)

    return check
