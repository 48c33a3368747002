"""Steps as a bash program that carries them out, jobs included. It holds secrets, so it is never shown or stored."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping

from repro.plan.environment import apply_changes
from repro.plan.job_ids import JOB_MARK, jobs_named_in
from repro.plan.steps import Background, Command, Echo, Foreground, Launch, Mkdir, Step, Ulimit, Wait


def as_bash(steps: Iterable[Step], environ: Mapping[str, str], stops_at: tuple[type, ...] = (Launch, Command)) -> str:
    """For a bash that starts with `environ`. A failed step of a kind in `stops_at` ends it, or its job."""
    steps = list(steps)
    commands = [step for step in steps if isinstance(step, Command)]
    signalled = {job for step in commands if step.argv[0] != "wait" for job in jobs_named_in(step)}
    lines, exported, words = ["set -o pipefail"], [environ], _Words()
    open_jobs: list[int] = []
    for step, following in zip(steps, [*steps[1:], None], strict=False):
        match step:
            case Launch() | Command():
                wanted = apply_changes(step.env, environ)
                may_fail = not isinstance(step, stops_at) or (isinstance(step, Command) and step.may_fail)
                lines += [f"cd {shlex.quote(step.cwd)} || exit", *words.changes(exported[-1], wanted)]
                if isinstance(following, Foreground):
                    # Its status is the job's.
                    lines.append(words.in_place(step) if open_jobs[-1] in signalled else words.command(step))
                else:
                    lines.append(words.command(step) + (" || :" if may_fail else " || exit"))
                exported[-1] = wanted
            case Echo():
                lines.append(f"printf '%s\\n' {words.quoted(step.line)}")
            case Mkdir():
                lines.append(f"mkdir -p {shlex.quote(step.path)}")
            case Ulimit():
                lines.append(f"ulimit {shlex.join([step.flag, step.value])}")
            case Background():
                lines.append("{ :")
                exported.append(exported[-1])
                open_jobs.append(step.job)
            case Foreground():
                lines += ["} &", f"_repro_job_{open_jobs[-1]}=$!"]
                exported.pop()
                words.started.add(open_jobs.pop())
            case Wait():
                lines.append("wait")
    return "\n".join([*lines, "wait", ""])


class _Words:
    def __init__(self) -> None:
        self.started: set[int] = set()

    def quoted(self, word: str) -> str:
        """A mark has `<`, so it stands inside single quotes."""
        return re.sub(
            JOB_MARK,
            lambda mark: f"'\"$_repro_job_{mark[1]}\"'" if int(mark[1]) in self.started else mark[0],
            shlex.quote(word),
        )

    def changes(self, before: Mapping[str, str], after: Mapping[str, str]) -> Iterator[str]:
        if gone := [name for name in before if name not in after]:
            yield f"unset -v {shlex.join(gone)}"
        if new := [
            f"{shlex.quote(name)}={self.quoted(value)}" for name, value in after.items() if before.get(name) != value
        ]:
            yield f"export {' '.join(new)}"

    def _argv(self, step: Launch | Command) -> str:
        # Unquoted, such a first word would be an assignment.
        return "''" * ("=" in step.argv[0]) + " ".join(map(self.quoted, step.argv))

    def command(self, step: Launch | Command) -> str:
        words, launch = self._argv(step), step if isinstance(step, Launch) else None
        tee = "tee -a" if launch and launch.appends else "tee"
        errors = f" 2> >({tee} {shlex.quote(launch.error_log)} >&2)" if launch and launch.error_log else ""
        if launch and launch.output:
            return f"{words}{errors} > {shlex.quote(launch.output)}"
        return f"{words}{errors or ' 2>&1'} | {tee} {shlex.quote(step.log)}" if step.log else words + errors

    def in_place(self, step: Launch | Command) -> str:
        """With no shell or tee around it, so that the job's id is the program's."""
        launch = step if isinstance(step, Launch) else None
        sign = ">>" if launch and launch.appends else ">"
        errors = f" 2{sign} {shlex.quote(launch.error_log)}" if launch and launch.error_log else ""
        if launch and launch.output:
            return f"exec {self._argv(step)} > {shlex.quote(launch.output)}{errors}"
        return f"exec {self._argv(step)}" + (
            f" {sign} {shlex.quote(step.log)}{errors or ' 2>&1'}" if step.log else errors
        )


def in_memory(text: str) -> int:
    """A descriptor that holds the text, which as an argument anyone could read."""
    handle = os.memfd_create("steps")
    with open(handle, "wb", closefd=False) as file:
        file.write(os.fsencode(text))
    return handle
