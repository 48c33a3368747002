"""The four smoke trainers on each device. Run them with `pytest --pyargs repro -m npu`, or `cuda` or `cpu`."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import pytest

from repro.devices.kinds import KINDS
from repro.devices.machine import Machine
from repro.recipes import RECIPES
from repro.selftest import checks
from repro.testing.invariants import Assertion
from repro.testing.verifying import verdict_of


class Subject(NamedTuple):
    recipe: str
    device: str
    selection: dict[str, str]


@pytest.fixture(
    params=[
        pytest.param((recipe, device), marks=getattr(pytest.mark, device), id=f"{recipe}-{device}")
        for recipe in RECIPES
        for device in KINDS
        if (recipe, device) != ("pglbox", "npu")
    ]
)
def subject(request: pytest.FixtureRequest, machine: Machine, claim_device: Callable[..., dict[str, str]]) -> Subject:
    recipe, device = request.param
    selection = claim_device(device, checks.framework_of(recipe))
    if missing := checks.missing_packages(recipe, machine):
        if device in request.config.getoption("require_device"):
            pytest.fail(missing, pytrace=False)
        pytest.skip(missing)
    return Subject(recipe, device, selection)


def test_it_follows_its_golden_curve(subject: Subject, pytestconfig: pytest.Config, tmp_path: Path) -> None:
    options = [f"--against={checks.golden_for(subject.recipe, subject.device)}"]
    verdict = verdict_of(pytestconfig, tmp_path / "store", options, checks.smoke_run(*subject), {}, tmp_path)
    assert not verdict.has_failed, verdict.text


def test_it_is_reproducible(subject: Subject, assert_reproducible: Assertion, tmp_path: Path) -> None:
    found = assert_reproducible(checks.smoke_run(*subject), steps=checks.COMPARED_STEPS, cwd=tmp_path)
    assert (found["evidence"], found["steps"]) == ("probe", checks.COMPARED_STEPS)


def test_it_resumes(subject: Subject, assert_resumes: Assertion, tmp_path: Path) -> None:
    saved, after = checks.FIRST_SAVE[subject.recipe], checks.STEPS_AFTER_A_RESUME
    found = assert_resumes(checks.smoke_run(*subject), steps=saved + after, cwd=tmp_path)
    assert (found["resume"]["step"], found["steps"]) == (saved, after)


def test_it_trains_as_on_the_cpu(subject: Subject, assert_trains_alike: Assertion, tmp_path: Path) -> None:
    found = assert_trains_alike(*checks.launches_to_compare(*subject), steps=checks.COMPARED_STEPS, cwd=tmp_path)
    assert found["steps"] == checks.COMPARED_STEPS and "gradient" in found["errors"]
