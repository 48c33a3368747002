"""What a resumed run did not get back, by its state and its inputs beside those of the unbroken run."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice, takewhile
from typing import Any, NamedTuple

from repro.analysis.exact import differing_names, differs
from repro.messages import some
from repro.probe.random_states import TOLD
from repro.record.model import Record
from repro.record.probe_output import Event
from repro.record.probed import steps_in, streams_of

_ORDER = ("weights", "optimizer", "scaler", "data", "rng", "schedule")
_USES = {"sampler": "the sampler shuffles with", "data": "the data draws on", "model": "the model draws on"}
_BEFORE_THE_EPOCH = "before the loader's iterator is made"
_PERSISTENT = (
    "with `persistent_workers=True` a loader seeds its workers only in its first epoch, so a resumed one draws other "
    "numbers; turn it off, or take the order and each sample's seed from the epoch"
)
# Faults show within a few steps of each other, and soon all else differs too.
_STEPS_AFTER_A_DIFFERENCE = 3


class Lost(NamedTuple):
    # One of `_ORDER`.
    part: str
    step: int
    told: str

    @property
    def code(self) -> str:
        return f"{self.part}-not-restored"


def not_restored(unbroken: Record, resumed: Record, launch: int, ahead: int, first_step: int) -> list[Lost]:
    """`ahead` is how many steps the checkpoint had, and `first_step` is the first that differs."""
    left, right = ([one for one in streams_of(run) if one["launch"] == launch] for run in (unbroken, resumed))
    found: list[Lost] = []
    for a, b in zip(left, right, strict=False):
        steps = islice(steps_in(unbroken, a), ahead, first_step + _STEPS_AFTER_A_DIFFERENCE)
        place = f" on rank {a['rank']}" if len(left) > 1 else ""
        found += _of_a_rank(list(zip(steps, steps_in(resumed, b), strict=False)), first_step, place)
    found.sort(key=lambda lost: (lost.step, _ORDER.index(lost.part)))
    first_of_each: dict[str, Lost] = {}
    for lost in found:
        first_of_each.setdefault(lost.part, lost)
    return list(first_of_each.values())


def _of_a_rank(pairs: list[tuple[Event, Event]], first_step: int, place: str) -> Iterator[Lost]:
    begin = pairs[0][0]["step"] if pairs else 0
    # An optimizer's first step shows what it and its model were given.
    firsts = [(x, y) for x, y in pairs if "names" in y]
    if weights := [name for x, y in firsts for name in _names(x, y, "initial")]:
        told = f"the weights were not restored{place}, for {some(weights, 3)}"
        yield Lost("weights", begin, f"{told}; save and load the model's `state_dict`")
        return
    if states := [name for x, y in firsts for name in _names(x, y, "initial_optimizer")]:
        told = f"the optimizer's state was not restored{place}, for {some(states, 3)}"
        yield Lost("optimizer", begin, f"{told}; save the optimizer's `state_dict`, and load it after the model's")
    yield from islice(_scaler(pairs, first_step), 1)
    # An optimizer that was not loaded also has its first learning rate.
    yield from islice(_schedule(pairs[len(firsts) if states else 0 :]), 1)
    for x, y in pairs:
        if differs(x, y, "scale"):
            return
        if x["step"] == first_step and (differs(x, y, "loss") or differs(x, y, "gradient")):
            yield from _inputs(x, y, place)
        elif x["step"] == first_step and not states and x["lr"] == y["lr"]:
            yield from _buffers(x, y, next((one["names"] for _, one in firsts if one["model"] == y["model"]), []))


def _names(x: Event, y: Event, kind: str) -> list[str]:
    return differing_names(x, y, kind, y["names"]) or ["some tensors"] * differs(x, y, kind)


def _scaler(pairs: list[tuple[Event, Event]], first_step: int) -> Iterator[Lost]:
    for x, y in pairs:
        if x["step"] <= first_step and differs(x, y, "scale"):
            told = f"the loss scale at step {x['step']} is {y['scale']:g}, and should be {x['scale']:g}"
            fix = "save and load the gradient scaler's `state_dict`"
            yield Lost("scaler", x["step"], f"the gradient scaler was not restored: {told}; {fix}")


def _schedule(pairs: list[tuple[Event, Event]]) -> Iterator[Lost]:
    # A step that only one scaler skips holds back its schedule.
    for x, y in takewhile(lambda pair: not differs(*pair, "is_skipped"), pairs):
        for wanted, rate in ((a, b) for a, b in zip(x["lr"], y["lr"], strict=False) if a != b):
            told = f"the learning rate at step {x['step']} is {rate:.9g}, and should be {wanted:.9g}"
            fix = "save and load the scheduler's `state_dict` and the count of steps"
            yield Lost("schedule", x["step"], f"the schedule was not restored: {told}; {fix}")


def _buffers(x: Event, y: Event, names: list[str]) -> Iterator[Lost]:
    """They follow the parameters. With equal gradients and rates, another parameter is the optimizer's doing."""
    changed, count = differing_names(x, y, "parameter", names), len(y["gradient"].split())
    if changed and set(changed) <= set(names[count:]):
        told = f"the model's buffers were not restored: {some(changed, 3)}"
        yield Lost("weights", x["step"], f"{told}; save the whole `state_dict`, and not the parameters alone")
    elif changed:
        told = f"the optimizer makes another update of {some(changed, 3)} from the same gradients"
        yield Lost("optimizer", x["step"], f"{told}; a count or a setting of it was not restored")


