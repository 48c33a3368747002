"""What a resumed run did not get back, by its state and its inputs beside those of the unbroken run."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from itertools import islice, takewhile
from typing import NamedTuple

from repro.analysis.exact import differing_settings
from repro.analysis.pairing import mismatch_of
from repro.analysis.verdict import Difference, What
from repro.messages import counted, some
from repro.probe.random_states import TOLD
from repro.probe.schema import Inputs
from repro.record.model import Run
from repro.record.steps import Kind, Step
from repro.record.streams import ranks_of

_ORDER = ("weights", "optimizer", "scaler", "data", "rng", "schedule")
_USES = {"sampler": "the sampler shuffles with", "data": "the data draws on", "model": "the model draws on"}
_BEFORE_THE_EPOCH = "before the loader's iterator is made"
_PERSISTENT = (
    "with `persistent_workers=True` a loader seeds its workers only in its first epoch, so a resumed one draws other "
    "numbers; turn it off, or take the order and each sample's seed from the epoch"
)
# For each part: the fix, and the one for a trainer that was seen to load a `state_dict` of it.
_FIXES = {
    "weights": (
        "save and load the model's `state_dict`",
        "it loads a `state_dict`, so check that this has those names, is of the last step, and is "
        "loaded after any initialisation",
    ),
    "optimizer": (
        "save the optimizer's `state_dict`, and load it after the model's",
        "it loads the optimizer's `state_dict`, so check that all of `state` is saved, in its own precision, and that "
        "the optimizer is not made again afterwards",
    ),
    "scaler": (
        "save and load the gradient scaler's `state_dict`",
        "it loads the scaler's `state_dict`, so check that this is saved after `update`",
    ),
    "schedule": (
        "save and load the scheduler's `state_dict` and the count of steps",
        "it loads the scheduler's `state_dict`, so check that the scheduler still drives the live optimizer (one "
        "that is nested in another is saved with a copy of it), is made before the optimizer's state is loaded, "
        "and is saved after its `step`",
    ),
}
# Faults show within a few steps of each other, and soon all else differs too.
_STEPS_AFTER_A_DIFFERENCE = 3
Pairs = list[tuple[Step, Step]]


class UnrestoredState(NamedTuple):
    # One of `_ORDER`.
    part: str
    step: int
    message: str

    @property
    def code(self) -> str:
        return f"{self.part}-not-restored"


def not_restored(unbroken: Run, resumed: Run, launch: int, ahead: int, first: Difference) -> list[UnrestoredState]:
    """`ahead` is how many steps the checkpoint had."""
    left, right, step = ranks_of(unbroken, launch), ranks_of(resumed, launch), first.step or ahead + 1
    found: list[UnrestoredState] = []
    if first.what is What.OTHER_WEIGHTS:
        told = f"weights that no optimizer updates were not restored: {some(first.names, 3)}"
        found.append(UnrestoredState("weights", step, f"{told}; save and load the averaged or copied model too"))
    for a, b in zip(left, right, strict=False):
        pairs = list(zip(islice(a.steps(), ahead, step + _STEPS_AFTER_A_DIFFERENCE), b.steps(), strict=False))
        place = f" on rank {a.stream.rank}" if len(left) > 1 else ""
        found += _OfARank(pairs, step, place, b.record.probe.restored).unrestored() if pairs else ()
    found.sort(key=lambda one: (one.step, _ORDER.index(one.part)))
    first_of_each: dict[str, UnrestoredState] = {}
    for one in found:
        first_of_each.setdefault(one.part, one)
    return list(first_of_each.values())


def _differing(x: Step, y: Step, kind: Kind) -> list[str]:
    a, b = x.fingerprints(kind), y.fingerprints(kind)
    return [name or "some tensors" for name in mismatch_of(a, b).differing] if a and b else []


class _OfARank:
    def __init__(self, pairs: Pairs, first_step: int, place: str, restored: Collection[str]) -> None:
        self._pairs, self._first_step, self._place, self._restored = pairs, first_step, place, restored

    def _found(self, part: str, step: int, fault: str) -> UnrestoredState:
        return UnrestoredState(part, step, f"{fault}; {_FIXES[part][part in self._restored]}")

    def unrestored(self) -> Iterator[UnrestoredState]:
        begin, firsts = self._pairs[0][0].number, self._first_of_each_optimizer()
        if weights := [name for x, y in firsts for name in _differing(x, y, Kind.INITIAL)]:
            yield self._found("weights", begin, f"the weights were not restored{self._place}, for {some(weights, 3)}")
            return
        if states := [name for x, y in firsts for name in _differing(x, y, Kind.INITIAL_OPTIMIZER)]:
            fault = f"the optimizer's state was not restored{self._place}, for {some(states, 3)}"
            yield self._found("optimizer", begin, fault)
        yield from islice(self._scaler(), 1)
        # An optimizer that was not loaded also has its first learning rate.
        yield from islice(self._schedule(self._pairs[len(firsts) if states else 0 :]), 1)
        for x, y in takewhile(lambda pair: pair[0].scale == pair[1].scale, self._pairs):
            if x.number != self._first_step:
                continue
            if x.losses != y.losses or _differing(x, y, Kind.GRADIENT):
                yield from _of_the_inputs(x, y, begin, self._place)
            elif not states and x.rates == y.rates:
                yield from _of_the_update(x, y)

    def _first_of_each_optimizer(self) -> Pairs:
        """Those steps show what it and its model were given."""
        firsts: dict[tuple[int, ...], tuple[Step, Step]] = {}
        for x, y in self._pairs:
            firsts.setdefault(tuple(model.number for model in y.models), (x, y))
        return list(firsts.values())

    def _scaler(self) -> Iterator[UnrestoredState]:
        for x, y in self._pairs:
            if x.number <= self._first_step and x.scale and y.scale and x.scale != y.scale:
                told = f"the loss scale at step {x.number} is {y.scale:g}, and should be {x.scale:g}"
                yield self._found("scaler", x.number, f"the gradient scaler was not restored: {told}")

    def _schedule(self, pairs: Pairs) -> Iterator[UnrestoredState]:
        # A step that only one scaler skips holds back its schedule.
        for x, y in takewhile(lambda pair: pair[0].is_skipped == pair[1].is_skipped, pairs):
            for wanted, rate in ((a, b) for a, b in zip(x.rates, y.rates, strict=False) if a != b):
                told = f"the learning rate at step {x.number} is {rate:.9g}, and should be {wanted:.9g}"
                yield self._found("schedule", x.number, f"the schedule was not restored: {told}")


def _of_the_update(x: Step, y: Step) -> Iterator[UnrestoredState]:
    """With equal gradients and rates, another parameter is the optimizer's doing."""
    if setting := next(differing_settings(x, y), None):
        wanted, value = setting.values or ("", "")
        told = f"the optimizer's `{setting.label}` is {value}, and should be {wanted}"
        yield UnrestoredState("optimizer", x.number, f"{told}; restore its `param_groups` too")
    elif changed := _differing(x, y, Kind.PARAMETER):
        told = f"the optimizer makes another update of {some(changed, 3)} from the same gradients"
        yield UnrestoredState("optimizer", x.number, f"{told}; a count or a setting of it was not restored")
    elif changed := _differing(x, y, Kind.BUFFER):
        told = f"the model's buffers were not restored: {some(changed, 3)}"
        yield UnrestoredState("weights", x.number, f"{told}; save the whole `state_dict`, and not the parameters alone")


