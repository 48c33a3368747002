"""Steps as a bash program that carries them out, jobs included. It holds secrets, so it is never shown or stored."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterable, Iterator, Mapping

from repro.plan.environment import apply_changes
from repro.plan.steps import Background, Command, Echo, Foreground, Launch, Mkdir, Step, Ulimit, Wait


def as_bash(steps: Iterable[Step], environ: Mapping[str, str], stops_at: tuple[type, ...] = (Launch, Command)) -> str:
    """For a bash that starts with `environ`. A failed step of a kind in `stops_at` ends it, or its job."""
    lines, exported = ["set -o pipefail"], [environ]
    for step in steps:
        match step:
            case Launch() | Command():
                wanted = apply_changes(step.env, environ)
                may_fail = not isinstance(step, stops_at) or (isinstance(step, Command) and step.may_fail)
                lines += [f"cd {shlex.quote(step.cwd)} || exit", *_changes(exported[-1], wanted)]
                lines.append(_command(step) + (" || :" if may_fail else " || exit"))
                exported[-1] = wanted
            case Echo():
                lines.append(f"printf '%s\\n' {shlex.quote(step.line)}")
            case Mkdir():
                lines.append(f"mkdir -p {shlex.quote(step.path)}")
            case Ulimit():
                lines.append(f"ulimit {shlex.join([step.flag, step.value])}")
            case Background():
                lines.append("{ :")
                exported.append(exported[-1])
            case Foreground():
                lines.append("} &")
                exported.pop()
            case Wait():
                lines.append("wait")
    return "\n".join([*lines, "wait", ""])


def _changes(before: Mapping[str, str], after: Mapping[str, str]) -> Iterator[str]:
    if gone := [name for name in before if name not in after]:
        yield f"unset -v {shlex.join(gone)}"
    if new := [
        f"{shlex.quote(name)}={shlex.quote(value)}" for name, value in after.items() if before.get(name) != value
    ]:
        yield f"export {' '.join(new)}"


def _command(step: Launch | Command) -> str:
    # Unquoted, such a first word would be an assignment.
    words = "''" * ("=" in step.argv[0]) + shlex.join(step.argv)
    launch = step if isinstance(step, Launch) else None
    tee = "tee -a" if launch and launch.appends else "tee"
    errors = f" 2> >({tee} {shlex.quote(launch.error_log)} >&2)" if launch and launch.error_log else ""
    if launch and launch.output:
        return f"{words}{errors} > {shlex.quote(launch.output)}"
    return f"{words}{errors or ' 2>&1'} | {tee} {shlex.quote(step.log)}" if step.log else words + errors


def in_memory(text: str) -> int:
    """A descriptor that holds the text, which as an argument anyone could read."""
    handle = os.memfd_create("steps")
    with open(handle, "wb", closefd=False) as file:
        file.write(os.fsencode(text))
    return handle
