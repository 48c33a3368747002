"""Joining the lines of a step that had several updates, as with two optimizers after one backward pass."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from repro.probe.contents import combined_text
from repro.record.probe_output import Event

_OF_EACH_PARAMETER = ("gradient", "optimizer", "initial", "initial_optimizer")


def joined_steps(events: Iterable[Event]) -> Iterator[Event]:
    """Give one event for each step. A line of `values_of` becomes the `values` of the update that follows it."""
    names: dict[int | str, list[str]] = {}
    updates: list[Event] = []
    values: Event | None = None
    for event in events:
        if "values_of" in event:
            values = event
        elif "step" in event or ("more_of" in event and updates):
            if "step" in event and updates:
                yield _joined(updates, names)
                updates = []
            updates.append({**event, "values": values} if values else event)
            values = None
    if updates:
        yield _joined(updates, names)


def _joined(updates: Sequence[Event], names: dict[int | str, list[str]]) -> Event:
    """`names` holds those of each model, and of each combination of models, that has been seen."""
    names |= {one["model"]: one["names"] for one in updates if "names" in one}
    if len(updates) == 1:
        return updates[0]
    step = {name: value for name, value in updates[0].items() if name not in (*_OF_EACH_PARAMETER, "names")}
    step["model"] = "+".join(str(one["model"]) for one in updates)
    step["lr"] = [rate for one in updates for rate in one["lr"]]
    step["is_skipped"] = any(one.get("is_skipped") for one in updates)
    for kind in _OF_EACH_PARAMETER:
        if all(kind in one for one in updates):
            step[kind] = _text([word for one in updates for word in one[kind].split()])
    counts = [len(one["gradient"].split()) for one in updates]
    step["parameter"] = _text(_buffers_last([one["parameter"].split() for one in updates], counts))
    if step["model"] not in names:
        own = [names.get(one["model"], []) for one in updates]
        step["names"] = names[step["model"]] = _buffers_last(own, counts)
    if "values" in step:
        tensors = [one["values"]["tensors"] for one in updates if "values" in one]
        step["values"] = {**step["values"], "tensors": _joined_tensors(tensors)}
    return step


def _buffers_last(lists: Sequence[list[str]], counts: Sequence[int]) -> list[str]:
    pairs = list(zip(lists, counts, strict=True))
    parameters = [word for words, count in pairs for word in words[:count]]
    return [*parameters, *(word for words, count in pairs for word in words[count:])]


def _text(words: Sequence[str]) -> str:
    text = " ".join(words)
    return combined_text(f" {text}") if "all:" in text else text


def _joined_tensors(of_updates: Sequence[dict[str, Event]]) -> dict[str, Event]:
    joined: dict[str, Event] = {}
    for tensors in of_updates:
        for name, entry in tensors.items():
            joined[name] = {**joined.get(name, {}), **entry}
    return joined
