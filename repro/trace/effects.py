"""What a golden holds of a script beside its launches: its other effects, and whether a failed trainer fails it."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import dropwhile, islice, takewhile

from repro.compat.paths import is_under
from repro.launch.job import Job
from repro.trace.attempt import Attempt, attempt
from repro.trace.programs import EFFECTS, EFFECTS_OF_SUBCOMMANDS, WRAPPERS
from repro.trace.script_commands import commands_in, launches_in
from repro.trace.session import Event, Probe

_MOST_EFFECTS = 200


def effects_of(done: Attempt) -> tuple[str, ...]:
    """Return lines such as `deletes: rm -rf exp`, which are the same on every machine."""
    events = [event for event in done.of_kind("effect") if _is_the_projects(event.source, done)]
    ran = {os.path.normpath(done.setup.cwd / done.setup.script), *(event.source for event in done.events)}
    files = sorted(path for path in ran if _is_the_projects(path, done))
    conditional = {path: {n for one in commands_in(path) if one.is_conditional for n in one.lines} for path in files}
    first_launch = next((event.order for event in done.of_kind("launch")), ())
    certain = (event for event in events if event.line not in conditional[event.source])
    lines = (_as_it_ran(event, done, event.order > first_launch) for event in certain)
    written = (line for path in files for line in _as_written(path, conditional[path]))
    timing = (line for path in files for line in _timing(path))
    return tuple(islice(dict.fromkeys(filter(None, (*lines, *written, *timing))), _MOST_EFFECTS))


def _timing(path: str) -> Iterator[str]:
    """Nothing takes time in a trace, so their text stands for them."""
    for words in (command.words for command in commands_in(path)):
        if words[:1] == ("wait",):
            yield "waits: wait"
        elif words[:1] == ("timeout",):
            limit = takewhile(lambda word: word[:1] in "-$" or word[:1].isdigit() or word.isupper(), words[1:])
            yield f"limits: timeout {' '.join(limit)}"


def _is_the_projects(path: str, done: Attempt) -> bool:
    is_of_an_environment = path.endswith("/bin/activate") or "/site-packages/" in path
    return is_under(path, str(done.setup.golden_root)) and not is_of_an_environment


def _as_it_ran(event: Event, done: Attempt, is_after_a_launch: bool) -> str | None:
    if not (effect := _effect_of(event.argv)):
        return None
    place = "" if event.cwd == str(done.setup.cwd) else f", in {event.cwd}"
    time = ", after a launch" if is_after_a_launch else ""
    words = (shlex.quote(word) if " " in word or not word else word for word in event.argv)
    return f"{effect}: {' '.join(words)}{place}{time}"


def _as_written(path: str, lines: set[int]) -> Iterator[str]:
    """A trace reaches these only where some file is there, so their text stands for them."""
    for command in commands_in(path):
        if lines.intersection(command.lines) and (effect := _effect_of(command.words)):
            yield f"{effect}: {' '.join(command.words)}, on a condition"


def _effect_of(words: Sequence[str]) -> str | None:
    program, *arguments = [*dropwhile(_comes_before_a_program, words)] or [""]
    name = os.path.basename(program) or program
    if name == "find":
        return "deletes" if {"-delete", "rm"} & set(arguments) else None
    by_subcommand = (EFFECTS_OF_SUBCOMMANDS.get((name, word)) for word in arguments[:3])
    return EFFECTS.get(name) or next(filter(None, by_subcommand), None)


def _comes_before_a_program(word: str) -> bool:
    is_an_option = word.startswith("-") or "=" in word or word[:1].isdigit() or word == "{}"
    return is_an_option or os.path.basename(word) in (*WRAPPERS, "sudo", "xargs", "builtin")


def fails_with_its_trainer(done: Attempt) -> bool | None:
    """Trace again, with the last trainer failing. Return None where the script's status says nothing."""
    launches = done.of_kind("launch")
    if not launches or done.result.status != 0 or "failures" in done.setup.forgiven:
        return None
    if len(launches) == 1 and _is_the_last_command(launches[0], done):
        return True
    trainers = (event for event in reversed(launches) if Job(event.argv, event.environ).looks_like_training)
    trainer = next(trainers, launches[-1])
    failed = attempt(replace(done.setup, sandbox=done.level, probe=Probe(f"{trainer.line or ''}|{trainer.source}")))
    return failed.result.status != 0 if failed.of_kind("failed") and not failed.result.limit else None


def _is_the_last_command(launch: Event, done: Attempt) -> bool:
    """Then its status is the script's, and most scripts need no second trace."""
    commands = commands_in(launch.source)
    if launch.background or launch.source != os.path.normpath(done.setup.cwd / done.setup.script) or not commands:
        return False
    has_a_trap = any(command.words[:1] == ("trap",) for command in commands)
    own = (one for one in launches_in(launch.source, done.setup.launchers) if launch.line in one.lines)
    return not has_a_trap and any(one.ends_the_script for one in own)
