"""From an attempt's events to a Plan."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace

from repro.masking.secrets import assigned_secrets, mask_text, secret_values
from repro.plan import Launch, Plan, Recorded, ScriptEnd, Step
from repro.plan.environment import SEARCH_PATHS, changes_between, own_variables
from repro.trace import programs, trace_warnings
from repro.trace.attempt import Attempt
from repro.trace.script_file import saving_faults
from repro.trace.session import Event

KEPT_OUTPUT_CHARACTERS = 16_000
_RECORDED_KINDS = {*programs.RECORDED, "missing-source", "missing-command", "missing-folder"}


def to_plan(done: Attempt, first: Attempt) -> Plan:
    """`first` is the faithful attempt, which `done` may have gone beyond."""
    setup, result = done.setup, done.result
    secrets = secret_values(setup.args, setup.environ).union(*(secret_values(e.argv, e.environ) for e in done.events))
    secrets |= {value for value in assigned_secrets(setup.content()) if "$" not in value}
    stdout, stderr = (mask_text(_end_of(text), secrets) for text in (result.stdout, result.stderr))
    steps = tuple(_steps(done))
    end = ScriptEnd(
        exit_status=result.status,
        stdout=stdout,
        stderr=stderr,
        sandbox=done.level,
        limit=result.limit,
        inexact=tuple(mask_text(note, secrets) for note in dict.fromkeys(trace_warnings.inexact(done, first))),
        why_no_launch=None if done.of_kind("launch") else mask_text(trace_warnings.why_no_launch(done), secrets),
    )
    warnings = tuple(saving_faults(setup))
    return Plan(
        first.setup.script, steps, warnings=warnings, secrets=tuple(secrets), workdir=str(first.setup.cwd), script=end
    )


def _end_of(text: str) -> str:
    """Whole lines, since half a secret would not be masked."""
    return text if len(text) <= KEPT_OUTPUT_CHARACTERS else text[-KEPT_OUTPUT_CHARACTERS:].partition("\n")[2]


def _steps(done: Attempt) -> Iterator[Step]:
    seen = set()
    tees = {tee.streams[0]: tee for tee in done.of_kind("tee")}
    configs = {event.order: event for event in done.of_kind("configs")}
    for event in done.events:
        if event.kind == "launch":
            yield replace(_launch(event, done, tees), traced_files=_files(configs.get(event.order)))
        elif event.kind in _RECORDED_KINDS:
            step = Recorded(event.kind, event.argv, event.cwd, event.source, event.line)
            # A polling loop repeats one step for as long as it runs.
            if step not in seen:
                seen.add(step)
                yield step


def _files(event: Event | None) -> tuple[tuple[str, bytes], ...]:
    if not event:
        return ()
    pairs = zip(event.argv[1::2], event.argv[2::2], strict=False)
    return tuple((os.path.normpath(os.path.join(event.cwd, name)), os.fsencode(text)) for name, text in pairs)


def _launch(event: Event, done: Attempt, tees: Mapping[str, Event]) -> Launch:
    outputs = [_destinations(stream, done, tees) for stream in event.streams[1:3]]
    stdout, stderr = outputs if len(outputs) == 2 else [(), ()]
    files = [place for place in (*stdout, *stderr) if place.startswith("/") and place != os.devnull]
    # The script named these, so they count as changed even where this machine had them so already.
    given, before = done.setup.environ, dict(done.setup.environ)
    for mention in event.environ.get("_REPRO_NAMED", "").split():
        name = mention[1:]
        if mention[0] == "u" and name not in event.environ and name[0] != "_":
            before.setdefault(name, "")
        elif name not in SEARCH_PATHS and name in given and given[name] == event.environ.get(name):
            before.pop(name, None)
    changes = changes_between(own_variables(before), own_variables(event.environ))
    return Launch(
        event.argv,
        event.cwd,
        tuple(sorted(changes, key=lambda change: change.name)),
        log=files[0] if files else None,
        source=event.source,
        line=event.line,
        background=event.background,
        stdout=stdout,
        stderr=stderr,
    )


def _destinations(stream: str, done: Attempt, tees: Mapping[str, Event]) -> tuple[str, ...]:
    """Files, "terminal", and "pipe" where the script itself reads it."""
    if stream in done.result.terminal:
        return ("terminal",)
    if stream not in tees:
        return (stream,) if stream.startswith("/") else ("pipe",)
    tee = tees[stream]
    files = (os.path.normpath(os.path.join(tee.cwd, word)) for word in tee.argv[1:] if not word.startswith("-"))
    return (*files, *_destinations(tee.streams[1], done, {key: value for key, value in tees.items() if key != stream}))