def _of_the_inputs(x: Step, y: Step, begin: int, place: str) -> Iterator[UnrestoredState]:
    """These are of the first step that differs, whose weights are equal. The resumed run starts at `begin`."""
    a, b, step = x.inputs, y.inputs, x.number
    if not a or not b:
        return
    if step == begin and (lost := x.first.passes - y.first.passes) > 0:
        told = f"step {step}{place} lacks the gradients of {counted(lost, 'batch')} from before the save"
        fix = "take a step or clear the gradients before each save, also at an epoch's end"
        yield UnrestoredState("data", step, f"the accumulation was not restored: {told}; {fix}")
        return
    random = {use: _other_generators(x, y, use) for use in _USES}
    has_samples = bool(a.samples and b.samples)
    other_samples = has_samples and a.samples[-1] != b.samples[-1]
    other_data = a.digest != b.digest or x.batches[-1:] != y.batches[-1:]
    begins = a.begins_an_epoch and b.begins_an_epoch
    is_shuffled_anew = begins and (a.loader.sampler_state is not None or "sampler" in a.draws)
    other_draws = is_shuffled_anew if other_samples else has_samples and other_data
    if other_samples and begins and a.loader.sampler_state != b.loader.sampler_state:
        yield UnrestoredState(
            "data", step, f"the order of the data was not restored: {_own_generator('sampler', step, place)}"
        )
    elif a.loader.is_reused and not b.loader.is_reused and other_draws:
        yield UnrestoredState(
            "rng", step, f"the random state of the data was not restored at step {step}{place}: {_PERSISTENT}"
        )
    elif other_samples and begins and random["sampler"]:
        yield _random(a, step, random["sampler"], "sampler", place)
    elif other_samples:
        shown = " in place of ".join(some(list(map(str, side.samples[-1])), 4) for side in (b, a))
        fix = "restore the epoch and its order, and skip the batches that were trained on"
        yield UnrestoredState(
            "data", step, f"the position in the data was not restored: step {step}{place} loads {shown}; {fix}"
        )
    elif other_data and random["data"]:
        yield _random(a, step, random["data"], "data", place)
    elif other_data and a.loader.workers and begins and a.loader.state != b.loader.state:
        yield UnrestoredState(
            "rng", step, f"the workers' seed was not restored: {_own_generator('loader', step, place)}"
        )
    elif other_data and has_samples:
        told = f"step {step}{place} has the same samples with other values"
        fix = "the loader's workers, or a generator of the trainer's own, must go on from a saved state"
        yield UnrestoredState("rng", step, f"the random state of the data was not restored: {told}; {fix}")
    elif other_data:
        fix = "save the position, and the state of any generator that picks the batches"
        yield UnrestoredState(
            "data", step, f"the position in the data was not restored: step {step}{place} has other inputs; {fix}"
        )
    if random["model"]:
        yield _random(a, step, random["model"], "model", place)