def _inputs(x: Event, y: Event, place: str) -> Iterator[Lost]:
    """Of the first step that differs, whose weights are equal."""
    a, b, step = x.get("inputs"), y.get("inputs"), x["step"]
    if not a or not b:
        return
    random = {use: _other_generators(x, y, use) for use in _USES}
    has_samples = bool(a["samples"] and b["samples"])
    other_samples = has_samples and a["samples"][-1] != b["samples"][-1]
    other_data = a["digest"] != b["digest"] or x["batch"].split()[-1:] != y["batch"].split()[-1:]
    begins = a["begins_an_epoch"] and b["begins_an_epoch"]
    own = [use for use in ("sampler", "workers") if begins and a["loader"][use] != b["loader"][use]]
    is_shuffled_anew = begins and (a["loader"]["sampler"] is not None or "sampler" in a["draws"])
    other_draws = is_shuffled_anew if other_samples else has_samples and other_data
    has_new_workers = a["loader"]["is_reused"] and not b["loader"]["is_reused"]
    if other_samples and "sampler" in own:
        yield Lost("data", step, f"the order of the data was not restored: {_own_generator('sampler', step, place)}")
    elif has_new_workers and other_draws:
        yield Lost("rng", step, f"the random state of the data was not restored at step {step}{place}: {_PERSISTENT}")
    elif other_samples and begins and random["sampler"]:
        yield _random(x, random["sampler"], "sampler", place)
    elif other_samples:
        shown = " in place of ".join(some(list(map(str, side["samples"][-1])), 4) for side in (b, a))
        fix = "restore the epoch and its order, and skip the batches that were trained on"
        yield Lost("data", step, f"the position in the data was not restored: step {step}{place} loads {shown}; {fix}")
    elif other_data and random["data"]:
        yield _random(x, random["data"], "data", place)
    elif other_data and a["has_workers"] and "workers" in own:
        yield Lost("rng", step, f"the workers' seed was not restored: {_own_generator('loader', step, place)}")
    elif other_data and has_samples:
        told = f"step {step}{place} has the same samples with other values"
        fix = "the loader's workers, or a generator of the trainer's own, must go on from a saved state"
        yield Lost("rng", step, f"the random state of the data was not restored: {told}; {fix}")
    elif other_data:
        fix = "save the position, and the state of any generator that picks the batches"
        yield Lost(
            "data", step, f"the position in the data was not restored: step {step}{place} has other inputs; {fix}"
        )
    if random["model"]:
        yield _random(x, random["model"], "model", place)


def _other_generators(x: Event, y: Event, use: str) -> list[str]:
    """Those that are drawn on there, and are in another state."""
    states: list[Any] = [step["inputs"]["states"].get(use) for step in (x, y)]
    a, b = states if all(states) else (x["rng"], y["rng"])
    return [name for name in x["inputs"]["draws"].get(use, ()) if a.get(name) != b.get(name)]


def _own_generator(owner: str, step: int, place: str) -> str:
    fix = f"save its `get_state()` and set it {_BEFORE_THE_EPOCH}, or seed it with the restored epoch"
    return f"the {owner}'s own `generator` is in another state at step {step}{place}; {fix}"


def _random(unbroken: Event, generators: list[str], use: str, place: str) -> Lost:
    step, inputs = unbroken["step"], unbroken["inputs"]
    state, them = ("are in other states", "them") if len(generators) > 1 else ("is in another state", "it")
    told = f"{' and '.join(TOLD[name] for name in generators)} {state} at step {step}{place}, and {_USES[use]} {them}"
    # Making an iterator draws on torch's generator, as the unbroken run does only at an epoch's start.
    when = _BEFORE_THE_EPOCH if inputs["begins_an_epoch"] else "last, after the loader's iterator has been made"
    fix = f"save each rank's random states, and set them {when if inputs['samples'] else 'just before the first step'}"
    return Lost("rng", step, f"the random state was not restored: {told}; {fix}")
