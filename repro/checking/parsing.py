"""`repro check --parse`: asking the trainer's own parser about its arguments."""

from __future__ import annotations

import re
import shlex
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from repro.check.findings import Finding, found
from repro.check.report import Verdict, masked
from repro.errors import ReproError
from repro.isolated.protected_run import run_protected
from repro.isolated.safe_launches import safe_launches
from repro.launch.job import job_of
from repro.launch.settings import lookup_name
from repro.metrics.logs.formats import plain_text
from repro.plan import Launch
from repro.probe.options import STOPPED, Options
from repro.protection.folders import remove_tree
from repro.protection.guard import Guard
from repro.protection.levels import Scope
from repro.record.probe_output import Event, events_in
from repro.run.observer import RunOptions
from repro.run.stdio import silence
from repro.targets.target import Target

DEFAULT_SECONDS = 120
_GRACE_SECONDS, _TAIL_BYTES = 3, 2000
_FALSE = ("false", "0", "no", "off")


class _Outcome(NamedTuple):
    # Each with its name.
    launches: list[tuple[Launch, str]]
    secrets: set[str]
    last_line: str
    is_late: bool
    # What it printed of an error, for a parser that only exits.
    complaint: str


def check_parsers(target: Target, seconds: float, ignored: frozenset[str]) -> Verdict:
    top = Path(tempfile.mkdtemp(prefix="repro-"))
    answers = top / "answers"
    try:
        with silence():
            outcome = _run(target, top, answers, seconds)
        every = list(events_in(str(answers), "parser"))
        events = [event for event in every if event["event"] != "settings"]
        findings = dict.fromkeys(finding for event in every for finding in _findings(event, outcome))
        kept = [finding for finding in masked(findings, outcome.secrets) if finding.code not in ignored]
        return Verdict(target.name, kept, None if findings else _unjudged(events, outcome, answers, seconds))
    except ReproError as error:
        return Verdict(target.name, [], str(error))
    finally:
        remove_tree(top)


def _run(target: Target, top: Path, answers: Path, seconds: float) -> _Outcome:
    launches: list[tuple[Launch, str]] = []
    tail, deadline = bytearray(), time.monotonic() + seconds

    def is_enough(output: bytes, _: object) -> bool:
        tail[:] = (tail + output)[-_TAIL_BYTES:]
        return time.monotonic() > deadline

    def work(guard: Guard, options: RunOptions) -> _Outcome:
        def approve(launch: Launch, _secrets: set[str]) -> None:
            name = job_of(launch, guard.environ).command.name
            launches.append((replace(launch, source=launch.source and guard.real(launch.source)), name))

        with safe_launches(guard, top / "output") as adjust:
            observer = target.under(guard).run(replace(options, adjust=adjust, approve=approve))[1]
        lines = [line for line in plain_text(bytes(tail)).splitlines() if not line.startswith(("repro:", "=", " "))]
        complaints = [line.strip(" │") for line in lines if re.search(r"(?i)error|unrecognized|unknown|invalid", line)]
        is_late, complaint = time.monotonic() > deadline, "".join(complaints[-1:]) or "its parser exited"
        return _Outcome(launches, observer.secrets.values, "".join(lines[-1:]), is_late, complaint)

    probe = Options("full", str(answers), str(answers), parses_only=True)
    options = RunOptions(_GRACE_SECONDS, check=False, is_enough=is_enough, probe=probe)
    return run_protected(
        work, options, Scope(top / "output", target.setup.cwd, target.setup.environ, (answers, *target.own_folders()))
    )


def _findings(event: Event, outcome: _Outcome) -> Iterator[Finding]:
    launch, name = outcome.launches[event["launch"] - 1]
    place = (launch.source, launch.line or 1) if launch.source else None
    if event["event"] == "rejected":
        reason = " ".join(event["message"].split()) or outcome.complaint
        yield found("rejected-arguments", f"{name} rejects its arguments: {reason}", at=place)
    elif event["event"] == "settings":
        switched_on = {lookup_name(own).lstrip("-") for own, value in event["values"].items() if value == "True"}
        for one in job_of(launch, {}).settings.effective():
            if one.argument and one.value.lower() in _FALSE and lookup_name(one.name).lstrip("-") in switched_on:
                message = f"{one.spelling} is given {one.value}, and {name}'s parser makes it True"
                yield found("false-is-true", message, one.spelling, at=place)
    elif event.get("ignored"):
        yield found("ignored-arguments", f"{name}'s parser does not know {shlex.join(event['ignored'])}", at=place)


def _unjudged(events: list[Event], outcome: _Outcome, answers: Path, seconds: float) -> str | None:
    if not outcome.launches:
        return "it launches nothing"
    answered = {event["launch"] for event in events}
    silent = [name for number, (_, name) in enumerate(outcome.launches, 1) if number not in answered]
    if not silent:
        return None
    if (answers / STOPPED).exists():
        return f"{silent[-1]} came to its first step with no parser that repro knows, and was stopped"
    if outcome.is_late:
        return f"the parser of {silent[-1]} did not answer in {seconds:g} s; --parse-timeout gives it longer"
    # A helper before the trainer may have none.
    if len(outcome.launches) in answered:
        return None
    return f"{silent[-1]} ended before a parser that repro knows had answered" + f": {outcome.last_line}" * bool(
        outcome.last_line
    )
