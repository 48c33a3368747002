"""A pytest plugin: each test of `repro test` as one of pytest's, for the launches that have a `test` table."""

from __future__ import annotations

import fcntl
import json
import os
import shlex
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pytest

from repro.devices.kinds import CPU, KINDS
from repro.settings import Settings, TestOptions
from repro.testing.cases import Case

# In a test's `user_properties`: the launch's name, and the test's name, status and message.
PROPERTY = "repro_test"
_CASE = pytest.StashKey[tuple[Case, str]]()


def tests_of(case: Case, settings: Settings, parent: pytest.Collector) -> Iterator[pytest.Item]:
    def test(request: pytest.FixtureRequest, workers_folder: Path) -> None:
        __tracebackhide__ = True
        _report(request.node, _document(case, settings, request, workers_folder))

    for name in case.test.names if case.test else ():
        item = pytest.Function.from_parent(parent, name=f"{case.name}-{name}", callobj=test)
        item.stash[_CASE] = case, name
        for mark in case.marks:
            item.add_marker(mark)
        yield item


def _document(case: Case, settings: Settings, request: pytest.FixtureRequest, folder: Path) -> dict[str, Any]:
    """The first of a launch's tests makes the runs for all, also under xdist."""
    __tracebackhide__ = True
    options, claim = case.test or TestOptions(), request.getfixturevalue("claim_device")
    # Another worker may start a job at the same time.
    variables = dict.fromkeys(("MASTER_PORT", "PET_MASTER_PORT"), str(request.getfixturevalue("next_port")()))
    kept = folder / f"repro-test-{case.name}.json"
    with kept.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for kind in (mark for mark in case.marks if mark in KINDS and mark != CPU.name):
            variables |= claim(kind, options.framework, options.processes or 1)
        if not kept.exists():
            selected = (item.stash[_CASE] for item in request.session.items if _CASE in item.stash)
            names = [name for own, name in selected if own.name == case.name]
            environ = {"REPRO_HOME": str(folder / f"repro-{case.name}"), **variables, **settings.env, **case.env}
            kept.write_text(_tested(case, options.flags(names), settings.root / case.cwd, environ))
    document: dict[str, Any] = json.loads(kept.read_text())
    return document


def _tested(case: Case, flags: Sequence[str], cwd: Path, variables: dict[str, str]) -> str:
    """It runs in a process of its own, since a run handles signals."""
    command = [sys.executable, "-m", "repro", "test", "--format=json", *flags, "--", *case.words]
    done = subprocess.run(command, cwd=cwd, env={**os.environ, **variables}, capture_output=True, errors="replace")
    document = json.loads(done.stdout) if done.stdout else {"error": done.stderr.strip()}
    return json.dumps({**document, "store": variables["REPRO_HOME"]})


def _report(item: pytest.Item, document: dict[str, Any]) -> None:
    __tracebackhide__ = True
    case, name = item.stash[_CASE]
    unjudged: dict[str, Any] = {"status": "failed", "message": document.get("error")}
    result = next((one for one in document.get("tests", ()) if one["name"] == name), unjudged)
    item.user_properties.append((PROPERTY, [case.name, name, result["status"], result["message"]]))
    is_only_undecided = result["status"] == "undecided" and document["verdict"] == "undecided"
    if result["status"] == "failed" or is_only_undecided:
        hint = f"To see a run: REPRO_HOME={shlex.quote(document['store'])} repro show RUN"
        pytest.fail(f"{result['message']}\n{hint}" if document.get("runs") else result["message"], pytrace=False)
    if result["status"] != "passed":
        pytest.skip(f"{result['status']}: {result['message']}")
