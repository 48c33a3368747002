"""A load that matched no tensor, or few."""

from __future__ import annotations

from repro.analysis.rules.finding import Finding, NotApplicable
from repro.analysis.rules.observed import Observed
from repro.probe.schema import Load

# An adapter fills little of a model, and a backbone takes little of a file. A fault leaves most of both.
_FEW = 0.25


def find(observed: Observed) -> Finding | None:
    observed.require_signs()
    loads = [line.load for line in observed.lines if line.load]
    if not loads:
        raise NotApplicable("the first run loads no `state_dict`")
    # A trainer may try again with other names.
    filled = {load.model for load in loads if not _has_missed(load) and load.matched}
    load = next((one for one in loads if _has_missed(one) and one.model not in filled), None)
    if not load:
        return None
    message = f"a `state_dict` was loaded, and {load.matched} of its {load.given} tensors found a place in the model"
    return Finding(
        message if load.given else "an empty `state_dict` was loaded, so the model keeps its initial weights",
        _fix_for(load),
        f"it has {load.unexpected or 'nothing'}, where the model has {load.missing}",
        rank=observed.first_rank.stream.rank,
        line=load.line,
        tensors=[load.missing] if load.missing else [],
    )


def _has_missed(load: Load) -> bool:
    return load.matched < _FEW * min(max(load.given, 1), load.wanted)


def _fix_for(load: Load) -> str:
    if not load.given:
        return "compare the checkpoint's names with the model's before you filter them, and load it strictly"
    given, wanted = load.unexpected or "", load.missing or ""
    if given.endswith(f".{wanted}"):
        return f"take the prefix `{given.removesuffix(wanted)}` off its names, and load it strictly"
    if wanted.endswith(f".{given}"):
        return f"load it into `{wanted.removesuffix(f'.{given}')}`, or give its names that prefix, and load it strictly"
    return "pass the checkpoint's own `state_dict` with the model's names, and load it strictly"
