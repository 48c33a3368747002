"""Sketches of a step's gradients, weights and module outputs, for a comparison within a tolerance."""

from __future__ import annotations

from typing import Any, Callable, Iterator, Sequence

from .contents import Model
from .engine import Engine
from .framework import Framework, Shard
from .names import plain
from .sketches import Sketches, Summary, packed, sampled_places

_MOST_MODULES = 20_000


class Values:
    def __init__(self, framework: Framework) -> None:
        self._framework, self._sketches = framework, Sketches(framework)
        self._begin_step()

    def _begin_step(self) -> None:
        self._tensors: dict[str, dict[str, Any]] = {}
        # By the module's id, in the order in which they return: it, and the summaries of its output and gradient.
        self._modules: dict[int, tuple[Any, Summary, Summary]] = {}
        self._formats: set[str] = set()
        # The tensors whose place in the whole is not known.
        self._unread: set[str] = set()
        self._is_model_split = False

    def forget_tensors(self) -> None:
        self._tensors, self._unread = {}, set()

    def add_output(self, module: Any, tensor: Any) -> Summary | None:
        """Gives the summary that takes its gradient."""
        framework = self._framework
        parts = [part for part in framework.parts(tensor) if framework.count(part)]
        if len(parts) != 1 or (id(module) not in self._modules and len(self._modules) >= _MOST_MODULES):
            return None
        _, output, gradient = self._modules.setdefault(id(module), (module, Summary(framework), Summary(framework)))
        self._formats.add(framework.number_format(tensor))
        self._is_model_split |= framework.is_split(module)
        output.add(parts[0])
        return gradient

    def add_gradient(self, summary: Summary, tensor: Any) -> None:
        """A compiled function gives None for an output that the loss does not use."""
        for part in () if tensor is None else self._framework.parts(tensor)[:1]:
            summary.add(part, self._framework.gradient_factor())

    def note_weights(self, when: str, engine: Engine, model: Model, parameters: Sequence[Any]) -> None:
        """`when` is "before" or "after". A few values of each tensor are kept, since an update is a small change."""
        for shard in self._shards(engine, model, parameters, engine.value):
            places = [place - shard.start for place in sampled_places(shard.size)]
            own = [place for place in places if 0 <= place < shard.flat.shape[0]]
            values = dict(zip(own, self._framework.values_at(shard.flat, own) if own else ()))
            self._entry(shard)[when] = packed([values.get(place, 0.0) for place in places])
            self._entry(shard).update(held=shard.held, place=shard.place)
            self._entry(shard)["format"] = self._framework.number_format(shard.flat)

    def note_gradients(self, kind: str, engine: Engine, model: Model, parameters: Sequence[Any]) -> None:
        """`kind` is "gradient" or "unclipped"."""
        factor = engine.gradient_factor()
        for shard in self._shards(engine, model, parameters, engine.gradient):
            sketch = self._sketches.of(shard.flat, shard.start) * shard.factor
            self._entry(shard)[kind] = packed((sketch if factor is None else sketch * factor).tolist())
            # Under tensor parallelism, a gradient may be split otherwise than its weight.
            self._entry(shard)[f"{kind}_place"] = shard.place + shard.term

    def _shards(
        self, engine: Engine, model: Model, parameters: Sequence[Any], tensor_of: Callable[[Any], Any]
    ) -> Iterator[Shard]:
        for name, parameter in zip(model.names, parameters):
            if (tensor := tensor_of(parameter)) is None:
                continue
            if span := engine.span(parameter):
                shards = [Shard(name, span.size, tensor.shape[0], str(span.start), tensor.detach(), span.start)]
            else:
                shards = self._framework.shards(name, parameter, tensor, model.owners)
            if not shards and self._framework.count(tensor):
                self._unread.add(name)
            yield from (one for one in shards if one.held)

    def _entry(self, shard: Shard) -> dict[str, Any]:
        return self._tensors.setdefault(shard.name, {"size": shard.size})

    def of_step(self, model: Model) -> dict[str, Any]:
        framework = self._framework
        named = [pair for owner in model.owners for pair in framework.named_modules(owner)]
        names = {id(module): plain(f"{name}.").rstrip(".") for name, module in named}
        modules: dict[str, dict[str, Any]] = {}
        for module, output, gradient in self._modules.values():
            # A wrapper has the name of the module inside it, which returns first.
            if (name := names.get(id(module), f"({type(module).__name__})")) not in modules:
                summaries = {"output": output, "gradient": gradient}
                modules[name] = {kind: one.as_event(self._sketches) for kind, one in summaries.items() if one.count}
        formats = self._formats | framework.hidden_formats([module for _, module in named])
        formats.update(entry["format"] for entry in self._tensors.values() if "format" in entry)
        event = {
            "device": framework.device_kind(),
            "formats": sorted(formats),
            "tensors": self._tensors,
            "modules": modules,
            "unread": sorted(self._unread),
            "is_model_split": self._is_model_split,
        }
        self._begin_step()
        return event
