"""Where two runs part, by the probe's fingerprints."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import islice, zip_longest
from typing import Any, NamedTuple

from repro.analysis.curves import Comparison
from repro.probe.contents import combined_text
from repro.record.model import Damaged, Record
from repro.record.probe_output import Event
from repro.record.probed import fingerprint_version, has_fingerprints, steps_in, streams_of

# As they follow from each other within a step. "initial" is the weights before an optimizer's first step.
_ORDER = ("initial", "batch", "loss", "gradient", "lr", "parameter", "optimizer", "length")
_TOLD = {
    "initial": "the initial value of {}",
    "batch": "the batch",
    "loss": "the loss",
    "gradient": "the gradient of {}",
    "lr": "the learning rate",
    "parameter": "the new value of {}",
    "optimizer": "the optimizer's state of {}",
}
_FLOAT_DIGITS = 9
# A scaler may skip so many steps at the start, which have no loss.
_MOST_SKIPPED = 20
Stream = dict[str, Any]


class _Parting(NamedTuple):
    step: int
    what: str
    stream: Stream
    names: list[str]
    losses: tuple[float, float] | None = None


class _NotFinite(Exception):
    pass


class _Range(NamedTuple):
    most: int | None
    ahead: int

    def pairs(self, a: Iterator[Event], b: Iterator[Event]) -> Iterator[tuple[Event | None, Event | None]]:
        """A resumed run is compared as far as both go."""
        if not self.ahead:
            return islice(zip_longest(a, b), self.most)
        return islice(zip(_after(self.ahead, a), _after(-self.ahead, b), strict=False), self.most)


def _after(count: int, steps: Iterator[Event]) -> Iterator[Event]:
    return islice(steps, max(0, count), None)


def compare_streams(
    a: Record, b: Record, most: int | None = None, ahead: int = 0, launch: int | None = None
) -> Comparison | None:
    """None unless both have the fingerprints of every step.

    `most` limits the steps, and `ahead` is how many more the second run had behind it at its start.
    """
    if not (has_fingerprints(a) and has_fingerprints(b)):
        return None
    try:
        return _compared(a, b, _Range(most, ahead), launch)
    except _NotFinite as error:
        step, rank, loss = error.args
        told = f"the loss is {'NaN' if math.isnan(loss) else 'infinite'} at step {step}, on rank {rank}"
        return Comparison("nan", told, step, _FLOAT_DIGITS, step, evidence="probe")
    except (LookupError, TypeError, AttributeError):
        raise Damaged(f"{a.folder} or {b.folder}", "a stream of the probe has the wrong shape") from None


def _compared(a: Record, b: Record, span: _Range, launch: int | None) -> Comparison:
    left, right = ([one for one in streams_of(run) if launch in (None, one["launch"])] for run in (a, b))
    lengths = [max((stream["steps"] for stream in side), default=0) for side in (left, right)]
    steps = min(lengths[0] - max(0, span.ahead), lengths[1] - max(0, -span.ahead), span.most or max(lengths))
    if steps <= 0:
        told = f"the runs share no step: one ends before the other's first, which is {abs(span.ahead) + 1}"
        return Comparison("no-losses", told, evidence="probe")
    if sorted(one["rank"] for one in left) != sorted(one["rank"] for one in right):
        told = f"the runs have different ranks: {len(left)} against {len(right)} process(es) trained"
        return Comparison("differs", told, steps, _FLOAT_DIGITS, evidence="probe")
    if len(set(map(fingerprint_version, (*left, *right)))) > 1:
        return _by_losses_alone(a, left, b, right, span)
    partings = list(_partings(a, left, b, right, span))
    if not partings:
        ranks = len({stream["rank"] for stream in left})
        where = f"{ranks} rank{'s' * (ranks > 1)}"
        where = f"{ranks} of {left[0]['world']} ranks" if ranks < left[0]["world"] else where
        has_losses = any(step["loss"] for stream in left for step in islice(steps_in(a, stream), _MOST_SKIPPED))
        what = "loss, gradient" if has_losses else "gradient"
        told = f"identical over {steps} steps: each {what}, parameter and optimizer state, on {where}"
        told += f" (steps {abs(span.ahead) + 1} to {abs(span.ahead) + steps}, after a resume)" * bool(span.ahead)
        return Comparison("identical", told, steps, _FLOAT_DIGITS, evidence="probe")
    first = min(partings, key=lambda one: (one.stream["launch"], one.step, _ORDER.index(one.what)))
    if first.what == "length":
        told = f"the runs differ in length: one ends after {first.step - 1} steps, and they agree until then"
        return Comparison("differs", told, steps, _FLOAT_DIGITS, first.step, evidence="probe")
    return _described(first, steps, len({stream["launch"] for stream in left}) > 1)


def _by_losses_alone(a: Record, left: list[Stream], b: Record, right: list[Stream], span: _Range) -> Comparison:
    """Two releases may also have counted steps differently, but they saw the same backward passes."""
    steps = 0
    for streams in zip(left, right, strict=True):
        sides = (filter(_has_a_loss, steps_in(run, stream)) for run, stream in zip((a, b), streams, strict=True))
        for number, (x, y) in enumerate(span.pairs(*sides), 1):
            if not (x and y):
                if span.most:
                    break
                told = f"the runs differ in length: one ends after {number - 1} steps, and they agree until then"
                return Comparison("differs", told, steps, _FLOAT_DIGITS, number, evidence="probe")
            if broken := [loss for loss in (*x["loss"], *y["loss"]) if not math.isfinite(loss)]:
                raise _NotFinite(number, streams[0]["rank"], broken[0])
            if x["loss"] != y["loss"]:
                return _described(
                    _Parting(number, "loss", streams[0], [], (sum(x["loss"]), sum(y["loss"]))), steps, False
                )
            steps = max(steps, number)
    why = "the weights and gradients were not compared, since two releases of repro made their fingerprints"
    if not steps:
        return Comparison("no-losses", f"the probe saw no loss, and {why}", evidence="probe")
    return Comparison(
        "identical", f"identical over {steps} steps in each loss; {why}", steps, _FLOAT_DIGITS, evidence="probe"
    )


def _has_a_loss(step: Event) -> bool:
    return bool(step["loss"]) and not step.get("is_skipped")


def _described(first: _Parting, steps: int, has_several_launches: bool) -> Comparison:
    name, rank = next(iter(first.names), None), first.stream["rank"]
    what = _TOLD[first.what].format(name or "a parameter") + f", and of {len(first.names) - 1} more" * (
        len(first.names) > 1
    )
    place = f"launch {first.stream['launch']}, " * has_several_launches + f"step {first.step}, rank {rank}"
    told = f"the runs differ first at {place}: {what}"
    found = {"rank": rank, "what": "parameter" if first.what == "initial" else first.what, "name": name}
    comparison = Comparison("differs", told, steps, _FLOAT_DIGITS, first.step, evidence="probe", first_difference=found)
    if not first.losses:
        return comparison
    x, y = first.losses
    opening = "," if first.what == "loss" else "; the loss is"
    losses = f"{opening} {x:.9g} against {y:.9g}" if x != y else "; that step's loss is still equal"
    return comparison._replace(message=told + losses, a=repr(x), b=repr(y), difference=abs(x - y))


def _partings(a: Record, left: list[Stream], b: Record, right: list[Stream], span: _Range) -> Iterator[_Parting]:
    """Launches that ran side by side may have started in another order."""
    unmatched = list(right)
    for stream in left:
        others = [other for other in unmatched if other["rank"] == stream["rank"]]
        found = [
            _parting(a, stream, b, other, span) for other in (others if a.summary.get("overlapped") else others[:1])
        ]
        unmatched.remove(others[found.index(None) if None in found else 0])
        if None not in found and found[0]:
            yield found[0]


def _parting(a: Record, left: Stream, b: Record, right: Stream, span: _Range) -> _Parting | None:
    names: dict[int, list[str]] = {}
    # A loader may read ahead, so batches are compared as a stream. One that changes no result is no difference.
    ahead: tuple[list[str], list[str]] = ([], [])
    have_batches_differed = False
    for x, y in span.pairs(steps_in(a, left), steps_in(b, right)):
        if not (x and y):
            return _Parting((x or y or {})["step"], "length", left, [])
        step, model = max(x["step"], y["step"]), min(x, y, key=lambda one: one["step"])
        if broken := [loss for loss in (*x["loss"], *y["loss"]) if not math.isfinite(loss)]:
            raise _NotFinite(step, left["rank"], broken[0])
        names[model["model"]] = model.get("names") or names.get(model["model"], [])
        for pending, event in zip(ahead, (x, y), strict=True):
            # A resumed run may first read the batches that it skips.
            pending += event["batch"].split()[-1 if span.ahead else 0 :]
        shared = min(map(len, ahead))
        have_batches_differed |= ahead[0][:shared] != ahead[1][:shared]
        del ahead[0][:shared], ahead[1][:shared]
        if what := next((kind for kind in _ORDER if kind != "batch" and differs(x, y, kind)), None):
            what = "batch" if have_batches_differed and what in ("loss", "gradient") else what
            losses = (sum(x["loss"]), sum(y["loss"])) if x["loss"] and y["loss"] else None
            return _Parting(step, what, left, differing_names(x, y, what, names[model["model"]]), losses)
    return None


def differs(x: Event, y: Event, kind: str) -> bool:
    first, second = x.get(kind), y.get(kind)
    if first is None or second is None:
        return False
    if first != second and isinstance(first, str) and isinstance(second, str):
        return combined_text(first) != combined_text(second)
    return bool(first != second)


def differing_names(x: Event, y: Event, kind: str, names: list[str]) -> list[str]:
    first, second = x.get(kind), y.get(kind)
    if kind == "batch" or not (isinstance(first, str) and isinstance(second, str)) or "all:" in first + second:
        return []
    return [name for name, one, other in zip(names, first.split(), second.split(), strict=False) if one != other]


def differing_generators(a: Record, b: Record, steps: int) -> list[str]:
    """The global ones that both runs used in their first `steps`, and that were in different states."""
    found: dict[str, None] = {}
    for left, right in zip(streams_of(a), streams_of(b), strict=False):
        for _, x, y in zip(range(steps), steps_in(a, left), steps_in(b, right), strict=False):
            for name, state in x.get("rng", {}).items():
                if state not in (y.get("rng", {}).get(name), left["rng"].get(name)):
                    found[name] = None
    return list(found)
