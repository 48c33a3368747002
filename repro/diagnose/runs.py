"""One diagnosis for a run, from the records of all its nodes."""

from __future__ import annotations

import re

from repro.diagnose.crashes import crash
from repro.diagnose.failure import first_error
from repro.diagnose.hangs import hang
from repro.diagnose.model import Diagnosis
from repro.diagnose.places import standing_of
from repro.errors import ReproError
from repro.messages import printable
from repro.record.model import Record, Run
from repro.record.store import Store

_TENSORS = {"parameter": "the value of {}", "gradient": "the gradient of {}", "loss": "the loss"}


def diagnosis_of(run: Run) -> Diagnosis | None:
    """None for a healthy run, and for one that was stopped or refused."""
    statuses, nan = {node.summary["status"] for node in run.nodes}, _nan(run)
    first_to_end = min(
        run.nodes, key=lambda node: (node.summary["status"] not in ("failed", "stalled"), node.summary["ended"] or 0)
    )
    if "stalled" in statuses and (first_to_end.summary["status"] == "stalled" or not _has_crashed(run)):
        return hang(standing_of(run), absent_nodes(run))
    if "failed" not in statuses or any(node.summary.get("stopped_on_nan") is not None for node in run.nodes):
        return nan
    found = crash(run)
    is_about_it = (
        found.code == "exception" and not found.cause and re.search(r"(?i)\b(nan|inf)\b|finite", found.message)
    )
    return nan._replace(evidence=[*nan.evidence, found.message]) if nan and is_about_it else found


def diagnosis_lines(store: Store, identifier: str) -> list[str]:
    """For the end of a run, which a record that cannot be read must not turn into an error."""
    try:
        own = Record(f"{store.runs}/{identifier}")
        has_others = ((own.summary["job"] or {}).get("nodes") or 1) > 1
        found = diagnosis_of(store.find(identifier) if has_others else Run([own]))
    except (ReproError, OSError):
        return []
    return [printable(f"repro: {line}") for line in (found.lines() if found else ())]


def _has_crashed(run: Run) -> bool:
    """Rather than lost a peer that was stopped for the stall."""
    error = first_error(run)
    return bool(error and error.message and not re.search(r"Connection (closed|reset)|ChildFailed", error.message))


def absent_nodes(run: Run) -> list[int]:
    there = {node.summary.get("node_rank") for node in run.nodes}
    return [] if None in there else [rank for rank in range(run.summary["expected_nodes"]) if rank not in there]


def _nan(run: Run) -> Diagnosis | None:
    summary = run.summary
    tensors = [one for node in run.nodes for one in node.probe.not_finite]
    first = min(tensors, key=lambda one: (one.launch, one.step), default=None)
    if first:
        what = _TENSORS.get(first.what, "{}").format(first.name)
        logged = [f"the loss follows at step {summary['nan_step']}"] * ((summary["nan_step"] or 0) > first.step)
        # A log that shows it sooner counts from 0.
        step = first.step - (summary["nan_step"] == first.step - 1)
        told = f"The first value that is not finite is {what}, at step {step} on rank {first.rank}."
        return Diagnosis("nan", first.rank, step, told, logged)
    if summary["nan_step"] is None:
        return None
    fix = "run again with --probe full, which names the first tensor" if run.first.probe.streams else None
    number = next((at for at, one in enumerate(summary["trainings"] or (), 1) if one.get("nan_step") is not None), None)
    where = f" of training {number}" if number else ""
    return Diagnosis(
        "nan", None, summary["nan_step"], f"The loss is not finite at step {summary['nan_step']}{where}.", (), fix
    )
