"""A Plan for people to read."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence

from repro.plan.environment import EnvChange
from repro.plan.masking import masked_steps
from repro.plan.model import Plan, ScriptEnd
from repro.plan.steps import (
    Background,
    CatchUp,
    Chmod,
    Command,
    Download,
    Echo,
    Foreground,
    Launch,
    Mkdir,
    Recorded,
    Step,
    Summary,
    Ulimit,
    Wait,
)

_ERROR_LINES = 10


def render_text(plan: Plan) -> str:
    lines = [*plan.status_lines, ""] if plan.status_lines else []
    for step in masked_steps(plan):
        title, *details = _describe(step, plan.workdir)
        lines += [f"{step.kind:<8} {title}", *(f"    {detail}" for detail in details)]
    lines += [*plan.closing_lines, *(_ending(plan.script) if plan.script else ())]
    return "\n".join(lines).replace("\r", "\\r")


def _ending(script: ScriptEnd) -> Iterator[str]:
    # `set -x` lines repeat what the steps say.
    errors = [line for line in script.stderr.splitlines() if line.strip() and not line.startswith("+")]
    yield from (f"{'stderr':<9}{line}" for line in errors[-_ERROR_LINES:])
    yield from (f"{'inexact':<9}{note}" for note in script.inexact)
    if script.why_no_launch:
        yield f"No launch: {script.why_no_launch}"
    elif script.exit_status is not None:
        yield f"The script ends with status {script.exit_status}."


def _place(step: Launch | Recorded, workdir: str) -> str:
    if not step.source:
        return "by a recipe"
    return f"{step.source.removeprefix(f'{workdir}/')}:{step.line or '?'}"


def _describe(step: Step, workdir: str) -> Iterator[str]:
    match step:
        case Recorded():
            yield f"{_place(step, workdir)}, {step.effect}: {shlex.join(step.argv)}"
        case Launch() if step.stdout:
            yield f"{_place(step, workdir)}, in {step.cwd}" + (", in the background" if step.background else "")
            errors = "" if step.stderr == step.stdout else f"; errors to {' and '.join(step.stderr)}"
            yield f"(output to {' and '.join(step.stdout)}{errors})"
            yield from map(_describe_change, step.env)
            yield from _command_lines(step.argv)
        case Launch() | Command():
            yield f"in {step.cwd}" + (f", logged to {step.log}" if step.log else "")
            if isinstance(step, Launch) and step.output:
                yield f"(output to {step.output})"
            if isinstance(step, Launch) and step.error_log:
                yield f"(errors logged to {step.error_log})"
            if isinstance(step, Command) and step.replaces:
                yield f"(deletes and refills {step.replaces})"
            if isinstance(step, Launch) and step.raise_core_limit:
                yield "(with the highest core-file limit)"
            yield from map(_describe_change, step.env)
            yield from _command_lines(step.argv)
        case Echo():
            yield step.line
        case Mkdir():
            yield step.path
        case Download():
            mode = "replacing its contents" if step.overwrite else "unless it is filled already"
            yield f"{step.url} into {step.folder}, {mode}"
        case Chmod():
            folders = f" (folders {step.dir_mode})" if step.dir_mode else ""
            yield f"{step.file_mode}{folders} on this run's output at {step.path}"
        case Ulimit():
            yield f"{step.flag} {step.value}"
        case CatchUp():
            yield "what follows depends on the steps above; a run plans it anew once they are done"
        case Background():
            yield f"from here, as job {step.job}"
        case Foreground():
            yield "again, while that job runs"
        case Wait():
            yield "for the jobs"
        case Summary():
            yield f"of {step.log}, at global batch size {step.global_batch_size}"


def _describe_change(change: EnvChange) -> str:
    if change.op == "unset":
        return f"unset {change.name}"
    value = shlex.quote(change.value)
    rest = f":${change.name}" if change.op == "prepend" else ""
    return f"{change.name}={value}{rest}" + ("  (if that file exists)" if change.if_exists else "")


def _command_lines(argv: Sequence[str]) -> list[str]:
    """One flag with its value, or one other word, to a line."""
    groups = [[argv[0]]]
    for word in argv[1:]:
        flag, *values = groups[-1]
        if flag.startswith("-") and "=" not in flag and not values and not word.startswith("-"):
            groups[-1].append(word)
        else:
            groups.append([word])
    return " \\\0  ".join(map(shlex.join, groups)).split("\0")
