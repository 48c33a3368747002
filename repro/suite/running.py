"""Making the tests of a training, which share their runs."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from repro.analysis.rules.search import Findings, search
from repro.analysis.verdict import Outcome, Pair, Verdict
from repro.analysis.wording import message_of
from repro.check.findings import ERROR, ignored_in
from repro.check.report import one_line
from repro.diagnose.runs import diagnosis_of
from repro.messages import counted
from repro.record.streams import main_stream, step_count_of
from repro.settings import TEST_NAMES
from repro.suite.base import BaseTree, changes_since, verify_unchanged
from repro.suite.results import Report, Result, Status
from repro.targets.target import Target
from repro.verify.forms import details_of
from repro.verify.kill_point import epoch_length
from repro.verify.repeating import Verification, verify_repeat
from repro.verify.resume import verify_resume
from repro.verify.session import Needs, Resume, Session
from repro.verify.smoke import losses_of, steps_seen, why_untrained
from repro.verify.trials import Trial, TrialRun
from repro.verify.versus import verify_versus

# They depend on sizes that --set changes. The checks before each launch see the changed ones.
_OF_SIZES = frozenset(("batch-size", "too-many-processes", "config-conflict", "placeholder", "value-range"))
_STATUSES = {0: Status.PASSED, 1: Status.FAILED, 2: Status.UNDECIDED}


class Request(NamedTuple):
    # Those of TEST_NAMES that are to be made.
    names: Collection[str]
    resume_args: Sequence[str] | None = None
    base: BaseTree | None = None
    versus: Target | None = None
    rtol: float | None = None
    is_strict: bool = False


class Suite:
    def __init__(self, target: Target, trial: Trial, request: Request) -> None:
        self._target, self._request, self._steps = target, request, trial.steps
        needs = Needs(
            resume=Resume(request.resume_args) if "resumes" in request.names else None,
            faults="trains" in request.names,
            values="unchanged" in request.names or "alike" in request.names,
            short_run=not trial.steps,
        )
        self._session = Session(target, trial, needs)
        self._ignored = ignored_in(target.setup.cwd)
        self._findings = Findings()
        self._runs: dict[str, None] = {}

    def run(self) -> Report:
        tests: dict[str, Callable[[], Result]] = {name: getattr(self, f"_{name}") for name in TEST_NAMES}
        results: list[Result] = []
        for name in (name for name in TEST_NAMES if name in self._request.names):
            began = time.monotonic()
            result = self._unless_blocked(name, results) or tests[name]()
            results.append(result._replace(seconds=time.monotonic() - began))
        notes = list(self._notes()) if self._session.starts else []
        return Report(self._target.name, results, self._findings, self._session.starts, list(self._runs), notes)

    def _unless_blocked(self, name: str, results: Sequence[Result]) -> Result | None:
        if any(one.name == "launch" and one.status is Status.FAILED for one in results):
            return Result(name, Status.SKIPPED, "the launch has an error; --no-check starts it all the same")
        if name in ("launch", "trains"):
            return None
        self._runs[self._session.first.record.id] = None
        if not self._session.first.fault:
            return None
        if any(one.name != "launch" for one in results):
            return Result(name, Status.SKIPPED, "the first run gave nothing to compare")
        return self._of_a_fault(name, self._session.first.fault)

    def _launch(self) -> Result:
        if not self._session.trial.run_options.check:
            return Result("launch", Status.SKIPPED, "--no-check leaves it out")
        ignored = self._ignored | _OF_SIZES if self._target.setup.resize else self._ignored
        is_alone = set(self._request.names) == {"launch"}
        checked = self._target.check(not is_alone, ignored)
        lines = [f"{one.severity}: {one_line(one, self._target.setup.cwd)}" for one in checked.findings]
        if errors := sum(one.severity == ERROR for one in checked.findings):
            return Result("launch", Status.FAILED, f"the checks find {counted(errors, 'error')}", lines)
        if not is_alone and (record := self._session.first.record).summary["status"] == "refused":
            said = record.log_tail(1 << 14)[1].decode(errors="replace").splitlines()
            return Result("launch", Status.FAILED, "the checks before the launch find an error", said)
        if checked.unjudged and is_alone:
            return Result("launch", Status.UNDECIDED, checked.unjudged, lines)
        status = Status.FAILED if lines and self._request.is_strict else Status.PASSED
        return Result(
            "launch", status, f"the checks find {counted(len(lines), 'warning') if lines else 'no fault'}", lines
        )

    def _trains(self) -> Result:
        run = self._session.first
        self._runs[run.record.id] = None
        if not run.fault:
            self._findings = search(run.run, self._ignored)
        lines = [line for finding in self._findings.found for line in finding.lines()]
        if self._findings.fail(self._request.is_strict):
            return Result("trains", Status.FAILED, self._findings.found[0].message, lines)
        if fault := why_untrained(run):
            return self._of_a_fault("trains", fault)
        if (fault := self._session.fault_of_a_cut) and _was_stopped_in_its_first_epoch(run):
            why = "with less cut, no epoch ended in time; --set a small data set to test it whole"
            return Result("trains", Status.UNDECIDED, f"with its loaders cut, {message_of(fault)}; {why}", lines)
        losses = losses_of(run)
        curve = f"; the loss goes from {losses[0].value:.6g} to {losses[-1].value:.6g}" if losses else ""
        warnings = f"; {counted(len(self._findings.found), 'warning')}" if lines else ""
        return Result("trains", Status.PASSED, f"{steps_seen(run)}{curve}{warnings}", lines)

    def _of_a_fault(self, name: str, fault: Verdict) -> Result:
        run = self._session.first
        if fault.outcome not in (Outcome.FAILED, Outcome.NAN):
            return Result(name, Status.UNDECIDED, message_of(fault))
        diagnosis = diagnosis_of(run.run)
        lines = [*(diagnosis.lines() if diagnosis else ()), f"output: repro show --log {run.record.id}"]
        return Result(name, Status.FAILED, message_of(fault), lines)

    def _of(self, name: str, found: Verification) -> Result:
        self._runs |= dict.fromkeys(run.record.id for run in found.runs)
        verdict = found.verdict
        # The first run did not crash, so this one's crash is the difference.
        status = Status.FAILED if verdict.outcome is Outcome.FAILED else _STATUSES[verdict.status]
        return Result(name, status, message_of(verdict), list(details_of(found)), verdict.coverage, found.cause)

    @cached_property
    def _repeat(self) -> Verification:
        return verify_repeat(self._session)

    def _repeats(self) -> Result:
        """The killed run repeats only the start. The resumed one shows the rest."""
        found = self._repeat
        if found.verdict.agrees and self._session.kill and self._resume.is_about_repeating:
            return self._of("repeats", self._resume._replace(verdict=replace(self._resume.verdict, pair=Pair.ANY)))
        if found.verdict.agrees and self._session.kill and not self._resume.verdict.agrees:
            found = verify_repeat(self._session, self._whole_repeat())
        return self._of("repeats", found)

    def _whole_repeat(self) -> TrialRun:
        """A run that started over in place of resuming is one, unless the killed run's files have misled it."""
        session, last = self._session, self._resume.runs[-1]
        if self._resume.verdict.outcome is not Outcome.NO_RESUME:
            return session.second
        is_whole = not last.fault and session.trial.judged(session.first, last).agrees
        return last if is_whole else session.measure(session.trial, "again")

    @cached_property
    def _resume(self) -> Verification:
        return verify_resume(self._session)

    def _resumes(self) -> Result:
        result = self._of("resumes", found := self._resume)
        if found.is_about_repeating and "repeats" in self._request.names:
            return Result(
                "resumes", Status.UNDECIDED, "the trainer does not repeat; mend that, or pass --deterministic"
            )
        if self._session.first.record.probe.cuts and _may_come_from_a_cut(found):
            why = (
                "this may come from the loaders that were cut; pass --steps, or --set a small data set, "
                "to test it whole"
            )
            return result._replace(status=Status.UNDECIDED, summary=f"{result.summary}; {why}")
        return result

    def _unchanged(self) -> Result:
        assert self._request.base
        found = verify_unchanged(self._session, self._request.base)
        result = self._of("unchanged", found)
        if found.verdict.outcome is Outcome.FAILED:
            return result._replace(status=Status.UNDECIDED, summary=f"the base does not train: {result.summary}")
        if not found.verdict.disagrees:
            return result
        if self._session.trial.judged(self._session.first, self._session.second).disagrees:
            return Result(
                "unchanged", Status.UNDECIDED, "the trainer does not repeat; mend that, or pass --deterministic"
            )
        return result._replace(details=[*changes_since(self._request.base, *found.runs), *result.details])

    def _alike(self) -> Result:
        assert self._request.versus
        return self._of("alike", verify_versus(self._session, self._request.versus, self._steps, self._request.rtol))

    def _notes(self) -> Iterator[str]:
        record = self._session.first.record
        for cut in record.probe.cuts:
            last = f"its first {cut.kept - 1} and its last" if cut.has_last else f"its first {cut.kept}"
            yield f"a loader of {cut.batches:,} batches was cut to {last}"
        if interval := record.probe.save_interval:
            yield f"the trainer was asked to save after each {interval} steps"
        if record.was_cut and not self._steps:
            steps = step_count_of(record) or self._session.trial.steps
            yield f"the training was stopped after {counted(steps or 0, 'step')}"
        if record.summary.get("protection") == "partial":
            yield (
                "protection was partial, since no overlay or Landlock is in use: "
                "a path in a program's code is not covered"
            )


def _was_stopped_in_its_first_epoch(run: TrialRun) -> bool:
    stream = main_stream(run.record)
    return bool(stream and run.record.was_cut and not epoch_length(run.record, stream.launch))


def _may_come_from_a_cut(found: Verification) -> bool:
    """A trainer may count its position by the size of its data set. State that is seen to be lost is lost."""
    if found.verdict.outcome is not Outcome.DIFFERS or found.is_about_repeating:
        return False
    if found.cause == "schedule-not-restored":
        return not found.verdict.has_a_differing_step
    return found.cause in ("data-not-restored", "unknown")
