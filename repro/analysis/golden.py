"""A golden of a training, in two layers: what holds on any machine, and digests that hold under an equal key."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from repro.analysis.curves import EXACT, compare_curves, tolerance_on
from repro.analysis.exact import OF_THE_PROBE
from repro.analysis.verdict import Coverage, Difference, Outcome, Part, Verdict, What
from repro.metrics.points import Point, first_steps
from repro.record.model import Run
from repro.record.steps import Kind, Step
from repro.record.streams import has_fingerprints, main_stream, ranks_of

MOST_STEPS = 1000
# Under another key, rounding soon moves the curves apart.
_STEPS_WITHIN_A_TOLERANCE = 20
_DIGESTS = {
    "loss": (What.LOSS, Part.LOSS),
    "gradient": (What.GRADIENT, Part.GRADIENT),
    "parameter": (What.PARAMETER, Part.PARAMETER),
    "optimizer": (What.OPTIMIZER, Part.OPTIMIZER),
    "buffer": (What.BUFFER, Part.BUFFER),
}


class GoldenTensor(NamedTuple):
    tensor: str
    shape: Sequence[int]
    settings: Mapping[str, float] = {}


class GoldenStep(NamedTuple):
    step: int
    lr: Sequence[float] = ()
    # Digests over all ranks: of the samples' indices, and of each kind of `_DIGESTS` that the step has.
    samples: str = ""
    digests: Mapping[str, str] = {}


class Curve(NamedTuple):
    # The key: the device, the hardware and the versions; and with steps, all else that decides the bits.
    stack: Mapping[str, str]
    points: Sequence[Point]
    # "probe" where the log showed no loss, so that the steps are the optimizer's.
    source: str = "log"
    # From the full probe.
    tensors: Sequence[GoldenTensor] = ()
    steps: Sequence[GoldenStep] = ()


def with_steps(curve: Curve, run: Run, most: int | None = None) -> Curve:
    """Return it with what the probe saw, if that is every step."""
    if not (main := main_stream(run.first)) or not has_fingerprints(run.first) or run.first.probe.off:
        return curve
    hardware = run.first.provenance["hardware"]
    drivers = {name.replace(" ", "-"): hardware[name] for name in hardware if name.endswith(" driver")}
    key = {**main.kernels, **drivers, "threads": main.threads, "world": main.world, "fingerprint": main.fingerprint}
    streams = (rank.steps() for rank in ranks_of(run, main.launch))
    every = islice(zip(*streams, strict=False), min(most or MOST_STEPS, MOST_STEPS))
    tensors: dict[str, GoldenTensor] = {}
    steps = []
    for ranks in every:
        settings = ranks[0].settings_by_name()
        for one in (one for model in ranks[0].models for one in model.parameters):
            tensors.setdefault(one.name, GoldenTensor(one.name, list(one.shape), settings.get(one.name, {})))
        steps.append(_golden_step(ranks))
    stack = {**curve.stack, **{name: str(value) for name, value in key.items()}}
    return curve._replace(stack=stack, tensors=list(tensors.values()), steps=steps)


def _golden_step(ranks: Sequence[Step]) -> GoldenStep:
    texts = {"loss": [repr(step.losses) for step in ranks if step.losses]}
    for kind in (Kind.GRADIENT, Kind.PARAMETER, Kind.OPTIMIZER, Kind.BUFFER):
        texts[kind.value] = [own.text for step in ranks if (own := step.fingerprints(kind)) and own.has_any]
    samples = [repr(list(map(list, step.inputs.samples))) for step in ranks if step.inputs and step.inputs.samples]
    digests = {name: _digest(own) for name, own in texts.items() if own}
    return GoldenStep(ranks[0].number, ranks[0].rates, _digest(samples) if samples else "", digests)


def _digest(texts: Sequence[str]) -> str:
    return hashlib.blake2b(repr(texts).encode(), digest_size=8).hexdigest()


def compare_with_golden(curve: Curve, golden: Curve) -> Verdict:
    is_same_key = dict(curve.stack) == dict(golden.stack)
    device = "cpu" if {curve.stack.get("device"), golden.stack.get("device")} == {"cpu"} else None
    most = _STEPS_WITHIN_A_TOLERANCE if golden.steps and not is_same_key else None
    tolerance = EXACT if is_same_key else tolerance_on(device)
    verdict = compare_curves(first_steps(golden.points, most), first_steps(curve.points, most), tolerance)
    if not verdict.agrees:
        return verdict
    if not (golden.steps and curve.steps):
        why = "the run has no fingerprints" if golden.steps else "the golden has only losses"
        return replace(verdict, coverage=verdict.coverage | Coverage.without(why, *OF_THE_PROBE))
    if found := next(_on_any_machine(golden, curve), None) or (is_same_key and next(_of_digests(golden, curve), None)):
        return Verdict(Outcome.DIFFERS, "probe", found, steps=verdict.steps, digits=verdict.digits)
    if not is_same_key:
        unseen = Coverage.without("their digests hold only under the golden's key", *OF_THE_PROBE)
        verdict = replace(verdict, outcome=Outcome.CLOSE, coverage=verdict.coverage | unseen)
        return verdict.with_remarks("the tensors, the optimizer's settings, the rates and the samples are the same")
    steps = min(len(golden.steps), len(curve.steps))
    parts = {_DIGESTS[name][1] for step in golden.steps[:steps] for name in step.digests if name in _DIGESTS}
    world = int(curve.stack["world"])
    return Verdict(
        Outcome.IDENTICAL, "probe", coverage=Coverage.of(*parts), steps=steps, digits=9, ranks=(world, world)
    )


def _on_any_machine(golden: Curve, curve: Curve) -> Iterator[Difference]:
    is_same_world = golden.stack.get("world") == curve.stack.get("world")
    a, b = ({one.tensor: one for one in side.tensors} for side in (golden, curve))
    shapes = [{name: str(tuple(one.shape)) for name, one in side.items()} for side in (a, b)]
    for name in (name for name in {**a, **b} if is_same_world and shapes[0].get(name) != shapes[1].get(name)):
        yield Difference(What.TENSORS, names=[name], values=(shapes[0].get(name, "none"), shapes[1].get(name, "none")))
    for name in (name for name in a if name in b):
        for setting, value in a[name].settings.items():
            if (other := b[name].settings.get(setting, value)) != value:
                yield Difference(
                    What.SETTING, 1, 0, names=[name], label=setting, values=(f"{value:.9g}", f"{other:.9g}")
                )
    for x, y in zip(golden.steps, curve.steps, strict=False):
        # A schedule's cosine is the library's, which may round its last digit otherwise.
        rates = [", ".join(f"{rate:.12g}" for rate in one.lr) for one in (x, y)]
        if rates[0] != rates[1]:
            yield Difference(What.RATE, x.step, 0, values=(rates[0], rates[1]))
        if is_same_world and x.samples != y.samples:
            yield Difference(What.BATCH, x.step, 0)


def _of_digests(golden: Curve, curve: Curve) -> Iterator[Difference]:
    for x, y in zip(golden.steps, curve.steps, strict=False):
        yield from (
            Difference(what, x.step, 0)
            for name, (what, _) in _DIGESTS.items()
            if x.digests.get(name) != y.digests.get(name)
        )
