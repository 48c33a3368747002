"""Faults that show as a script runs: missing-source, missing-log-dir, hidden-exit-status, an unfilled `cd`."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import replace

from repro.check.findings import Finding, found
from repro.check.scripts import Scripts
from repro.check.words import unfilled_part
from repro.launch.job import Job
from repro.trace.attempt import Attempt, attempt
from repro.trace.session import Event, Probe

# Each costs one more trace.
MOST_FAILED_LAUNCHES = 4
_OPTIONS_OF_TEE = r"-[aip]+|--?|--(append|ignore-interrupts|output-error.*)"
# A log's name may hold a setting.
_FOR_A_TRAINER = r"(?s)--[A-Za-z].*|[+~]{0,2}[A-Za-z_][\w.@-]*=(?!.*\.(log|txt|out|err)$).*"


def _words_at(scripts: Scripts, source: str, line: int | None) -> list[str]:
    script = scripts.get(source)
    statement = script and script.statement_at(line)
    return [word.text for word in statement.words] if statement else []


def arguments_as_commands(done: Attempt) -> Iterator[Finding]:
    """What the text does not show, as inside `eval` or `bash -c`."""
    for event in done.of_kind("missing-command"):
        if re.match(r"--[A-Za-z]", event.argv[0]) and any(one.order < event.order for one in done.of_kind("launch")):
            message = f"bash takes {event.argv[0].partition('=')[0]} for a command, so it and all after it are lost"
            yield found("lost-arguments", message, at=(event.source, event.line))
            return


def arguments_of_tee(done: Attempt, scripts: Scripts) -> Iterator[Finding]:
    for event in done.of_kind("tee"):
        words = [word for word in event.argv[1:] if not re.fullmatch(_OPTIONS_OF_TEE, word)]
        if lost := next((word for word in words[1:] if re.fullmatch(_FOR_A_TRAINER, word)), None):
            name = lost.partition("=")[0]
            message = f"{name} stands after `| tee`, so it is tee that gets it"
            finding = found("lost-arguments", message, name, fix="move `| tee` and its file behind the last argument")
            yield scripts.place(finding, event.source, event.line)


def missing_sources(done: Attempt, scripts: Scripts) -> Iterator[Finding]:
    for event in done.of_kind("missing-source"):
        # With `||`, the script has allowed for it.
        if "||" not in _words_at(scripts, event.source, event.line) and not _may_come_from_a_step(
            done, event, event.argv[0]
        ):
            yield found("missing-source", f"{event.argv[0]} does not exist", at=(event.source, event.line))


def unfilled_folders(done: Attempt, scripts: Scripts) -> Iterator[Finding]:
    for event in done.of_kind("missing-folder"):
        # The checkout's own path may look like a placeholder.
        part = unfilled_part(event.argv[0].removeprefix(f"{done.setup.cwd}/"), event.cwd)
        if part and not _may_come_from_a_step(done, event, event.argv[0]):
            finding = found("placeholder", f"the script changes to {event.argv[0]}, which is left to fill in", part)
            yield scripts.place(finding, event.source, event.line)


def missing_log_folders(done: Attempt, scripts: Scripts) -> Iterator[Finding]:
    # A folder that the sandbox would not make may well be made in a real run.
    if "mkdir: cannot create" in done.result.stderr:
        return
    for event in done.of_kind("missing-log-dir"):
        folder = os.path.dirname(event.argv[1])
        if not _may_come_from_a_step(done, event, folder):
            message = f"tee cannot write {event.argv[1]}, since {folder} does not exist"
            yield found("missing-log-dir", message, fix=f"run `mkdir -p {folder}` first", at=(event.source, event.line))
    lacking = {event.argv[0] for event in done.of_kind("missing-source", "missing-command")}
    for name, line, path in re.findall(
        r"(?m)^(.+): line ([0-9]+): ([^:\n]+/[^:\n]+): No such file", done.result.stderr
    ):
        source = os.path.normpath(done.setup.cwd / name)
        words, folder = _words_at(scripts, source, int(line)), os.path.dirname(path)
        writes = any(re.fullmatch(r"[12&]?>>?", word) for word in words) and "<" not in words
        # Where data goes, rather than a log, an earlier step of a real run has mostly made the folder.
        is_log = re.search(r"(?i)log|\.(out|err)$", path) or re.search(r"torchrun|deepspeed|train\.py", " ".join(words))
        if writes and is_log and path not in lacking and not (done.setup.cwd / folder).is_dir():
            yield found(
                "missing-log-dir",
                f"bash cannot write {path}, since {folder} does not exist",
                consequence="the command is never started",
                fix=f"run `mkdir -p {folder}` first",
                at=(source, int(line)),
            )


def _may_come_from_a_step(done: Attempt, event: Event, path: str) -> bool:
    """Whether an earlier command, which the trace did not carry out, names the path or a folder above it."""
    wanted = os.path.normpath(os.path.join(event.cwd, path))
    for step in done.of_kind("launch", "download", "unpack", "install"):
        is_beside = step.kind == "launch" and (
            (step.source, step.line) == (event.source, event.line) or _feeds(step, done, event)
        )
        if step.order < event.order and not is_beside:
            named = {os.path.normpath(os.path.join(step.cwd, word.rpartition("=")[2])) for word in step.argv[1:]}
            if any(f"{wanted}/".startswith(f"{name}/") for name in named - {step.cwd}):
                return True
    return False


def _feeds(launch: Event, done: Attempt, event: Event) -> bool:
    tees = (tee for tee in done.of_kind("tee") if (tee.source, tee.line) == (event.source, event.line))
    return any(tee.streams[0] in launch.streams[1:] for tee in tees)


def hidden_exit_statuses(done: Attempt, scripts: Scripts) -> Iterator[Finding]:
    """Trace again for each trainer, with that one failing."""
    launches = done.of_kind("launch")
    # Where failures were ignored to reach the launch, the status says nothing.
    if "failures" in done.setup.forgiven or done.result.limit:
        return
    candidates = [event for event in launches if not _is_asked(event, scripts) and not _is_server(event, done)]
    trainers = [event for event in candidates if Job(event.argv, event.environ).looks_like_training] or candidates[-1:]
    sites = list({(event.source, event.line): event for event in trainers}.values())
    for event in sites[-MOST_FAILED_LAUNCHES:]:
        probe = Probe(f"{event.line or ''}|{event.source}")
        failed = attempt(replace(done.setup, sandbox=done.level, probe=probe))
        # More launches than before mean that the script tried again.
        if failed.result.status == 0 and failed.of_kind("failed") and len(failed.of_kind("launch")) <= len(launches):
            yield _hidden(event, done, scripts)


def _is_asked(event: Event, scripts: Scripts) -> bool:
    """As in `N=$(python count.py)`."""
    words = _words_at(scripts, event.source, event.line)
    return bool(words) and all(re.match(r"\w+=|(export|local|echo)$", word) for word in words)


def _is_server(event: Event, done: Attempt) -> bool:
    return event.background and any(kill.order > event.order for kill in done.of_kind("kill"))


def _hidden(event: Event, done: Attempt, scripts: Scripts) -> Finding:
    words, fix = _words_at(scripts, event.source, event.line), None
    if "||" in words:
        fix = "end the part after `||` with `exit 1`"
    elif event.background and "&" in words:
        fix = 'keep `pid=$!`, and end with `wait "$pid"`'
    elif words[:1] in (["if"], ["!"]):
        fix = "end the branch for failure with `exit 1`"
    name = Job(event.argv, {}).command.name
    message = f"if {name} fails, the script still ends with status 0"
    return scripts.place(found("hidden-exit-status", message, fix=fix), event.source, event.line)
