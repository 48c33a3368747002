"""Telling whether a run that is killed and resumed trains as an unbroken one does."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from repro.analysis.alignment import compare_shared, laid_on, steps_with_its_weights
from repro.analysis.exact import Span, compare_steps
from repro.analysis.judge import judge, with_what_they_left
from repro.analysis.resume_state import not_restored
from repro.analysis.saved_files import has_other_counts
from repro.analysis.verdict import Difference, Outcome, Pair, Verdict, What
from repro.messages import counted, some
from repro.record.checkpoints import checkpoints_of
from repro.record.streams import has_fingerprints, ranks_of, step_count_of
from repro.run.restart.resume_args import resume_settings
from repro.verify.advice import places, saving_settings
from repro.verify.kill_point import Interrupted, Kill, choose_kill, epoch_length
from repro.verify.repeating import Resumed, Verification, with_causes
from repro.verify.session import Session
from repro.verify.trials import TrialRun

_RESULTS = (What.METRIC, What.SAVED_FILE)
_EXAMPLE = "--resume-args '--resume {checkpoint}'"
_UNEXPLAINED = (
    "unknown: the weights, the optimizer, the learning rate, the inputs and the global random states were restored; "
    "look for other state, such as a counter, a loss weight or a generator of the trainer's own"
)


def verify_resume(session: Session) -> Verification:
    """The session must have been asked for a resume."""
    unbroken, kill, broken = session.first, session.kill, session.interrupted
    if not (kill and broken):
        return Verification(unbroken.fault or _without_checkpoint(session), [unbroken])
    found = _judged(session, kill, broken)
    step = found.verdict.step or 0
    # The killed run has shown only that the steps before its end repeat.
    if found.verdict.outcome is Outcome.DIFFERS and found.resume and kill.step and not 0 < step <= kill.step:
        is_in_a_step = found.verdict.evidence == "probe"
        again = session.measure(replace(session.trial, steps=step + 1) if is_in_a_step else session.trial, "again")
        if not again.fault and session.trial.judged(unbroken, again).outcome is Outcome.DIFFERS:
            return _not_resumed(session, [*found.runs, again])
    if found.verdict.agrees and broken.resumed and kill.step and (later := _second_kill(unbroken, broken, kill)):
        twice = _judged(session, later, session.interrupt([kill, later]))
        if twice.verdict.disagrees:
            return twice._replace(verdict=replace(twice.verdict, pair=Pair.RESUMED_TWICE))
    return found


def _second_kill(unbroken: TrialRun, broken: Interrupted, kill: Kill) -> Kill | None:
    """A checkpoint of the resumed run that has other counts than the unbroken run's may not resume as well."""
    ahead = kill.checkpoint.step
    if broken.resumed and has_other_counts(unbroken.record, broken.killed.record, broken.resumed.record, ahead):
        return choose_kill(unbroken.record, ahead + 1, kill.checkpoint.launch)
    return None


def _judged(session: Session, kill: Kill, broken: Interrupted) -> Verification:
    runs = [session.first, broken.killed, *filter(None, [broken.resumed])]
    if fault := runs[-1].fault:
        return Verification(fault.with_remarks(f"it was resumed with {broken.asked}") if broken.asked else fault, runs)
    if not broken.resumed:
        return _not_resumed(session, runs)
    return _Judging(session, broken, broken.resumed, kill).verification()


def _without_checkpoint(session: Session) -> Verdict:
    run, earliest = session.first, session.needs.resume and session.needs.resume.earliest
    probe, saved = run.record.probe, [str(one.step) for one in checkpoints_of(run.record) if one.step]
    if choose_kill(run.record, earliest):
        return run.without_losses()
    last = step_count_of(run.record)
    if probe.off or not probe.processes:
        why = f"no checkpoint was seen, since the probe {probe.seen}"
    elif saved:
        wanted = f"from step {earliest} on " if earliest else ""
        why = f"it saves after step {some(saved, 5)} of {last}, and no checkpoint {wanted}has a step after it"
    else:
        why = f"it saves no checkpoint in its {counted(last, 'step')}" if last else "it does not save two checkpoints"
    fixes = [f"as with --set {name}=2" for name in saving_settings(run.record)[:1]]
    fixes += ["or raise --steps"] if probe.stopped else []
    reason = f"cannot test a resume: {why}; {', '.join(['let it save more often', *fixes])}"
    return Verdict(Outcome.NO_CHECKPOINT, reason=reason, steps=last)


def _not_resumed(session: Session, runs: list[TrialRun]) -> Verification:
    verdict = session.trial.judged(runs[0], runs[-1])
    if not verdict.disagrees:
        reason = "the killed run left no checkpoint; it may delete them"
        return Verification(Verdict(Outcome.NO_CHECKPOINT, reason=reason), runs)
    if verdict.outcome is Outcome.NAN:
        return Verification(verdict, runs)
    found = session.once("causes", lambda: with_causes(session, (runs[0], runs[-1]), verdict))
    return found._replace(verdict=replace(found.verdict, pair=Pair.UNBROKEN), runs=runs)


