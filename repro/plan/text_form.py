"""A Plan for people to read."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence

from repro.plan.environment import EnvChange
from repro.plan.model import Plan
from repro.plan.secrets import MASK, is_secret_name, mask_argv, mask_urls
from repro.plan.steps import Chmod, Command, Download, Launch, Mkdir, Step, Summary


def render_text(plan: Plan) -> str:
    lines = [*plan.status_lines, ""] if plan.status_lines else []
    for step in plan.steps:
        title, *details = _describe(step)
        lines += [f"{step.kind:<9}{title}", *(f"    {detail}" for detail in details)]
    return "\n".join([*lines, *plan.closing_lines])


def _describe(step: Step) -> Iterator[str]:
    match step:
        case Launch() | Command():
            yield f"in {step.cwd}" + (f", logged to {step.log}" if step.log else "")
            if isinstance(step, Command) and step.replaces:
                yield f"(deletes and refills {step.replaces})"
            if isinstance(step, Launch) and step.raise_core_limit:
                yield "(with the highest core-file limit)"
            yield from map(_describe_change, step.env)
            yield from _command_lines(mask_argv(step.argv))
        case Mkdir():
            yield step.path
        case Download():
            manner = "replacing its contents" if step.overwrite else "unless it is filled already"
            yield f"{mask_urls(step.url)} into {step.folder}, {manner}"
        case Chmod():
            folders = f" (folders {step.dir_mode})" if step.dir_mode else ""
            yield f"{step.file_mode}{folders} on this run's output at {step.path}"
        case Summary():
            yield f"of {step.log}, at global batch size {step.global_batch_size}"


def _describe_change(change: EnvChange) -> str:
    if change.op == "unset":
        return f"unset {change.name}"
    value = MASK if is_secret_name(change.name) else shlex.quote(mask_urls(change.value))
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
