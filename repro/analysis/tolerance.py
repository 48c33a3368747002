"""Whether two runs train alike within the rounding of their number format, and the first module where they do not."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from repro.analysis import distances
from repro.analysis.comparability import Samples, repeats_on_each_rank, why_incomparable
from repro.analysis.distances import Gradients, Tolerances
from repro.analysis.exact import differing_settings
from repro.analysis.merged_ranks import Tensor, WholeStep, whole_steps
from repro.analysis.pairing import paired_names
from repro.analysis.verdict import Coverage, Difference, Error, ModuleError, Outcome, Part, Verdict, What
from repro.messages import some
from repro.probe.sketches import unpacked
from repro.record.model import Run
from repro.record.streams import has_fingerprints

# Once the weights have parted, a step's error may be so many times the largest before it.
_GROWTH = 4
# With a wider tolerance than this, a wrong step would pass.
_MOST_DRIFT = 0.3
_DIGITS = 7
# An optimizer may keep other numbers in its groups, such as an estimate of its rate, which rounding moves.
_SETTINGS = ("weight_decay", "betas[0]", "betas[1]", "beta1", "beta2", "eps", "epsilon", "momentum", "dampening")
_SETTINGS_OF_A_KIND = ("nesterov", "amsgrad", "maximize", "decoupled_weight_decay", "alpha", "rho", "centered")
# One launch moves at least this share of the weights, and the other less than this share of those.
_MOST_MOVE, _FEW_MOVE = 0.5, 0.25
_PARTS = {
    What.LOSS: Part.LOSS,
    What.ALL_GRADIENTS: Part.GRADIENT,
    What.UPDATE: Part.PARAMETER,
    What.BUFFER: Part.BUFFER,
    What.OTHER_WEIGHTS: Part.OTHER_WEIGHTS,
}
_UNSEEN = {
    Part.LOSS: "no launch shows it, or they differ by a factor that the gradients do not have",
    Part.GRADIENT: "the probe saw none",
    Part.PARAMETER: "no update was seen",
    Part.OPTIMIZER: "its state depends on the layout, so only its settings count",
}


def has_values(run: Run) -> bool:
    return run.first.probe.level == "modules" and has_fingerprints(run.first)


def compare_values(a: Run, b: Run, rtol: float | None = None) -> Verdict:
    return _Comparing(a, b, rtol).verdict()


class _Comparing:
    def __init__(self, a: Run, b: Run, rtol: float | None) -> None:
        self._runs, self._rtol = (a, b), rtol
        self._format, self._steps = "float32", 0
        self._drift, self._skipped = 0.0, 0
        self._unmatched_names: list[str] | None = None
        # Of each kind, the one that comes nearest to its tolerance.
        self._tightest: dict[What, Error] = {}
        self._not_compared: dict[Part, str] = {}
        self._is_clipped_unseen = False
        self._modules: list[ModuleError] = []
        self._norms: dict[str, float] = {}
        self._largest_loss = 0.0
        self._samples = Samples()
        self._remarks: dict[str, str] = {}

    def verdict(self) -> Verdict:
        for x, y in zip(*map(whole_steps, self._runs), strict=False):
            if self._drift > _MOST_DRIFT and self._rtol is None:
                self._remarks["drift"] = (
                    f"after step {self._steps}, rounding has moved the weights too far apart to judge"
                )
                break
            self._format = distances.coarsest({self._format, *x.formats, *y.formats})
            tolerances = Tolerances.of(self._format) if self._rtol is None else Tolerances(*[self._rtol] * 6)
            self._samples.add(x, y)
            if x.is_skipped != y.is_skipped:
                why = f"a gradient scaler skips step {x.number} in one launch only; give it a lower first scale"
                return self._incomparable(why)
            if x.is_skipped:
                self._skipped += 1
                continue
            if found := self._of_step(x, y, tolerances):
                return found
            self._steps += 1
        if names := self._unmatched_names:
            return self._incomparable(f"{some(names, 3)} cannot be matched by name, place and size; all else agrees")
        if names is not None:
            return self._incomparable("no module holds a weight; all else agrees")
        why = "the gradient scaler skips every step" if self._skipped else "a run has no step with values"
        return self._agreement() if self._steps else Verdict(Outcome.NO_LOSSES, "probe", reason=why, steps=1)

    def _of_step(self, x: WholeStep, y: WholeStep, tolerances: Tolerances) -> Verdict | None:
        if broken := [loss for loss in (x.loss, y.loss) if loss is not None and not math.isfinite(loss)]:
            return self._result(Outcome.NAN, Difference(What.NOT_FINITE, x.number, values=(repr(broken[0]), "")))
        pairs = paired_names(*({name: one.size for name, one in step.tensors.items()} for step in (x, y)))
        pairs = {name: other for name, other in pairs.items() if x.tensors[name].size == y.tensors[other].size}
        a, b = {name: x.tensors[name] for name in pairs}, {name: y.tensors[other] for name, other in pairs.items()}
        if _has_only_unclipped(a) or _has_only_unclipped(b):
            a, b = _before_clipping(a), _before_clipping(b)
        others = [name for name in pairs if distances.of_weights(a[name], b[name]) > tolerances.activation]
        if others and not self._steps:
            why = f"the launches start from different weights, in {some(others, 3)}; give both one seed or checkpoint"
            return self._incomparable(why)
        unmatched = sorted((x.names - pairs.keys()) | (y.names - set(pairs.values())))
        losses = list(self._loss_errors(x, y, tolerances.widened(self._drift)))
        if self._rtol is None and not any(error.is_too_large for error in losses):
            tolerances = tolerances.past_a_kink()
        tolerances = tolerances.widened(self._drift)
        errors = [*self._tensor_errors(a, b, x.number, tolerances), *_rate_errors(x, y, tolerances)]
        errors += self._errors_of_the_rest(x, y, tolerances)
        errors.sort(key=lambda error: error.what.order)
        activations = self._note_modules(x, y, tolerances)
        if not any(error.is_too_large for error in errors) and not self._is_loss_wrong(losses, bool(pairs)):
            # A later step may still show a difference.
            if unmatched or not pairs:
                self._unmatched_names = unmatched
            self._keep_largest([*errors, *(error for error in (*losses, *activations) if not error.is_too_large)])
            hidden = None if self._rtol else _hidden_by_rounding(x, y, a, b)
            return self._result(Outcome.DIFFERS, hidden) if hidden else None
        self._keep_largest([*losses, *activations, *errors])
        forward = (What.LOSS, What.ALL_GRADIENTS, What.GRADIENT, What.BUFFER)
        is_same_device = x.values[0].device == y.values[0].device
        reason = why_incomparable(x, y, self._samples, tolerances.activation, is_same_device)
        if reason and any(error.is_too_large for error in (*losses, *errors) if error.what in forward):
            return self._incomparable(reason)
        first = next(error for error in (*activations, *losses, *errors) if error.is_too_large)
        return self._result(Outcome.DIFFERS, _difference(first, errors, x, y)).with_remarks(*_faults_of_ranks(x, y))

    def _loss_errors(self, x: WholeStep, y: WholeStep, tolerances: Tolerances) -> Iterator[Error]:
        if x.loss is not None and y.loss is not None:
            self._largest_loss = max(self._largest_loss, abs(x.loss), abs(y.loss))
            error = distances.share(abs(x.loss - y.loss), self._largest_loss)
            yield Error(What.LOSS, None, error, tolerances.loss, x.number)

    def _is_loss_wrong(self, losses: Sequence[Error], has_gradients: bool) -> bool:
        """A trainer may scale its gradients after the backward pass, so gradients that agree outweigh the loss."""
        if not any(error.is_too_large for error in losses):
            return False
        if not has_gradients or self._is_clipped_unseen:
            return True
        self._not_compared[Part.LOSS] = (
            "they differ, and the gradients agree, as where a trainer scales those afterwards"
        )
        return False

    def _tensor_errors(
        self, a: dict[str, Tensor], b: dict[str, Tensor], step: int, tolerances: Tolerances
    ) -> Iterator[Error]:
        has_unclipped = all(any("unclipped" in one.parts for one in side.values()) for side in (a, b))
        earlier_norm = self._norms.get("last")
        for kind in ("unclipped", "gradient") if has_unclipped else ("gradient",):
            key = f"{kind} of {next(iter(a), '')}"
            gradients = Gradients(a, b, kind, self._norms.get(key, 0))
            self._norms[key] = gradients.norm
            if errors := list(gradients.errors()):
                yield Error(What.ALL_GRADIENTS, None, gradients.error, tolerances.gradients, step)
            yield from (Error(What.GRADIENT, name, error, tolerances.gradient, step) for name, error in errors)
        norm = self._norms["last"] = Gradients(a, b, "gradient").norm
        # A norm that stays the same is the limit of a clipping, which hides any factor.
        self._is_clipped_unseen = not has_unclipped and distances.of_numbers(norm, earlier_norm or 0) < tolerances.loss
        of_gradients: dict[str | None, float] = {**dict.fromkeys(a, 0.0), **dict(errors), None: gradients.error}
        updates = {name: distances.update_errors(a[name], b[name]) for name in a if not gradients.is_small(name)}
        of_all = [error for of_one in updates.values() for error in of_one]
        for name, own in (*updates.items(), (None, of_all)):
            # An update is as far off as its gradient.
            tolerance = tolerances.update + _GROWTH * of_gradients[name]
            if own:
                yield Error(What.UPDATE, name, distances.usual_error(own), tolerance, step)

    def _errors_of_the_rest(self, x: WholeStep, y: WholeStep, tolerances: Tolerances) -> Iterator[Error]:
        """A buffer may count what one rank or one pass has seen, so it decides only where the split is the same."""
        is_split_alike = len(x.ranks) == len(y.ranks) and x.ranks[0].first.passes == y.ranks[0].first.passes
        a, b = x.values[0], y.values[0]
        shipped = {one.tensor.name for one in x.ranks[0].others if one.is_in_a_trained_model}
        for what, first, second in ((What.BUFFER, a.buffers, b.buffers), (What.OTHER_WEIGHTS, a.others, b.others)):
            errors = [
                Error(what, name, error, tolerances.gradient, x.number) for name, error in _distances(first, second)
            ]
            if len(errors) < max(len(first), len(second)):
                self._not_compared[_PARTS[what]] = "the launches hold or split them differently"
            for error in errors:
                is_from_the_start = what is What.OTHER_WEIGHTS and not self._steps and error.name not in shipped
                if error.is_too_large and (is_from_the_start or (what is What.BUFFER and not is_split_alike)):
                    self._not_compared[_PARTS[what]] = f"{error.name} differs, as it may between these launches"
                elif _PARTS[what] not in self._not_compared or not error.is_too_large:
                    yield error

    def _note_modules(self, x: WholeStep, y: WholeStep, tolerances: Tolerances) -> list[Error]:
        """They only locate a difference, since positions that no loss counts may differ freely."""
        outputs, gradients = (_module_errors(x, y, kind) for kind in ("output", "gradient"))
        allowed = tolerances.activation
        self._modules = [ModuleError(name, error, gradients.get(name), allowed) for name, error in outputs.items()]
        return [Error(What.ACTIVATION, name, error, allowed, x.number) for name, error in outputs.items()]

    def _keep_largest(self, errors: Sequence[Error]) -> None:
        for error in errors:
            if error.what is What.ALL_GRADIENTS:
                self._drift = max(self._drift, _GROWTH * error.error)
            if error.used >= self._tightest.get(error.what, error).used:
                self._tightest[error.what] = error

    def _result(self, outcome: Outcome, difference: Difference | None = None) -> Verdict:
        return Verdict(
            outcome,
            "probe",
            difference,
            steps=(difference and difference.step) or self._steps,
            digits=_DIGITS,
            number_format=self._format if self._rtol is None else None,
            errors=list(self._tightest.values()),
            modules=self._modules,
        )

    def _incomparable(self, reason: str) -> Verdict:
        return replace(self._result(Outcome.INCOMPARABLE), reason=reason)

    def _agreement(self) -> Verdict:
        compared = [part for what, part in _PARTS.items() if what in self._tightest]
        unseen = {part: why for part, why in _UNSEEN.items() if part not in compared}
        coverage = Coverage.of(*compared) | Coverage(not_compared={**unseen, **self._not_compared})
        skipped = [f"the gradient scaler skips {self._skipped} more in both"] if self._skipped else []
        return replace(self._result(Outcome.CLOSE), coverage=coverage, remarks=[*skipped, *self._remarks.values()])


def _distances(a: Mapping[str, str], b: Mapping[str, str]) -> Iterator[tuple[str, float]]:
    for name, other in paired_names(*({name: len(one) for name, one in side.items()} for side in (a, b))).items():
        if len(a[name]) == len(b[other]):
            yield name, distances.of_samples(unpacked(a[name]), unpacked(b[other]))


def _hidden_by_rounding(x: WholeStep, y: WholeStep, a: dict[str, Tensor], b: dict[str, Tensor]) -> Difference | None:
    """Return a difference that a few steps do not show, and a long training does."""
    error = Error(What.SETTING, None, 0, 0, x.number)
    for found in differing_settings(x.ranks[0], y.ranks[0]):
        first, second = map(float, found.values or ())
        if found.label in (*_SETTINGS, *_SETTINGS_OF_A_KIND) and not math.isclose(first, second, rel_tol=1e-6):
            return found._replace(step=x.number, rank=0, error=error)
    first_moved, second_moved = distances.moved_share(a.values()), distances.moved_share(b.values())
    if (
        first_moved is None
        or second_moved is None
        or any(model.has_masters for step in (x, y) for model in step.ranks[0].models)
    ):
        return None
    most, fewest = max(first_moved, second_moved), min(first_moved, second_moved)
    if most < _MOST_MOVE or fewest > _FEW_MOVE * most:
        return None
    return Difference(What.LOST_UPDATES, x.number, 0, values=(f"{first_moved:.0%}", f"{second_moved:.0%}"), error=error)


def _difference(first: Error, errors: Sequence[Error], x: WholeStep, y: WholeStep) -> Difference:
    worst = max((one for one in errors if one.what is What.GRADIENT), key=lambda one: one.error, default=first)
    name = worst.name if first.what is What.ALL_GRADIENTS else first.name
    return Difference(
        first.what,
        first.step,
        rank=0,
        names=[] if name is None else [name],
        values=(f"{max(x.rates):.7g}", f"{max(y.rates):.7g}") if first.what is What.RATE else None,
        losses=None if x.loss is None or y.loss is None else (x.loss, y.loss),
        error=first,
        gradients_error=next((one for one in errors if one.what is What.ALL_GRADIENTS and one.is_too_large), None),
    )


def _has_only_unclipped(tensors: dict[str, Tensor]) -> bool:
    """An engine such as DeepSpeed clips inside its step."""
    return {kind for one in tensors.values() for kind in one.parts} & {"gradient", "unclipped"} == {"unclipped"}


def _before_clipping(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    def unclipped(one: Tensor) -> Tensor:
        gradient = one.parts.get("unclipped", one.parts.get("gradient"))
        return one._replace(parts={**one.parts, "gradient": gradient, "unclipped": gradient}) if gradient else one

    return {name: unclipped(one) for name, one in tensors.items()}


def _rate_errors(x: WholeStep, y: WholeStep, tolerances: Tolerances) -> Iterator[Error]:
    """The groups of parameters may be other ones."""
    if x.rates and y.rates:
        yield Error(What.RATE, None, distances.of_numbers(max(x.rates), max(y.rates)), tolerances.lr, x.number)


def _module_errors(x: WholeStep, y: WholeStep, kind: str) -> dict[str, float]:
    """Return them for the modules through which as many values have passed. With other padding, none has."""
    a, b = x.modules(kind), y.modules(kind)
    pairs = paired_names(*({name: one.count for name, one in side.items()} for side in (a, b)))
    return {
        name: distances.of_summaries(a[name], b[other])
        for name, other in pairs.items()
        if a[name].count == b[other].count
    }


def _faults_of_ranks(x: WholeStep, y: WholeStep) -> Iterator[str]:
    for step, name in ((x, "first"), (y, "second")):
        if repeats_on_each_rank(step):
            yield f"every rank of the {name} launch has the same batch, as without a DistributedSampler"
        elif step.unaveraged:
            yield f"the ranks of the {name} launch do not average their gradients of {step.unaveraged}"
