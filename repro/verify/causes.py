"""Finding why two runs differ, by short runs in which each source of chance is pinned or varied."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

from repro import messages
from repro.analysis.curves import Comparison
from repro.analysis.exact import differing_generators
from repro.errors import ReproError
from repro.probe.options import GENERATORS
from repro.protection.folders import remove_tree
from repro.record.probed import streams_of
from repro.record.store import Store, new_id
from repro.run.stdio import silence
from repro.targets.target import Target
from repro.verify.cause_places import Found, located, reseeded
from repro.verify.judging import judge
from repro.verify.trials import Measured, Trial, measure

MOST_STEPS, MOST_SECONDS = 500, 120
_PINNED = dict.fromkeys((*GENERATORS, "hash"), 1)
# A small set may have the same order under two hash seeds.
_MORE_HASH_SEEDS = (("hash", 3), ("hash", 4))
_UNEXPLAINED = (
    "the runs differ also with every seed that repro sees pinned, on one thread and with deterministic kernels; "
    "look for the clock, a process id, `os.urandom` or a race"
)


class Search(NamedTuple):
    found: list[Found]
    # Why nothing was found.
    failure: str = ""


class _Failed(Exception):
    pass


def find_causes(
    target: Target, trial: Trial, runs: tuple[Measured, Measured], comparison: Comparison, are_alike: bool
) -> Search:
    """`are_alike` is whether the two were launched with the same flags and variables."""
    summary = runs[0].record.summary
    steps = comparison.step if comparison.first_difference else trial.steps
    is_short = steps <= MOST_STEPS if steps else summary["ended"] - summary["started"] <= MOST_SECONDS
    if trial.in_place:
        return Search([], "the runs that find it need protection, so leave out --in-place")
    if not is_short:
        return Search([], f"the runs that find it would be long; they are made for --steps up to {MOST_STEPS}")
    folder = (trial.output or trial.store.outputs()) / new_id()
    store = Store(trial.store.cwd, {"REPRO_HOME": str(folder)})
    by_the_log = trial.counts_logged_steps and not comparison.first_difference
    experiments = _Experiments(
        target, replace(trial, store=store, steps=steps, output=None, counts_logged_steps=by_the_log)
    )
    messages.note("repro: the runs differ; looking for the cause in a few short runs")
    try:
        found = experiments.search(*runs, steps or MOST_STEPS, are_alike)
        return Search(found, "" if found else _UNEXPLAINED)
    except (_Failed, ReproError) as error:
        return Search([], f"a run with pinned seeds gave no result: {error}")
    finally:
        remove_tree(folder)


class _Experiments:
    def __init__(self, target: Target, trial: Trial) -> None:
        self._target, self._trial = target, trial
        self._count = 0
        # The generators that the trainer seeds otherwise in each run.
        self._reseeded: list[str] = []

    def search(self, a: Measured, b: Measured, steps: int, are_alike: bool) -> list[Found]:
        threads = [[stream["threads"] for stream in streams_of(run.record)] for run in (a, b)]
        if threads[0] != threads[1] and self._repeats(one_thread=True):
            return [Found("threads")]
        used = [name.replace("paddle", "torch") for name in differing_generators(a.record, b.record, steps)]
        suspects = [*used, *["generator"] * bool(a.record.probe.get("generators")), "hash", *GENERATORS]
        if (found := self._varied(list(dict.fromkeys(suspects)), ())) is not None:
            return found
        # With other flags, a varying seed is the script's doing.
        forced = tuple(dict.fromkeys(self._reseeded or used)) if are_alike else ()
        if forced and (found := self._varied(list(forced), forced)) is not None:
            return found
        if threads[0] and self._repeats(seeds=_PINNED, forced=forced, one_thread=True):
            return [Found("threads")]
        if threads[0] and self._repeats(seeds=_PINNED, forced=forced, one_thread=True, deterministic_kernels=True):
            return [Found("kernel")]
        return []

    def _varied(self, suspects: list[str], forced: tuple[str, ...]) -> list[Found] | None:
        """Each suspect gets another seed in turn. A run with the rest varied too must repeat the one that differed.

        None where runs differ even with all seeds pinned.
        """
        found: list[Found] = []
        pinned = self._run(seeds=_PINNED, forced=forced)
        turns = [*((name, 2) for name in suspects), *(() if forced else _MORE_HASH_SEEDS)]
        for number, (name, seed) in enumerate(turns):
            varied = self._run(seeds={**_PINNED, name: seed}, forced=forced)
            if self._agree(pinned, varied):
                continue
            found.append(located(name, pinned.record, varied.record, bool(forced)))
            rest = {**_PINNED, **dict.fromkeys(suspects[number + 1 :], 2), name: seed}
            if self._agree(varied, self._run(seeds=rest, forced=forced)):
                return found
            if len(found) == 1 and not self._agree(pinned, again := self._run(seeds=_PINNED, forced=forced)):
                self._reseeded = reseeded(pinned.record, again.record)
                return None
        return []

    def _repeats(self, **pins: Any) -> bool:
        return self._agree(self._run(**pins), self._run(**pins))

    def _run(self, **pins: Any) -> Measured:
        self._count += 1
        with silence():
            run = measure(self._target, self._trial.probing(level="full", finds_draws=True, **pins), self._count + 2)
        if run.fault:
            raise _Failed(run.fault.message)
        return run

    def _agree(self, a: Measured, b: Measured) -> bool:
        return judge(a, b, self._trial).verdict != "differs"
