"""Telling whether a run that is killed and resumed trains as an unbroken one does."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from repro.analysis.alignment import compare_shared, laid_on, steps_with_its_weights
from repro.analysis.curves import Comparison, compare_curves
from repro.analysis.exact import compare_streams
from repro.analysis.resume_state import Lost, not_restored
from repro.messages import some
from repro.metrics.points import first_steps, step_count
from repro.record.checkpoints import checkpoints_of
from repro.record.probed import has_fingerprints, streams_of, told
from repro.run.restart.resume_args import resume_settings, way_of
from repro.targets.target import Target
from repro.verify.advice import places
from repro.verify.kill_point import MOST_RUNS, Interrupted, Kill, choose_kill, epoch_length, interrupt, steps_of
from repro.verify.repeating import Verification, with_causes
from repro.verify.trials import Measured, Runner, Trial, in_one_place, measure, without_losses

_EXAMPLE = "--resume-args '--resume {checkpoint}'"
_UNEXPLAINED = (
    "unknown: the weights, the optimizer, the learning rate, the inputs and the global random states were restored; "
    "look for other state, such as a counter, a loss weight or a generator of the trainer's own"
)


def verify_resume(
    target: Target, trial: Trial, arguments: Sequence[str] | None = None, earliest: int | None = None
) -> Verification:
    """`earliest` is the step from which a checkpoint is taken."""
    plain, trial = trial, trial.probing(level="full", notes_inputs=True, notes_saves=True)
    unbroken = measure(target, trial, 1)
    kill = None if unbroken.fault else choose_kill(unbroken.record, earliest)
    if not kill:
        return Verification.of(unbroken.fault or _without_checkpoint(unbroken, earliest), [unbroken])
    if not kill.step and not unbroken.curve.points:
        return Verification.of(without_losses(unbroken, trial, 1), [unbroken])
    way = way_of(unbroken.record, kill.checkpoint.launch, arguments)

    def work(runner: Runner) -> Interrupted:
        return interrupt(runner, trial, kill, way, target.setup.environ, lambda run: _start(unbroken, run).agrees)

    broken, _ = in_one_place(target, trial, 2, work, MOST_RUNS)
    runs = [unbroken, broken.killed, *filter(None, [broken.resumed])]
    if fault := runs[-1].fault:
        asked = f"; it was resumed with {broken.asked}" * bool(broken.asked)
        return Verification.of(fault._replace(message=fault.message + asked), runs)
    if not broken.resumed:
        return _not_resumed(target, plain, runs)
    found = _Judging(unbroken, broken, broken.resumed, kill, trial).verdict()
    # The killed run has shown only that the steps before its end repeat.
    if found.comparison.verdict == "differs" and kill.step and (found.comparison.step or 0) > kill.step:
        again = measure(target, replace(trial, steps=found.comparison.step), 4)
        if not again.fault and _start(unbroken, again).verdict == "differs":
            return _not_resumed(target, plain, [*runs, again])
    return found


def _without_checkpoint(run: Measured, earliest: int | None) -> Comparison:
    probe, saved = run.record.probe, [str(one.step) for one in checkpoints_of(run.record) if one.step]
    last = max((stream["steps"] for stream in streams_of(run.record)), default=0)
    if probe.get("off") or not probe.get("processes"):
        why = f"no checkpoint was seen, since the probe {told(probe)}"
    elif saved:
        wanted = f"from step {earliest} on " if earliest else ""
        why = f"it saves after step {some(saved, 5)} of {last}, and no checkpoint {wanted}has a step after it"
    else:
        why = f"it saves no checkpoint in its {last} step(s)" if last else "it does not save two checkpoints"
    fix = "let it save more often" + ", or raise --steps" * bool(probe.get("stopped"))
    return Comparison("no-checkpoint", f"cannot test a resume: {why}; {fix}", last)


def _start(whole: Measured, cut: Measured) -> Comparison:
    """Whether a run that ended early repeats the start of another."""
    steps = min((stream["steps"] for stream in streams_of(cut.record)), default=None)
    launch = max((stream["launch"] for stream in streams_of(cut.record)), default=None)
    if probed := compare_streams(whole.record, cut.record, steps, launch=launch):
        return probed
    shared = min(step_count(run.curve.points) for run in (whole, cut))
    return compare_curves(first_steps(whole.curve.points, shared), first_steps(cut.curve.points, shared))


def _not_resumed(target: Target, trial: Trial, runs: list[Measured]) -> Verification:
    comparison = _start(runs[0], runs[-1])
    if comparison.agrees:
        return Verification.of(
            Comparison("no-checkpoint", "the killed run left no checkpoint; it may delete them"), runs
        )
    if comparison.verdict != "differs":
        return Verification.of(comparison, runs)
    comparison, cause, causes = with_causes(target, trial, (runs[0], runs[-1]), comparison)
    told_of_itself = f"the trainer differs from itself with no resume: {comparison.message}"
    return Verification.of(comparison._replace(message=told_of_itself), runs, causes, cause)


class _Judging:
    def __init__(self, unbroken: Measured, broken: Interrupted, resumed: Measured, kill: Kill, trial: Trial) -> None:
        self._unbroken, self._broken, self._resumed, self._trial = unbroken, broken, resumed, trial
        self._saved, self._launch = kill.checkpoint, kill.checkpoint.launch

    def verdict(self) -> Verification:
        if not self._saved.step:
            return self._by_the_log()
        if not steps_of(self._resumed.record, self._launch):
            return self._of_length(self._saved.step, 0)
        if not (has_fingerprints(self._unbroken.record) and has_fingerprints(self._resumed.record)):
            off = self._unbroken.record.probe if self._unbroken.record.probe["off"] else self._resumed.record.probe
            return self._result(Comparison("no-losses", f"cannot test a resume: the probe {told(off)}"))
        return self._by_the_probe()

    def _by_the_probe(self) -> Verification:
        a, b = self._unbroken.record, self._resumed.record
        left, right = (next(one for one in streams_of(run) if one["launch"] == self._launch) for run in (a, b))
        matches = steps_with_its_weights(a, left, b, right)
        ahead = min(matches, key=lambda steps: abs(steps - self._saved.step), default=self._saved.step)
        # Where no weights tell, as without a module that holds them, the losses do.
        if not ahead or (0 in matches and (compare_streams(a, b, 1, launch=self._launch) or _NONE).agrees):
            return self._started_over()
        # A save in the background is seen some steps late, and a trainer may pick its checkpoint itself.
        self._saved = self._saved._replace(step=ahead)
        comparison = compare_streams(a, b, ahead=ahead, launch=self._launch) or _NONE
        if comparison.verdict == "differs":
            lost = not_restored(a, b, self._launch, ahead, comparison.step or ahead + 1)
            return self._differing(comparison, lost)
        is_cut = a.probe["stopped"] or b.probe["stopped"]
        is_short = not b.probe["stopped"] and ahead + right["steps"] < left["steps"]
        if comparison.agrees and (is_short or (not is_cut and ahead + right["steps"] != left["steps"])):
            return self._of_length(ahead, right["steps"])
        return self._result(comparison)

    def _by_the_log(self) -> Verification:
        whole, points = self._unbroken.curve.points, self._resumed.curve.points
        if not points:
            return self._result(without_losses(self._resumed, self._trial, 3))
        if [point.loss for point in points[:3]] == [point.loss for point in whole[:3]]:
            return self._started_over()
        comparison = compare_shared(whole, laid_on(whole, points, is_resumed=True))
        comparison = comparison._replace(evidence=self._trial.source_of(self._unbroken.record))
        if comparison.verdict == "differs":
            unseen = f"unknown: the probe {told(self._resumed.record.probe)}, so it cannot tell what was not restored"
            return self._result(self._worded(comparison), [unseen], "unknown")
        if comparison.agrees and comparison.steps < 2:
            too_few = "one logged step after the resume agrees, which is too little to judge by; let it train longer"
            return self._result(comparison._replace(verdict="no-losses", message=too_few))
        return self._result(comparison)

    def _started_over(self) -> Verification:
        if not self._broken.asked:
            names = resume_settings(self._unbroken.record, self._launch)
            fix = f"say how it resumes, as in {_EXAMPLE}" + f"; it has the setting {some(names, 3)}" * bool(names)
            told = f"cannot test a resume: the same command starts from the beginning; {fix}"
            return self._result(Comparison("no-resume", told))
        step = self._saved.step + 1 if self._saved.step else None
        where = {"rank": 0, "what": "parameter", "name": None} if step else None
        evidence = "probe" if step else "log"
        comparison = Comparison(
            "differs", "the resumed run starts over", step=step, evidence=evidence, first_difference=where
        )
        cause = "the weights were not restored: it trains from the initial ones; check that it loads the checkpoint"
        return self._result(comparison, [cause], "weights-not-restored")

    def _of_length(self, ahead: int, steps: int) -> Verification:
        last = steps_of(self._unbroken.record, self._launch)
        message = f"the resumed run ends after step {ahead + steps}, and the unbroken one after {last}"
        comparison = Comparison("differs", message, steps, step=min(ahead + steps, last) + 1, evidence="probe")
        extra = ahead + steps - last
        told = f"it trains {abs(extra)} step{'s' * (abs(extra) > 1)} {'more' if extra > 0 else 'fewer'}"
        fix = "; restore the step and the epoch"
        if abs(extra) == epoch_length(self._unbroken.record, self._launch):
            fix = ", which is one epoch; go on with the epoch after the saved one"
        cause = f"the schedule was not restored: {told}{fix}"
        return self._result(comparison, [cause], "schedule-not-restored")

    def _differing(self, comparison: Comparison, lost: Sequence[Lost]) -> Verification:
        where = comparison.first_difference
        if lost and lost[0].part == "rng" and where and where["what"] == "loss":
            comparison = comparison._replace(first_difference={**where, "what": "rng"})
        causes = [one.told for one in lost] or [self._unexplained()]
        return self._result(self._worded(comparison), causes, lost[0].code if lost else "unknown")

    def _unexplained(self) -> str:
        record = self._resumed.record
        if not (lines := record.probe.get("generators")):
            return _UNEXPLAINED
        return f"{_UNEXPLAINED}. It makes a generator with no seed at {places(lines, record)}"

    @staticmethod
    def _worded(comparison: Comparison) -> Comparison:
        return comparison._replace(message=f"after the resume, {comparison.message}")

    def _result(self, comparison: Comparison, causes: Sequence[str] = (), cause: str | None = None) -> Verification:
        runs = [self._unbroken, self._broken.killed, self._resumed]
        resume = {"checkpoint": self._broken.checkpoint, "step": self._saved.step or None, "with": self._broken.asked}
        return Verification.of(comparison, runs, causes, cause)._replace(resume=resume)


_NONE = Comparison("no-losses", "the probe has no fingerprints")
