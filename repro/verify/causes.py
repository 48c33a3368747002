"""Finding why two runs differ, by short runs in which each source of chance is pinned or varied."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from repro import messages
from repro.analysis.exact import differing_generators
from repro.analysis.verdict import Verdict, What
from repro.analysis.wording import message_of
from repro.errors import ReproError
from repro.probe.options import GENERATORS
from repro.protection.folders import remove_tree
from repro.record.store import Store, new_id
from repro.record.streams import streams_of
from repro.run.stdio import silence
from repro.verify.cause_places import Found, located, reseeded
from repro.verify.chance import chance_of
from repro.verify.session import Session
from repro.verify.trials import Trial, TrialRun

MOST_STEPS, MOST_SECONDS = 500, 120
_PINNED = dict.fromkeys((*GENERATORS, "hash"), 1)
# A small set may have the same order under two hash seeds.
_MORE_HASH_SEEDS = (("hash", 3), ("hash", 4))
# A search tests a few claims, and chance must stay below 1% for all of them together.
_MOST_CHANCE, _MOST_RUNS_OF_A_CLAIM = 0.005, 16
# So many runs of a race with two outcomes agree less than once in 100.
_RUNS_ON_ONE_THREAD = 8
_UNEXPLAINED = (
    "no seed that repro sees explains it, nor do the threads or the kernels; "
    "look for the clock, a process id, `os.urandom` or a race"
)
Pins = Mapping[str, Any]


class Search(NamedTuple):
    found: list[Found]
    # Why nothing was found.
    failure: str = ""


class _Failed(Exception):
    pass


class _Experiment(NamedTuple):
    run: TrialRun
    # Runs that agree have the same.
    outcome: int


def find_causes(session: Session, runs: tuple[TrialRun, TrialRun], verdict: Verdict, are_alike: bool) -> Search:
    """`are_alike` is whether the two were launched with the same flags and variables."""
    summary, trial = runs[0].record.summary, session.trial
    is_in_a_step = verdict.has_a_differing_step
    steps = (verdict.step or 0) + _lag(verdict) if is_in_a_step else trial.steps
    is_short = steps <= MOST_STEPS if steps else summary["ended"] - summary["started"] <= MOST_SECONDS
    if trial.in_place:
        return Search([], "the runs that find it need protection, so leave out --in-place")
    if not is_short:
        return Search([], f"pass --steps {MOST_STEPS} or fewer to search for the cause")
    folder = (trial.output or trial.store.outputs()) / new_id()
    store = Store(trial.store.cwd, {"REPRO_HOME": str(folder)})
    by_the_log = trial.counts_logged_steps and not is_in_a_step
    trial = replace(trial, store=store, steps=steps, output=None, counts_logged_steps=by_the_log)
    if not trial.progress:
        messages.note("repro: the runs differ; looking for the cause in a few short runs")
    try:
        found = _Experiments(session, trial, runs).search(steps or MOST_STEPS, are_alike)
        return Search(found, "" if found else _UNEXPLAINED)
    except (_Failed, ReproError) as error:
        return Search([], f"a run with pinned seeds gave no result: {error}")
    finally:
        remove_tree(folder)


def _lag(verdict: Verdict) -> int:
    """A weight that no optimizer updates shows that it moves only in the next step."""
    return int(bool(verdict.difference and verdict.difference.what is What.OTHER_WEIGHTS))


class _Experiments:
    def __init__(self, session: Session, trial: Trial, runs: tuple[TrialRun, TrialRun]) -> None:
        self._session, self._trial, self._runs = session, trial, runs
        # One run of each outcome, and how many have had it.
        self._outcomes, self._counts = list(runs), [1, 1]
        # The generators that the trainer seeds otherwise in each run.
        self._reseeded: list[str] = []

    def search(self, steps: int, are_alike: bool) -> list[Found]:
        a, b = (run.record for run in self._runs)
        threads = [[stream.threads for stream in streams_of(record)] for record in (a, b)]
        if threads[0] != threads[1] and self._repeats_on_one_thread():
            return [Found("threads")]
        used = [name.replace("paddle", "torch") for name in differing_generators(a, b, steps)]
        suspects = [*used, *(["generator"] if a.probe.generators else ()), "hash", *GENERATORS]
        if (found := self._varied(list(dict.fromkeys(suspects)), ())) is not None:
            return found
        # With other flags, a varying seed is the script's doing.
        forced = tuple(dict.fromkeys(self._reseeded or used)) if are_alike else ()
        if forced and (found := self._varied(list(forced), forced)) is not None:
            return found
        pins: Pins = {"seeds": _PINNED, "forced": forced}
        for source, switch in (("threads", "one_thread"), ("kernel", "deterministic_kernels")) if threads[0] else ():
            control, pins = pins, {**pins, switch: True}
            if self._repeats_only_with(pins, control):
                return [Found(source)]
        return []

    def _varied(self, suspects: list[str], forced: tuple[str, ...]) -> list[Found] | None:
        """Give each suspect another seed in turn. Return None where runs differ even with all seeds pinned."""
        found: list[Found] = []
        pinned, as_pinned = self._run({"seeds": _PINNED, "forced": forced}), 1
        for number, (name, seed) in enumerate(
            [*((name, 2) for name in suspects), *(() if forced else _MORE_HASH_SEEDS)]
        ):
            pins = [{"seeds": seeds, "forced": forced} for seeds in (_PINNED, {**_PINNED, name: seed})]
            varied = self._run(pins[1])
            if varied.outcome == pinned.outcome:
                as_pinned += 1
                continue
            rest = {**_PINNED, **dict.fromkeys(suspects[number + 1 :], 2), name: seed}
            is_the_last = self._run({"seeds": rest, "forced": forced}).outcome == varied.outcome
            counts = [as_pinned, 1 + is_the_last]
            if not self._follows_the_seed((pinned, varied), pins, counts):
                return found or None
            as_pinned = counts[0]
            if all(one.source != name for one in found):
                found.append(located(name, pinned.run.record, varied.run.record, bool(forced)))
            if is_the_last:
                break
        return found

    def _follows_the_seed(self, firsts: tuple[_Experiment, _Experiment], pins: list[Any], counts: list[int]) -> bool:
        """Run each side again until chance is ruled out. `counts` are the runs of each side so far."""
        side = 1
        for _ in range(_MOST_RUNS_OF_A_CLAIM):
            if min(counts) > 1 and chance_of(self._counts, *counts) < _MOST_CHANCE:
                return True
            # Sides that took turns would follow a trainer whose runs alternate.
            side = side if counts[0] == counts[1] else int(counts[1] < counts[0])
            if (again := self._run(pins[side])).outcome != firsts[side].outcome:
                self._reseeded = self._reseeded or reseeded(firsts[side].run.record, again.run.record)
                return False
            counts[side] += 1
        return False

    def _repeats_only_with(self, pins: Pins, control: Pins) -> bool:
        first = self._run(pins)
        for count in range(2, _MOST_RUNS_OF_A_CLAIM):
            if self._run(pins).outcome != first.outcome:
                return False
            if chance_of(self._counts, count) < _MOST_CHANCE:
                return True
            self._run(control)
        return False

    def _repeats_on_one_thread(self) -> bool:
        first = self._run({"one_thread": True})
        return all(self._run({"one_thread": True}).outcome == first.outcome for _ in range(_RUNS_ON_ONE_THREAD - 1))

    def _run(self, pins: Pins) -> _Experiment:
        with silence():
            run = self._session.measure(
                self._trial.probing(level="full", finds_draws=True, **pins), "with pinned seeds"
            )
        if run.fault:
            raise _Failed(message_of(run.fault))
        outcomes = reversed(range(len(self._outcomes)))
        outcome = next((at for at in outcomes if not self._trial.judged(self._outcomes[at], run).disagrees), None)
        if outcome is None:
            outcome = len(self._outcomes)
            self._outcomes.append(run)
            self._counts.append(0)
        self._counts[outcome] += 1
        return _Experiment(run, outcome)