def _other_generators(x: Step, y: Step, use: str) -> list[str]:
    """Return those that are drawn on there, and are in another state."""
    first, second = x.inputs or Inputs(), y.inputs or Inputs()
    a, b = (first.states[use], second.states[use]) if use in first.states and use in second.states else (x.rng, y.rng)
    return [name for name in first.draws.get(use, ()) if a.get(name) != b.get(name)]


def _own_generator(owner: str, step: int, place: str) -> str:
    fix = f"save its `get_state()` and set it {_BEFORE_THE_EPOCH}, or seed it with the restored epoch"
    return f"the {owner}'s own `generator` is in another state at step {step}{place}; {fix}"


def _random(inputs: Inputs, step: int, generators: list[str], use: str, place: str) -> UnrestoredState:
    state, them = ("are in other states", "them") if len(generators) > 1 else ("is in another state", "it")
    told = f"{' and '.join(TOLD[name] for name in generators)} {state} at step {step}{place}, and {_USES[use]} {them}"
    # Making an iterator draws on torch's generator, as the unbroken run does only at an epoch's start.
    when = _BEFORE_THE_EPOCH if inputs.begins_an_epoch else "last, after the loader's iterator has been made"
    fix = f"save each rank's random states, and set them {when if inputs.samples else 'just before the first step'}"
    return UnrestoredState("rng", step, f"the random state was not restored: {told}; {fix}")
