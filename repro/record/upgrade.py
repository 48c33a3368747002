"""Bringing what earlier releases stored into today's shape, so that no other code knows of theirs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from repro.probe.schema import COMBINED
from repro.record.decoding import WrongShape

Document = Mapping[str, Any]
_SAME_IN_A_STATE = ("model", "gradient", "optimizer", "loss", "batch", "rng", "initial", "initial_optimizer")


def upgraded_stream(events: Iterable[Document]) -> Iterator[Document]:
    """Give the lines of format 2 for a stream of format 1."""
    values: Document | None = None
    try:
        for event in events:
            if "values_of" in event:
                values = event
            elif "step" in event:
                if "names" in event:
                    yield {"model": _model(event)}
                yield {"update": _update(event, values)}
                values = None
    except (LookupError, TypeError, AttributeError) as error:
        raise WrongShape(f"it lacks {error}") from None


def _model(event: Document) -> Document:
    """Its names had the buffers after the parameters."""
    tensors = [{"name": name} for name in event["names"]]
    count = len(tensors) if event["gradient"].startswith(COMBINED) else len(event["gradient"].split())
    optimizer = "Optimizer" if "initial" in event or event["lr"] else None
    return {"number": event["model"], "parameters": tensors[:count], "buffers": tensors[count:], "optimizer": optimizer}


def _update(event: Document, values: Document | None) -> Document:
    update = {"step": event["step"], "time": event["time"], "lr": event["lr"], "values": values}
    if "model" in event:
        words, count = event["parameter"].split(), len(event["gradient"].split())
        state = {name: event[name] for name in (*_SAME_IN_A_STATE, "memory", "device_memory") if name in event}
        update["state"] = {**state, "parameter": " ".join(words[:count]), "buffer": " ".join(words[count:])}
    if inputs := event.get("inputs"):
        own = inputs.get("loader", {})
        states = {"sampler_state": own.get("sampler"), "state": own.get("workers")}
        loader = {"workers": int(inputs["has_workers"]), "is_reused": own.get("is_reused", False), **states}
        update["inputs"] = {**inputs, "loader": loader}
    return update
