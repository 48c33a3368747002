"""The rank that failed first, its error, and the cause where that is known."""

from __future__ import annotations

import re
import signal
from contextlib import suppress

from repro.diagnose.causes import BY_NAME, CAUSES, LOST_WORKER, Cause
from repro.diagnose.evidence import folder_with, measured
from repro.diagnose.failure import Failure, first_error
from repro.diagnose.model import Diagnosis
from repro.record.model import Record, Run
from repro.record.resources import RESOURCES, Usage

_KILLED = r"killed by signal:? ([0-9]+|Killed|Bus error)"
_BY_WORDS = {"Killed": signal.SIGKILL, "Bus error": signal.SIGBUS}
_LONGEST_ERROR = 300


def crash(run: Run) -> Diagnosis:
    failed = min(run.nodes, key=lambda node: (node.summary["status"] != "failed", node.summary["ended"] or 0))
    error = first_error(run) or Failure("", failed.summary["host"], failed.summary.get("node_rank"), None, [])
    node = next((one for one in run.nodes if (one.summary["host"], one.summary.get("node_rank")) == error[1:3]), failed)
    return _Crash(node, error, run.summary["last_step"], len(run.nodes) > 1).diagnosis()


def signal_of(error: Failure, status: int | None) -> int | None:
    """By a launcher's or a loader's report; else by the status of a program that left no traceback."""
    if named := re.search(_KILLED, error.message):
        return int(_BY_WORDS.get(named[1]) or named[1])
    return status - 128 if status and 128 < status < 160 and not error.context else None


class _Crash:
    def __init__(self, node: Record, error: Failure, step: int | None, has_other_nodes: bool) -> None:
        self._node, self._error, self._step = node, error, step
        self._resources = node.typed(Usage, RESOURCES) if node.has(RESOURCES) else None
        self._who = "The run" if error.rank is None else f"Rank {error.rank}"
        if has_other_nodes:
            self._who += f" on {error.host}"
        self._signal = signal_of(error, node.summary["exit_status"])

    def diagnosis(self) -> Diagnosis:
        text = "\n".join([self._error.message, *self._error.more])
        if self._signal == signal.SIGBUS:
            return self._known(BY_NAME["shared-memory"], is_sure=False)
        for cause in CAUSES:
            if (is_sure := bool(re.search(cause.sure, text))) or re.search(cause.likely, text):
                return self._known(cause, is_sure)
        if self._signal:
            return self._killed(self._signal)
        if self._has_lost_a_worker():
            return self._known(LOST_WORKER, is_sure=False)
        if self._error.message.startswith("EOFError") and "/torch/serialization.py" in "".join(self._error.context):
            return self._known(BY_NAME["truncated-checkpoint"], is_sure=False)
        if re.match(r"(ModuleNotFound|Import)Error\b", self._error.message):
            return self._not_imported()
        return self._found("exception", self._what_happened(), [*self._error.context, *self._error.more[:5]])

    def _has_lost_a_worker(self) -> bool:
        """A worker's own error would have come with its traceback."""
        frames = [line for line in self._error.context if line.lstrip().startswith("File ")]
        is_cut_off = frames and "/multiprocessing/" in frames[-1] and any("/dataloader.py" in line for line in frames)
        return bool(is_cut_off or re.search(LOST_WORKER.likely, self._error.message))

    def _what_happened(self) -> str:
        if self._signal and "DataLoader" not in self._error.message:
            return f"{self._who} was killed by {_name_of(self._signal)}"
        if not self._error.message:
            return f"{self._who} ended with status {self._node.summary['exit_status']}, and printed no error"
        return f"{self._who} failed{' first' * (self._error.rank is not None)}: {self._error.message[:_LONGEST_ERROR]}"

    def _found(
        self, code: str, message: str, evidence: list[str], fix: str | None = None, cause: str | None = None
    ) -> Diagnosis:
        return Diagnosis(code, self._error.rank, self._step, message, evidence, fix, cause)

    def _known(self, cause: Cause, is_sure: bool) -> Diagnosis:
        seen = measured(cause.name, self._resources, self._error.rank)
        told = f"{'Cause' if is_sure or seen.confirms else 'Likely cause'}: {cause.told}"
        return self._found(
            cause.code, f"{self._what_happened().rstrip('.')}. {told}.", seen.lines, cause.fix, cause.name
        )

    def _killed(self, number: int) -> Diagnosis:
        if number != signal.SIGKILL:
            is_own = number in (signal.SIGSEGV, signal.SIGABRT, signal.SIGILL, signal.SIGFPE)
            fix = "set PYTHONFAULTHANDLER=1, which prints its stack as it crashes" if is_own else None
            return self._found("killed", self._what_happened(), self._error.context, fix)
        seen, cause = measured("host-memory", self._resources, self._error.rank), BY_NAME["host-memory"]
        if seen.confirms:
            return self._known(cause, is_sure=True)
        guess = "Likely cause: a memory limit, or a `kill -9` by a person or a scheduler."
        told = f"{self._what_happened().rstrip('.')}. {guess}"
        return self._found("killed", told, seen.lines, f"if nobody killed it, {cause.fix}")

    def _not_imported(self) -> Diagnosis:
        if not (found := folder_with(self._error.message, self._node)):
            return self._found("import-error", self._what_happened(), self._error.context)
        told = f"{self._what_happened()}. Cause: `{found[0]}` is in {found[1]}, which is not on PYTHONPATH."
        fix = f"export PYTHONPATH={found[1]}:$PYTHONPATH, or install the project with `pip install -e`"
        return self._found("import-error", told, self._error.context[-2:], fix, "not-on-pythonpath")


def _name_of(number: int) -> str:
    with suppress(ValueError):
        return signal.Signals(number).name
    return f"signal {number}"
