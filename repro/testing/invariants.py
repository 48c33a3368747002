"""A pytest plugin: asserting that a trainer repeats, resumes, and trains alike in two launches."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pytest

from repro.devices.kinds import CPU, KINDS
from repro.testing.devices import CLAIMED
from repro.testing.verifying import resize_flags, verdict_of

Assertion = Callable[..., dict[str, Any]]
# A command line as text, or as its words.
Words = str | Path | Sequence[object]


def _text(words: Words) -> str:
    if isinstance(words, str):
        return words
    return shlex.join(map(str, [words] if isinstance(words, Path) else words))


def _words(target: Words, args: Iterable[object]) -> list[object]:
    return [*([target] if isinstance(target, str | Path) else target), *args]


@pytest.fixture
def _repro_verify(
    request: pytest.FixtureRequest,
    tmp_path: Path,
    claim_device: Callable[..., dict[str, str]],
    next_port: Callable[[], int],
) -> Assertion:
    def verify(
        options: Mapping[str, object],
        words: Sequence[object],
        *,
        steps: int | None = None,
        deterministic: bool = False,
        in_place: bool = False,
        env: Mapping[str, object] | None = None,
        cwd: str | Path = ".",
        devices: int = 1,
        framework: str = "torch",
        set: Mapping[str, object] | None = None,
        processes: int | None = None,
    ) -> dict[str, Any]:
        __tracebackhide__ = True
        # Another xdist worker may start a job at the same time.
        variables: dict[str, object] = dict.fromkeys(("MASTER_PORT", "PET_MASTER_PORT"), next_port())
        for name in (name for name in KINDS if name != CPU.name and request.node.get_closest_marker(name)):
            variables |= request.node.stash.get(CLAIMED, {}).get(name) or claim_device(name, framework, devices)
        given = {**options, "steps": steps, "deterministic": deterministic, "in-place": in_place}
        flags = [
            f"--{name}" if value is True else f"--{name}={value}"
            for name, value in given.items()
            if value is not None and value is not False
        ]
        flags += resize_flags(set, processes)
        verdict = verdict_of(request.config, tmp_path, flags, words, {**variables, **(env or {})}, cwd)
        if verdict.has_failed:
            pytest.fail(verdict.text, pytrace=False)
        return verdict.document

    return verify


@pytest.fixture
def assert_reproducible(_repro_verify: Assertion) -> Assertion:
    """`assert_reproducible(target, *args, steps=None, deterministic=False, ...)` is `repro verify`."""

    def check(target: Words, *args: object, **how: Any) -> dict[str, Any]:
        __tracebackhide__ = True
        return _repro_verify({}, _words(target, args), **how)

    return check


@pytest.fixture
def assert_resumes(_repro_verify: Assertion) -> Assertion:
    """`assert_resumes(target, *args, resume_args=None, resume_at=None, ...)` is `repro verify --resume`."""

    def check(
        target: Words, *args: object, resume_args: Words | None = None, resume_at: int | None = None, **how: Any
    ) -> dict[str, Any]:
        __tracebackhide__ = True
        options = {"resume": True, "resume-args": resume_args and _text(resume_args), "resume-at": resume_at}
        return _repro_verify(options, _words(target, args), **how)

    return check


@pytest.fixture
def assert_trains_alike(_repro_verify: Assertion) -> Assertion:
    """`assert_trains_alike(target, other, rtol=None, ...)` is `repro verify --versus`."""

    def check(target: Words, other: Words, *, rtol: float | None = None, **how: Any) -> dict[str, Any]:
        __tracebackhide__ = True
        return _repro_verify({"versus": _text(other), "rtol": rtol}, _words(target, ()), **how)

    return check
