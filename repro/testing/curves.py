"""A pytest plugin: holding a real run to its golden loss curve."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path

import pytest

from repro.testing.goldens import golden_path
from repro.testing.verifying import resize_flags, verdict_of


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
        set: Mapping[str, object] | None = None,
        processes: int | None = None,
    ) -> None:
        __tracebackhide__ = True
        path, update = golden_path(request, name, "curve.txt"), request.config.getoption("repro_update")
        if not update and not path.exists():
            pytest.fail(f"there is no golden curve {path}; write it with `pytest --repro-update`", pytrace=False)
        given = {"save" if update else "against": path, "steps": steps, "pattern": pattern}
        options = [f"--{option}={value}" for option, value in given.items() if value is not None]
        options += ["--deterministic"] * deterministic + ["--in-place"] * in_place
        options += resize_flags(set, processes)
        if (verdict := verdict_of(request.config, tmp_path, options, (target, *args), env or {}, cwd)).has_failed:
            pytest.fail(f"{path.name}: {verdict.text}", pytrace=False)

    return check
