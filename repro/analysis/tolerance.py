"""Whether two runs train alike within the rounding of their number format, and the first module where they do not."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from repro.analysis import distances
from repro.analysis.comparability import Samples, repeats_on_each_rank, why_incomparable
from repro.analysis.curves import Comparison
from repro.analysis.distances import Gradients, Tolerances
from repro.analysis.merged_ranks import Tensor, WholeStep, whole_steps
from repro.messages import some
from repro.record.model import Damaged, Run
from repro.record.probed import has_fingerprints

# Once the weights have parted, a step's error may be so many times the largest before it.
_GROWTH = 4
# With a wider tolerance than this, a wrong step would pass.
_MOST_DRIFT = 0.3
_DIGITS = 7
# As they follow from each other within a step.
_TOLD = {
    "activation": "the output of {}",
    "loss": "the loss",
    "gradients": "the gradient of the whole model",
    "gradient": "the gradient of {}",
    "lr": "the learning rate",
    "update": "the update of {}",
}
_FIELDS = {"gradients": "gradient", "update": "parameter"}


class Error(NamedTuple):
    # A field of Tolerances.
    kind: str
    name: str | None
    error: float
    tolerance: float
    step: int

    @property
    def is_too_large(self) -> bool:
        return self.error > self.tolerance

    @property
    def used(self) -> float:
        """Of its tolerance."""
        return self.error / self.tolerance if self.tolerance else math.inf if self.error else 0


def has_values(run: Run) -> bool:
    return run.first.probe.get("level") == "modules" and has_fingerprints(run.first)


def compare_values(a: Run, b: Run, rtol: float | None = None) -> Comparison:
    try:
        return _Comparing(a, b, rtol).verdict()._replace(digits=_DIGITS, evidence="probe")
    except (LookupError, TypeError, ValueError, AttributeError):
        raise Damaged(f"{a.first.folder} or {b.first.folder}", "a stream of the probe has the wrong shape") from None


class _Comparing:
    def __init__(self, a: Run, b: Run, rtol: float | None) -> None:
        self._runs, self._rtol = (a, b), rtol
        self._format, self._steps = "float32", 0
        self._drift, self._skipped = 0.0, 0
        self._unmatched_names: list[str] | None = None
        # Of each kind, the one that comes nearest to its tolerance.
        self._tightest: dict[str, Error] = {}
        self._is_clipped_unseen = False
        self._modules: list[dict[str, Any]] = []
        self._norms: dict[str, float] = {}
        self._largest_loss = 0.0
        self._samples = Samples()
        self._notes: dict[str, None] = {}

    def verdict(self) -> Comparison:
        for x, y in zip(*map(whole_steps, self._runs), strict=False):
            if self._drift > _MOST_DRIFT and self._rtol is None:
                self._notes[f"after step {self._steps}, rounding has moved the weights too far apart to judge"] = None
                break
            self._format = distances.coarsest({self._format, *x.formats, *y.formats})
            tolerances = Tolerances.of(self._format) if self._rtol is None else Tolerances(*[self._rtol] * 6)
            self._samples.add(x, y)
            if x.is_skipped != y.is_skipped:
                told = f"a gradient scaler skips step {x.number} in one launch only; give it a lower first scale"
                return self._result("incomparable", f"cannot compare: {told}")
            if x.is_skipped:
                self._skipped += 1
                continue
            if found := self._of_step(x, y, tolerances):
                return found
            self._steps += 1
        if self._unmatched_names is not None:
            return self._unmatched(self._unmatched_names)
        why = "the gradient scaler skips every step" if self._skipped else "a run has no step with values"
        return self._agreement() if self._steps else Comparison("no-losses", why)

    def _of_step(self, x: WholeStep, y: WholeStep, tolerances: Tolerances) -> Comparison | None:
        if broken := [loss for loss in (x.loss, y.loss) if loss is not None and not math.isfinite(loss)]:
            told = f"the loss is {'NaN' if math.isnan(broken[0]) else 'infinite'} at step {x.number}"
            return self._result("nan", told, x.number)
        names = [name for name, one in x.tensors.items() if name in y.tensors and one.size == y.tensors[name].size]
        a, b = ({name: step.tensors[name] for name in names} for step in (x, y))
        if _has_only_unclipped(a) or _has_only_unclipped(b):
            a, b = _before_clipping(a), _before_clipping(b)
        others = [name for name in names if distances.of_weights(a[name], b[name]) > tolerances.activation]
        if others and not self._steps:
            told = f"the launches start from different weights, in {some(others, 3)}; give both one seed or checkpoint"
            return self._result("incomparable", f"cannot compare: {told}")
        unmatched = sorted((x.names | y.names) - set(names))
        losses = list(self._loss_errors(x, y, tolerances.widened(self._drift)))
        if self._rtol is None and not any(error.is_too_large for error in losses):
            tolerances = tolerances.past_a_kink()
        tolerances = tolerances.widened(self._drift)
        errors = [*self._tensor_errors(a, b, x.number, tolerances), *_rate_errors(x, y, tolerances)]
        errors.sort(key=lambda error: list(_TOLD).index(error.kind))
        activations = self._note_modules(x, y, tolerances)
        if not any(error.is_too_large for error in errors) and not self._is_loss_wrong(losses, x, y, bool(names)):
            # A later step may still show a difference.
            if unmatched or not names:
                self._unmatched_names = unmatched
            self._keep_largest([*errors, *(error for error in (*losses, *activations) if not error.is_too_large)])
            return None
        self._keep_largest([*losses, *activations, *errors])
        is_forward_alike = not any(
            error.is_too_large for error in (*losses, *errors) if error.kind not in ("lr", "update")
        )
        devices = [step.ranks[0]["values"]["device"] for step in (x, y)]
        reason = why_incomparable(x, y, self._samples, tolerances.activation, devices[0] == devices[1])
        if reason and not is_forward_alike:
            return self._result("incomparable", f"cannot compare: {reason}")
        first = next(error for error in (*activations, *losses, *errors) if error.is_too_large)
        return self._difference(first, errors, x, y)

    def _loss_errors(self, x: WholeStep, y: WholeStep, tolerances: Tolerances) -> Iterator[Error]:
        if x.loss is not None and y.loss is not None:
            self._largest_loss = max(self._largest_loss, abs(x.loss), abs(y.loss))
            yield Error(
                "loss", None, distances.share(abs(x.loss - y.loss), self._largest_loss), tolerances.loss, x.number
            )

    def _is_loss_wrong(self, losses: Sequence[Error], x: WholeStep, y: WholeStep, has_gradients: bool) -> bool:
        """A trainer may scale its gradients after the backward pass, so gradients that agree outweigh the loss."""
        if not any(error.is_too_large for error in losses):
            return False
        if not has_gradients or self._is_clipped_unseen:
            return True
        self._notes[f"the losses of the backward passes differ, as {x.loss:.7g} against {y.loss:.7g}, to no effect"] = (
            None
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
            yield Error("gradients", None, gradients.error, tolerances.gradients, step)
            yield from (Error("gradient", name, error, tolerances.gradient, step) for name, error in gradients.errors())
        norm = self._norms["last"] = Gradients(a, b, "gradient").norm
        # A norm that stays the same is the limit of a clipping, which hides any factor.
        self._is_clipped_unseen = not has_unclipped and distances.of_numbers(norm, earlier_norm or 0) < tolerances.loss
        of_gradients: dict[str | None, float] = {
            **dict.fromkeys(a, 0.0),
            **dict(gradients.errors()),
            None: gradients.error,
        }
        updates = {name: distances.update_errors(a[name], b[name]) for name in a if not gradients.is_small(name)}
        for name, errors in (*updates.items(), (None, [error for own in updates.values() for error in own])):
            # An update is as far off as its gradient.
            tolerance = tolerances.update + _GROWTH * of_gradients[name]
            yield Error("update", name, distances.usual_error(errors), tolerance, step)

    def _note_modules(self, x: WholeStep, y: WholeStep, tolerances: Tolerances) -> list[Error]:
        """They only locate a difference, since positions that no loss counts may differ freely."""
        outputs, gradients = (_module_errors(x, y, kind) for kind in ("output", "gradient"))
        self._modules = [
            {"name": name, "error": error, "gradient_error": gradients.get(name), "tolerance": tolerances.activation}
            for name, error in outputs.items()
        ]
        return [Error("activation", name, error, tolerances.activation, x.number) for name, error in outputs.items()]

    def _keep_largest(self, errors: Sequence[Error]) -> None:
        for error in errors:
            if error.kind == "gradients":
                self._drift = max(self._drift, _GROWTH * error.error)
            if error.used >= self._tightest.get(error.kind, error).used:
                self._tightest[error.kind] = error

    def _result(self, verdict: str, message: str, step: int | None = None) -> Comparison:
        errors = {
            kind: {name: _finite(value) for name, value in error._asdict().items() if name != "kind"}
            for kind, error in self._tightest.items()
        }
        modules = [{name: _finite(value) for name, value in module.items()} for module in self._modules]
        return Comparison(verdict, message, step or self._steps, step=step, errors=errors, modules=modules)

    @property
    def _basis(self) -> str:
        return f"for {self._format}" if self._rtol is None else "from --rtol"

    def _agreement(self) -> Comparison:
        kinds = {"loss": "loss", "gradients": "gradient", "update": "update"}
        worst = [(name, self._tightest[kind]) for kind, name in kinds.items() if kind in self._tightest]
        figures = ", ".join(f"{name} {error.error:.2g} of {error.tolerance:.2g}" for name, error in worst)
        told = f"alike over {self._steps} steps, within the tolerance {self._basis}: {figures}"
        skipped = [f"the gradient scaler skips {self._skipped} more in both"] if self._skipped else []
        return self._result("close", "; ".join([told, *skipped, *self._notes][:3]))

    def _unmatched(self, names: Sequence[str]) -> Comparison:
        why = f"{some(list(names), 3)} cannot be matched by name and size" if names else "no module holds a weight"
        return self._result("incomparable", f"cannot compare the gradients: {why}; all else agrees")

    def _difference(self, first: Error, errors: Sequence[Error], x: WholeStep, y: WholeStep) -> Comparison:
        name = first.name or "the whole model"
        size = f"by {first.error:.2g}, and the tolerance {self._basis} is {first.tolerance:.2g}"
        told = [f"the launches differ first at step {first.step}: {_TOLD[first.kind].format(name)}, {size}"]
        if first.kind in ("loss", "activation") and x.loss is not None and y.loss is not None:
            told.append(f"the loss is {x.loss:.7g} against {y.loss:.7g}")
            told += [
                f"the gradients differ by {one.error:.2g}"
                for one in errors[:1]
                if one.is_too_large and one.kind == "gradients"
            ]
        if first.kind == "lr":
            told.append(f"it is {x.rates[0]:.7g} against {y.rates[0]:.7g}")
        told += _faults_of_ranks(x, y)
        worst = max((one for one in errors if one.kind == "gradient"), key=lambda one: one.error, default=first)
        where = {"rank": 0, "what": _FIELDS.get(first.kind, first.kind), "name": first.name}
        where |= {"name": worst.name} if first.kind == "gradients" else {}
        losses = {"a": repr(x.loss), "b": repr(y.loss), "difference": abs(x.loss - y.loss)} if x.loss and y.loss else {}
        return self._result("differs", "; ".join(told), first.step)._replace(first_difference=where, **losses)  # type: ignore[arg-type]


def _has_only_unclipped(tensors: dict[str, Tensor]) -> bool:
    """An engine such as DeepSpeed clips inside its step."""
    return {kind for one in tensors.values() for kind in one.parts} & {"gradient", "unclipped"} == {"unclipped"}


def _before_clipping(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    def unclipped(one: Tensor) -> Tensor:
        gradient = one.parts.get("unclipped", one.parts.get("gradient"))
        return one._replace(parts={**one.parts, "gradient": gradient, "unclipped": gradient}) if gradient else one

    return {name: unclipped(one) for name, one in tensors.items()}


def _finite(value: Any) -> Any:
    """JSON has no infinity, and no error of finite values is above 2."""
    return 2.0 if isinstance(value, float) and not math.isfinite(value) else value


def _rate_errors(x: WholeStep, y: WholeStep, tolerances: Tolerances) -> Iterator[Error]:
    """The groups of parameters may be other ones."""
    if x.rates and y.rates:
        yield Error("lr", None, distances.of_numbers(max(x.rates), max(y.rates)), tolerances.lr, x.number)


def _module_errors(x: WholeStep, y: WholeStep, kind: str) -> dict[str, float]:
    """Of those through which as many values have passed. With other padding, none has."""
    a, b = x.modules(kind), y.modules(kind)
    return {
        name: distances.of_summaries(one, b[name])
        for name, one in a.items()
        if name in b and one.count == b[name].count
    }


def _faults_of_ranks(x: WholeStep, y: WholeStep) -> Iterator[str]:
    for step, name in ((x, "first"), (y, "second")):
        if repeats_on_each_rank(step):
            yield f"every rank of the {name} launch has the same batch, as without a DistributedSampler"
        elif step.unaveraged:
            yield f"the ranks of the {name} launch do not average their gradients of {step.unaveraged}"
