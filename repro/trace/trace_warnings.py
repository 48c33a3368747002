"""Where a traced Plan may differ from a real run, and why a script launched nothing."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

from repro.trace.attempt import Attempt
from repro.trace.programs import HANDS_OVER
from repro.trace.sandbox.watcher import LINGER_SECONDS
from repro.trace.session import Event

_LEVEL_NOTES = {
    "landlock": "traced under Landlock, where writes are refused rather than discarded, and no socket opens",
    "none": "traced without a sandbox, so all but the launches and the recorded steps really ran",
}
_EVENT_NOTES = {
    "missing-source": "{} is missing, so what it would set is not in the plan",
    "missing-command": "the command {} is missing, so its output and effects are not in the plan",
    "missing-folder": "the folder {} is missing",
    "devices": "{} sees no device in a trace",
    "wait": "a loop slept 100 times without a launch, and the trace left it",
    "return-trap": "after a RETURN trap, launches in functions and subshells are found by name only",
    "limit": "{} failed in the sandbox, and counts as a success",
}


def inexact(done: Attempt, first: Attempt) -> Iterator[str]:
    setup, result = done.setup, done.result
    if done.level in _LEVEL_NOTES:
        yield _LEVEL_NOTES[done.level]
    if result.limit:
        yield f"the trace was cut short: {result.limit}"
    if setup.moved:
        yield f"traced from {setup.cwd}, since the script needs files that lie beside it"
    if setup.forgiven:
        past = "all that is missing and every failed command" if "failures" in setup.forgiven else "what is missing"
        yield f"the trace went on past {past}; as the script is here, {_ending(first)}"
    if setup.environ != first.setup.environ:
        yield "the script needs Slurm's variables, and got those of a job with one node and one device"
    if unset := set(re.findall(r"\$\{?(SLURM_\w+)", setup.content())) - setup.environ.keys():
        yield f"the script reads {', '.join(sorted(unset))}, which only a Slurm job has; --env gives a value"
    if result.left_running:
        yield f"background jobs still ran {LINGER_SECONDS} s after the script's end, and were stopped"
    if done.had_write_refused or "No space left on device" in result.stderr:
        yield "the sandbox refused a write, which may have changed what the script did"
    for event in done.of_kind(*_EVENT_NOTES):
        yield f"{_place(event, done)}: {_EVENT_NOTES[event.kind].format(event.argv[0])}"
    yield from _reads_of_output(done)


def _reads_of_output(done: Attempt) -> Iterator[str]:
    tees = {tee.streams[0]: tee for tee in done.of_kind("tee")}
    written: set[str] = set()
    for event in done.of_kind("launch", "read"):
        paths = {os.path.normpath(os.path.join(event.cwd, word.rpartition("=")[2])) for word in event.argv[1:]}
        if event.kind == "read":
            # The file may lie in a folder that a launch was given.
            if any(place in written for path in paths for place in (path, os.path.dirname(path)) if place != event.cwd):
                yield f"{_place(event, done)}: {event.argv[0]} reads a launch's output, which a trace does not have"
            continue
        stdout = event.streams[1] if len(event.streams) > 1 else ""
        if tee := tees.get(stdout):
            paths |= {os.path.normpath(os.path.join(tee.cwd, word)) for word in tee.argv[1:]}
            stdout = tee.streams[1]
        written |= {*paths, *event.streams[1:]}
        if stdout.startswith("pipe:") and stdout not in done.result.terminal:
            yield f"{_place(event, done)}: the script reads the output of {event.argv[0]}, which a trace does not have"


def why_no_launch(done: Attempt) -> str:
    if done.result.limit:
        return done.result.limit
    if missing := [event.argv[0] for event in done.of_kind("missing-command")]:
        return f"{_ending(done)}. If {missing[-1]} is a launcher, name it with --launcher"
    if handed := [event for event in done.of_kind("remote", "service") if event.argv[0] in HANDS_OVER]:
        return f"{_place(handed[-1], done)} hands its job to {handed[-1].argv[0]}; trace the script that runs there"
    if done.result.status == 0:
        return f"{_ending(done)}. It reached no launcher that repro knows; --launcher adds one"
    return _ending(done)


def _ending(done: Attempt) -> str:
    result, exits = done.result, done.of_kind("exit")
    # `set -x` lines are not the script's own words.
    errors = [line for line in result.stderr.splitlines() if not re.match(r"\++ ", line)]
    last_words = [
        line.strip() for lines in (errors, result.stdout.splitlines()) for line in list(filter(str.strip, lines))[-2:]
    ]
    place = f" at {_place(exits[-1], done)}" if exits else ""
    said = " / ".join(line for line in last_words if len(line) < 1000)
    return f"it ends with status {result.status}{place}" + (f", after printing: {said}" if said else "")


def _place(event: Event, done: Attempt) -> str:
    return f"{event.source.removeprefix(f'{done.setup.cwd}/')}:{event.line}"