class _Judging:
    def __init__(self, session: Session, broken: Interrupted, resumed: TrialRun, kill: Kill) -> None:
        self._unbroken, self._broken, self._resumed, self._trial = session.first, broken, resumed, session.trial
        self._saved, self._launch = kill.checkpoint, kill.checkpoint.launch

    def verification(self) -> Verification:
        if not self._saved.step:
            return self._by_the_log()
        if not step_count_of(self._resumed.record, self._launch):
            return self._of_length(self._saved.step, 0)
        for record in (self._unbroken.record, self._resumed.record):
            if record.probe.off or not has_fingerprints(record):
                reason = f"cannot test a resume: the probe {record.probe.seen}"
                return self._result(Verdict(Outcome.NO_LOSSES, reason=reason))
        return self._by_the_probe()

    def _by_the_probe(self) -> Verification:
        a, b = self._unbroken.run, self._resumed.run
        left, right = (ranks_of(run, self._launch)[0] for run in (a, b))
        matches = steps_with_its_weights(left, right)
        ahead = min(matches, key=lambda steps: abs(steps - self._saved.step), default=self._saved.step)
        # Where no weights tell, as without a module that holds them, the losses do.
        if not ahead or (0 in matches and compare_steps(a, b, Span(most=1, launch=self._launch)).agrees):
            return self._started_over()
        earlier = [
            one.step for one in checkpoints_of(a.first) if one.launch == self._launch and one.step < self._saved.step
        ]
        if ahead <= max(earlier, default=0):
            return self._from_an_older_one(ahead)
        # A save in the background is seen some steps late.
        self._saved = self._saved._replace(step=ahead)
        verdict = judge(a, b, span=Span(ahead, (True, True), launch=self._launch))
        first = verdict.difference if verdict.outcome is Outcome.DIFFERS else None
        extra = ahead + right.stream.steps - left.stream.steps
        has_another_length = not b.first.probe.stopped and (extra < 0 or (extra > 0 and not a.first.probe.stopped))
        # Another length explains another result, too.
        if has_another_length and (verdict.agrees or (first and first.what in _RESULTS)):
            return self._of_length(ahead, right.stream.steps)
        return self._differing(verdict, first) if first else self._result(verdict)

    def _by_the_log(self) -> Verification:
        whole, points = self._unbroken.curve.points, self._resumed.curve.points
        if not points:
            return self._result(self._resumed.without_losses())
        if [point.loss for point in points[:3]] == [point.loss for point in whole[:3]]:
            return self._started_over()
        verdict = compare_shared(whole, laid_on(whole, points, is_resumed=True))
        verdict = replace(verdict, evidence=self._trial.source_of(self._unbroken.record))
        if verdict.agrees and verdict.span and not self._trial.names_its_curve:
            verdict = with_what_they_left(verdict, self._unbroken.run, self._resumed.run)
        if verdict.outcome is Outcome.DIFFERS:
            unseen = f"unknown: the probe {self._resumed.record.probe.seen}, so it cannot tell what was not restored"
            return self._result(verdict, [unseen], "unknown")
        return self._result(verdict)

    def _started_over(self) -> Verification:
        if not self._broken.asked:
            names = resume_settings(self._unbroken.record, self._launch)
            fix = f"say how it resumes, as in {_EXAMPLE}" + (f"; it has the setting {some(names, 3)}" if names else "")
            reason = f"cannot test a resume: the same command starts from the beginning; {fix}"
            return self._result(Verdict(Outcome.NO_RESUME, reason=reason))
        step = self._saved.step + 1 if self._saved.step else None
        verdict = Verdict(
            Outcome.DIFFERS, "probe" if step else "log", Difference(What.STARTS_OVER, step, 0 if step else None)
        )
        cause = "the weights were not restored: it trains from the initial ones; check that it loads the checkpoint"
        return self._result(verdict, [cause], "weights-not-restored")

    def _from_an_older_one(self, step: int) -> Verification:
        difference = Difference(What.OLDER_CHECKPOINT, step + 1, values=(str(self._saved.step), str(step)))
        lost = counted(self._saved.step - step, "step")
        cause = f"it loaded an older checkpoint, and trains {lost} again; sort them by their numbers, and not as text"
        return self._result(Verdict(Outcome.DIFFERS, "probe", difference), [cause], "older-checkpoint")

    def _of_length(self, ahead: int, steps: int) -> Verification:
        last = step_count_of(self._unbroken.record, self._launch)
        difference = Difference(What.LENGTH, min(ahead + steps, last) + 1, values=(str(last), str(ahead + steps)))
        extra = ahead + steps - last
        told = f"it trains {counted(abs(extra), 'step')} {'more' if extra > 0 else 'fewer'}"
        fix = "; restore the step and the epoch"
        if abs(extra) == epoch_length(self._unbroken.record, self._launch):
            fix = ", which is one epoch; go on with the epoch after the saved one"
        cause = f"the schedule was not restored: {told}{fix}"
        return self._result(
            Verdict(Outcome.DIFFERS, "probe", difference, steps=steps), [cause], "schedule-not-restored"
        )

    def _differing(self, verdict: Verdict, first: Difference) -> Verification:
        if first.what in _RESULTS:
            cause = "unknown: each step agrees, so look for state that only the evaluation or the save uses"
            return self._result(verdict, [cause], "unknown")
        lost = not_restored(self._unbroken.run, self._resumed.run, self._launch, self._saved.step, first)
        if lost and lost[0].part == "rng" and first.what is What.LOSS:
            verdict = replace(verdict, difference=first._replace(what=What.RNG))
        causes = [one.message for one in lost] or [self._unexplained()]
        return self._result(verdict, causes, lost[0].code if lost else "unknown")

    def _unexplained(self) -> str:
        record = self._resumed.record
        if not (lines := record.probe.generators):
            return _UNEXPLAINED
        return f"{_UNEXPLAINED}. It makes a generator with no seed at {places(lines, record)}"

    def _result(self, verdict: Verdict, causes: Sequence[str] = (), cause: str | None = None) -> Verification:
        runs = [self._unbroken, self._broken.killed, self._resumed]
        resume = Resumed(self._broken.checkpoint, self._saved.step or None, self._broken.asked)
        return Verification(replace(verdict, pair=Pair.RESUMED), runs, causes, cause, resume)
