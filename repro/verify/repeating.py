"""Telling whether a target trains alike twice, or gives the losses of a golden curve."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from repro.analysis.curves import Comparison, Curve, compare_with_golden
from repro.diff.runs import changes
from repro.metrics.extraction import source_of
from repro.metrics.logs.formats import own_pattern
from repro.metrics.points import first_steps
from repro.record.probed import has_fingerprints, is_full, told
from repro.targets.target import Target
from repro.verify.advice import explained
from repro.verify.causes import find_causes
from repro.verify.judging import judge
from repro.verify.trials import Measured, Trial, measure, without_losses

_FEW_DIGITS = 4


class Verification(NamedTuple):
    comparison: Comparison
    runs: list[str]
    # In words. For a verdict other than "differs" they are notes.
    causes: list[str]
    curve: Curve
    # The level, or None with --in-place.
    protection: str | None = None
    # The code of the first cause, where two runs differ.
    cause: str | None = None
    # Of a test of resuming: its `checkpoint`, that one's `step`, and what it was resumed `with`.
    resume: Mapping[str, Any] | None = None

    @classmethod
    def of(
        cls, comparison: Comparison, runs: Sequence[Measured], causes: Sequence[str] = (), cause: str | None = None
    ) -> Verification:
        last, ids = runs[-1], [run.record.id for run in runs]
        return cls(comparison, ids, list(causes), last.curve, last.record.summary.get("protection"), cause)


def verify(target: Target, trial: Trial, golden: Curve | None = None) -> Verification:
    if trial.pattern:
        own_pattern(trial.pattern)
    if golden:
        trial = replace(trial, counts_logged_steps=golden.source != "probe")
    runs = [measure(target, trial, 1)]
    needs_a_curve = bool(golden) or trial.names_its_curve or trial.counts_logged_steps
    fault = runs[0].fault or (without_losses(runs[0], trial, 1) if needs_a_curve and not runs[0].curve.points else None)
    if not golden and not fault:
        runs.append(measure(target, trial, 2))
    first, last = runs[0], runs[-1]
    cause = None
    causes: list[str] = []
    if fault := fault or last.fault:
        comparison = fault
    elif golden:
        comparison, causes = _against(golden, last, trial)
    elif (comparison := judge(first, last, trial)).verdict == "differs":
        comparison, cause, causes = with_causes(target, trial, (first, last), comparison)
    elif last.record.probe and not has_fingerprints(last.record) and not trial.names_its_curve:
        causes = [f"the probe {told(last.record.probe)}"] * is_full(last.record)
    if comparison.verdict == "identical" and 0 < comparison.digits <= _FEW_DIGITS:
        comparison = comparison._replace(message=f"{comparison.message}; a smaller drift would not show")
    curve = last.curve._replace(source="log" if trial.names_its_curve else source_of(last.record))
    return Verification.of(comparison, runs, causes, cause)._replace(curve=curve)


def _against(golden: Curve, run: Measured, trial: Trial) -> tuple[Comparison, list[str]]:
    golden, stack = golden._replace(points=first_steps(golden.points, trial.steps)), run.curve.stack
    names = [name for name in {**golden.stack, **stack} if golden.stack.get(name) != stack.get(name)]
    notes = [f"{name} was {golden.stack.get(name)}, and is {stack.get(name)}" for name in names]
    return compare_with_golden(run.curve, golden)._replace(evidence=trial.source_of(run.record)), notes


def with_causes(
    target: Target, trial: Trial, runs: tuple[Measured, Measured], comparison: Comparison
) -> tuple[Comparison, str, list[str]]:
    unlike = [" ".join(str(change).split()) for change in changes(runs[0].record, runs[1].record) if not change.minor]
    notes = [f"the two runs were not launched alike: {change}" for change in unlike]
    search = find_causes(target, trial, runs, comparison, not unlike)
    if not search.found:
        return comparison, "unknown", [*notes, f"unknown: {search.failure}"]
    codes, sentences = zip(*(explained(found, runs[0].record) for found in search.found), strict=True)
    where = comparison.first_difference
    if where and where["what"] == "loss" and search.found[0].source in ("python", "numpy", "torch"):
        # The batch and the weights were equal, so the generator's state is the first thing that was not.
        comparison = comparison._replace(first_difference={**where, "what": "rng", "name": codes[0].partition("-")[2]})
    return comparison, codes[0], [*sentences, *notes]
