"""From a script to a proven recipe, or a refusal."""

from __future__ import annotations

import os
import re
import sys
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from repro.compat.files import read_shell_file
from repro.errors import ReproError
from repro.messages import counted
from repro.port.proof import cases, judge
from repro.port.syntax import Uncovered
from repro.port.translation import Translation, translate
from repro.trace import programs, trace_warnings
from repro.trace.parallel import map_in_processes
from repro.trace.script_file import saving_faults
from repro.trace.setup import Setup
from repro.trace.tracer import attempts

# The proof hands the script to bash as one argument.
SIZE_LIMIT_BYTES = 100_000
MOST_OPTIONS = 300
_FAILED_SUM = r": line ([0-9]{1,6}): .*(?:division by 0|operand expected)"


class Refusal(ReproError):
    def __init__(self, place: str, reason: str, advice: str) -> None:
        super().__init__(f"{place}: {reason}; {advice}. Nothing was written")
        self.reason = reason


class Port(NamedTuple):
    translation: Translation
    compared: list[str]
    launches: int
    # The script starts here, which may be its own folder.
    setup: Setup
    notes: list[str]


def port(setup: Setup, workers: int = 1) -> Port:
    source, name = read_shell_file(setup.cwd / setup.script, SIZE_LIMIT_BYTES), setup.script
    for fault in saving_faults(setup):
        raise Refusal(name, fault, "then port it again")
    if not source.isascii() and sys.getfilesystemencoding() != "utf-8":
        raise Refusal(name, "it has characters that this locale lacks", "set LC_ALL=C.UTF-8")
    done = attempts(replace(setup, stable=True))[0]
    if done.result.limit or not done.of_kind("launch"):
        raise Refusal(
            name, f"no launch to compare with: {trace_warnings.why_no_launch(done)}", "give it its arguments or --env"
        )
    # The recipe does not go on in the wrong folder, so the proof makes one that is missing here.
    own = replace(done.setup, sandbox=done.level, forgiven=(*done.setup.forgiven, "missing-folder"))
    failed_sums = set(map(int, re.findall(_FAILED_SUM, done.result.stderr)))
    lines = {event.line or 0 for event in done.of_kind("launch")}
    try:
        translation = translate(source, own.script, {*programs.LAUNCHERS, *setup.launchers}, lines, failed_sums)
    except Uncovered as refusal:
        place = f"{name}:{refusal.line}" if refusal.line else name
        raise Refusal(
            place, f"no port for {refusal.construct}", "rewrite that, or keep the script under `repro run`"
        ) from None
    except (UnicodeDecodeError, RecursionError, SyntaxError) as error:
        reason = "it is not UTF-8" if isinstance(error, UnicodeDecodeError) else "its expressions are nested too deeply"
        raise Refusal(name, reason, "keep the script under `repro run`") from None
    if len(translation.settings) + len(translation.flags) > MOST_OPTIONS:
        raise Refusal(name, f"it has over {MOST_OPTIONS} settings, the limit", "split it")
    lacks = [event.argv[0] for event in done.of_kind("missing-source")]
    every, compare = list(cases(source, translation, setup.args)), partial(judge, translation=translation, setup=own)
    verdicts = [compare(every[0])]
    if not verdicts[0].difference and not verdicts[0].own:
        reason = "the recipe would have no launch of its own, since each lies in another script or needs the shell"
        raise Refusal(name, reason, "port that script, or keep this one under `repro run`")
    if not verdicts[0].difference:
        verdicts += (
            map_in_processes(compare, every[1:], workers) if workers > 1 and len(every) > 2 else map(compare, every[1:])
        )
    for case, verdict in zip(every, verdicts, strict=False):
        if verdict.difference:
            reason = f"the proof fails with {case.what}: {verdict.difference}"
            may_lack = case is every[0] and "the recipe stops" in reason
            advice = "give it its arguments or --env, or " * may_lack + "keep the script under `repro run`"
            raise Refusal(name, reason + "".join(f" ({path} is missing here)" for path in lacks[:1]), advice)
    notes = [f"{path} is missing here, so what it sets is not part of the proof" for path in dict.fromkeys(lacks)]
    notes += [f"the recipe takes {secret} from the environment, and does not hold it" for secret in translation.secrets]
    flags = {setting.flag for setting in translation.settings}
    idle = [case.what for case, one in zip(every, verdicts, strict=True) if not (one.own or one.hidden)]
    if unseen := [what for what in idle if what in flags]:
        notes.append(f"neither side launches with another {', '.join(unseen)}, so its effect is not part of the proof")
    if hidden := max(verdict.hidden for verdict in verdicts):
        notes.append(f"the recipe's plan lacks {counted(hidden, 'launch')} made by other scripts or in shell calls")
    if failed_sums:
        lines_told = ", ".join(map(str, sorted(failed_sums)))
        notes.append(f"bash cannot compute line {lines_told} here; pass its arguments or --env for a plainer port")
    notes += [f"run it from {os.path.relpath(own.cwd, setup.cwd)}, as the script needs"] * own.moved
    compared = [case.what for case in every if case.what not in unseen]
    return Port(translation, compared, len(done.of_kind("launch")), own, notes)
