"""A verdict in words and as JSON."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

from repro.analysis.verdict import Coverage, Difference, Error, Outcome, Pair, Part, Verdict, What
from repro.messages import counted, listed

_FEW_DIGITS = 4
_PARTS = {
    Part.LOSS: ("loss", "losses"),
    Part.GRADIENT: ("gradient", "gradients"),
    Part.PARAMETER: ("parameter", "parameters"),
    Part.OPTIMIZER: ("optimizer state", "optimizer state"),
    Part.BUFFER: ("buffer", "buffers"),
    Part.OTHER_WEIGHTS: ("frozen or averaged weight", "frozen or averaged weights"),
    Part.METRICS: ("", "logged results"),
    Part.SAVED_FILES: ("", "saved files"),
}
_IN_A_STEP = {
    What.INITIAL: "the initial value of {}",
    What.BATCH: "the batch",
    What.RNG: "the loss",
    What.ACTIVATION: "the output of {}",
    What.LOSS: "the loss",
    What.ALL_GRADIENTS: "the gradient of the whole model",
    What.GRADIENT: "the gradient of {}",
    What.RATE: "the learning rate",
    What.UPDATE: "the update of {}",
    What.PARAMETER: "the new value of {}",
    What.LOST_UPDATES: "the share of the weights that the update moves",
    What.OPTIMIZER: "the optimizer's state of {}",
    What.SETTING: "the optimizer's `{label}` for {}",
    What.BUFFER: "the buffer {}",
    What.OTHER_WEIGHTS: "the value of {}, which no optimizer updates",
}
# The JSON has fewer words for them.
_IN_JSON = {
    **dict.fromkeys((What.INITIAL, What.UPDATE, What.LOST_UPDATES, What.STARTS_OVER), "parameter"),
    What.ALL_GRADIENTS: "gradient",
    What.SETTING: "optimizer",
}
_OPENINGS = {
    Pair.RESUMED: "after the resume, ",
    Pair.RESUMED_TWICE: "after a second resume, from a checkpoint of the resumed run, ",
    Pair.UNBROKEN: "the trainer differs from itself with no resume: ",
}
_FIGURES = {What.LOSS: "loss", What.ALL_GRADIENTS: "gradients", What.UPDATE: "updates"}


def message_of(verdict: Verdict) -> str:
    if verdict.agrees:
        return "; ".join([*_agreement(verdict), *verdict.remarks, *_left_out(verdict)])
    clauses = [_described(verdict.difference, verdict)] if verdict.difference else []
    if verdict.outcome is Outcome.INCOMPARABLE and verdict.reason:
        clauses.insert(0, f"cannot compare: {verdict.reason}")
    elif verdict.reason:
        clauses.insert(0, verdict.reason)
    opening = _OPENINGS.get(verdict.pair, "") if verdict.disagrees else ""
    if verdict.training:
        opening += f"in training {verdict.training}, "
    return opening + "; ".join([*clauses, *verdict.remarks])


def _agreement(verdict: Verdict) -> Iterator[str]:
    yield _head(verdict) + _reach(verdict)
    counts = ((verdict.results, "logged result"), (verdict.files, "saved file"))
    if verdict.evidence != "files" and (more := [counted(count, name) for count, name in counts if count]):
        yield f"also in {listed(more)}"
    if verdict.rounding:
        yield f"bit for bit, {_described(verdict.rounding, verdict)}"
    if verdict.outcome is Outcome.IDENTICAL and 0 < verdict.digits <= _FEW_DIGITS:
        yield "a smaller drift would not show"


def _head(verdict: Verdict) -> str:
    steps = counted(verdict.steps, "step")
    if verdict.evidence == "files":
        return f"identical in {counted(verdict.files, 'saved file')}"
    if verdict.outcome is Outcome.CLOSE and verdict.evidence == "probe" and verdict.largest is None:
        figures = [
            f"the {name} to {one.error:.2g} (allowed: {one.tolerance:.2g})"
            for what, name in _FIGURES.items()
            for one in verdict.errors
            if one.what is what
        ]
        return f"alike over {steps}, within the tolerance {_basis(verdict)}: they agree in {listed(figures)}"
    if verdict.outcome is Outcome.CLOSE:
        return f"within the tolerance over {steps}; the most is {verdict.largest:.3g}"
    if not verdict.ranks:
        return f"identical over {steps}, to the {verdict.digits} digits that the log shows"
    seen, world = verdict.ranks
    ranks = f"{seen} of {world} ranks" if seen < world else counted(seen, "rank")
    parts = [name for part, (name, _) in _PARTS.items() if name and part in verdict.coverage.compared]
    return f"identical over {steps}: each {listed(parts)}, on {ranks}"


def _reach(verdict: Verdict) -> str:
    span = f" (steps {verdict.span[0]} to {verdict.span[1]}, which both runs have)" if verdict.span else ""
    return f"{span}, in {verdict.trainings} trainings" if verdict.trainings > 1 else span


def _left_out(verdict: Verdict) -> Iterator[str]:
    by_reason: dict[str, list[str]] = {}
    for part in (part for part in Part if part in verdict.coverage.not_compared):
        by_reason.setdefault(verdict.coverage.not_compared[part], []).append(_PARTS[part][1])
    if by_reason:
        yield "not compared: " + ", ".join(f"{listed(names)} ({reason})" for reason, names in by_reason.items())


def _basis(verdict: Verdict) -> str:
    return f"for {verdict.number_format}" if verdict.number_format else "from --rtol"


def _described(found: Difference, verdict: Verdict) -> str:
    a, b = found.values or ("", "")
    name = found.names[0] if found.names else ""
    step = f"step {found.step}" + (f" ({found.label})" if found.label else "")
    if found.what is What.NOT_FINITE:
        rank = "" if found.rank is None else f", on rank {found.rank}"
        return f"the loss is {'NaN' if math.isnan(float(a)) else 'infinite'} at {step}{rank}"
    if found.what is What.LENGTH:
        return f"the runs differ in length: {a} against {b} steps, and agree until then"
    if found.what is What.RANKS:
        return f"the runs trained in different numbers of processes: {a} against {b}"
    if found.what is What.TENSORS:
        return f"the models differ in {name}, whose shape is {a} against {b}"
    if found.what is What.TRAININGS:
        return f"the runs have {a} and {b} trainings, and agree until then"
    if found.what is What.CURVE:
        gap = abs(float(a) - float(b))
        share = f" ({gap / abs(float(a)):.2%})" if float(a) and gap / abs(float(a)) >= 5e-5 else ""
        return (
            f"the curves differ first at {step}: {a} against {b}, by {gap:.3g}{share}; the most is {found.largest:.3g}"
        )
    if found.what is What.METRIC:
        place = "" if found.step is None else f" at step {found.step}"
        return f"the logged results differ first{place}, in `{name}`: {a} against {b}"
    if found.what is What.SAVED_FILE:
        return f"the saved weights differ, in {found.label}: {_named(found.names, 'its bytes')}"
    if found.what is What.STARTS_OVER:
        return "the run starts over"
    if found.what is What.OLDER_CHECKPOINT:
        return f"the run goes on from step {b}, and not from its newest checkpoint, of step {a}"
    return _of_a_step(found, verdict)


def _named(names: Sequence[str], otherwise: str) -> str:
    first = names[0] if names and names[0] else otherwise
    return f"{first} (and {len(names) - 1} more)" if len(names) > 1 else first


def _of_a_step(found: Difference, verdict: Verdict) -> str:
    names = _named(found.names, "the whole model" if found.error else "a parameter")
    what = _IN_A_STEP[found.what].format(names, label=found.label)
    if found.values:
        what += f", {found.values[0]} against {found.values[1]}"
    if found.error:
        return "; ".join(
            [f"the launches differ first at step {found.step}: {what}{_size(found, verdict)}", *_beside(found)]
        )
    launch = f"launch {found.launch}, " if found.launch else ""
    told = f"the runs differ first at {launch}step {found.step}, rank {found.rank}: {what}"
    if not found.losses:
        return told
    if found.losses[0] == found.losses[1]:
        return f"{told}; that step's loss is still equal"
    opening = "," if found.what in (What.LOSS, What.RNG) else "; the loss is"
    return f"{told}{opening} {found.losses[0]:.9g} against {found.losses[1]:.9g}"


def _size(found: Difference, verdict: Verdict) -> str:
    if not found.error or found.values:
        return ""
    allowed = f", and the tolerance {_basis(verdict)} is {found.error.tolerance:.2g}" if found.error.tolerance else ""
    return f", by {found.error.error:.2g}{allowed}"


def _beside(found: Difference) -> Iterator[str]:
    if found.what in (What.LOSS, What.ACTIVATION) and found.losses:
        yield f"the loss is {found.losses[0]:.7g} against {found.losses[1]:.7g}"
        if found.gradients_error:
            yield f"the gradients differ by {found.gradients_error.error:.2g}"


def document_of(verdict: Verdict) -> dict[str, Any]:
    found = verdict.difference or Difference(What.CURVE)
    texts = found.values if found.what in (What.CURVE, What.METRIC) else None
    a, b = texts or (map(repr, found.losses) if found.losses else (None, None))
    gap = None if a is None or b is None else abs(float(a) - float(b))
    is_within_a_tolerance = bool(verdict.errors or verdict.modules)
    return {
        "verdict": verdict.outcome.value,
        "message": message_of(verdict),
        "evidence": verdict.evidence,
        "steps": verdict.steps,
        "digits": verdict.digits,
        "step": found.step,
        "a": a,
        "b": b,
        "difference": gap if gap is None or math.isfinite(gap) else None,
        "first_difference": _place(found),
        **coverage_document(verdict.coverage),
        "errors": {one.what.value: _figures(one) for one in verdict.errors} if is_within_a_tolerance else None,
        "modules": [_figures(one) for one in verdict.modules] if is_within_a_tolerance else None,
    }


def coverage_document(coverage: Coverage) -> dict[str, list[str]]:
    return {
        "compared": [part.value for part in Part if part in coverage.compared],
        "not_compared": [part.value for part in Part if part in coverage.not_compared],
    }


def _place(found: Difference) -> dict[str, Any] | None:
    if found.rank is None or found.what is What.NOT_FINITE:
        return None
    return {
        "rank": found.rank,
        "what": _IN_JSON.get(found.what, found.what.value),
        "name": next(iter(found.names), None),
    }


def _figures(error: Error | Any) -> dict[str, Any]:
    """JSON has no infinity, and no error of finite values is above 2."""
    own = ((name, value) for name, value in error._asdict().items() if name != "what")
    return {name: 2.0 if isinstance(value, float) and not math.isfinite(value) else value for name, value in own}
