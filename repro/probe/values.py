"""Sketches of a step's gradients, weights and module outputs, for a comparison within a tolerance."""

from __future__ import annotations

from typing import Any, Callable, Iterable, Iterator, Sequence

from .engine import Engine
from .framework import Framework, Shard
from .models import Models, Slot, Trained
from .names import plain
from .schema import Passage, Share, Values
from .sketches import Sketches, Summary, packed, sampled_places

_MOST_MODULES = 20_000


class ValueTaker:
    def __init__(self, framework: Framework) -> None:
        self._framework, self._sketches = framework, Sketches(framework)
        self._begin_step()

    def _begin_step(self) -> None:
        self._tensors: dict[str, Share] = {}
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

    def note_weights(self, when: str, engine: Engine, trained: Trained, parameters: Sequence[Any]) -> None:
        """`when` is "before" or "after". A few values of each tensor are kept, since an update is a small change."""
        for shard in self._shards(engine, trained, parameters, engine.value):
            number_format = self._framework.number_format(shard.flat)
            self._change(
                shard, held=shard.held, place=shard.place, format=number_format, **{when: self._samples(shard)}
            )

    def _samples(self, shard: Shard) -> str:
        places = [place - shard.start for place in sampled_places(shard.size)]
        own = [place for place in places if 0 <= place < shard.flat.shape[0]]
        values = dict(zip(own, self._framework.values_at(shard.flat, own) if own else ()))
        return packed([values.get(place, 0.0) for place in places])

    def note_gradients(self, kind: str, engine: Engine, trained: Trained, parameters: Sequence[Any]) -> None:
        """`kind` is "gradient" or "unclipped"."""
        factor = engine.gradient_factor()
        for shard in self._shards(engine, trained, parameters, engine.gradient):
            sketch = self._sketches.of(shard.flat, shard.start) * shard.factor
            text = packed((sketch if factor is None else sketch * factor).tolist())
            self._change(shard, **{kind: text, f"{kind}_place": shard.place + shard.term})

    def _shards(
        self, engine: Engine, trained: Trained, parameters: Sequence[Any], tensor_of: Callable[[Any], Any]
    ) -> Iterator[Shard]:
        for name, parameter in zip(trained.names, parameters):
            if (tensor := tensor_of(parameter)) is None:
                continue
            if span := engine.span(parameter):
                shards = [Shard(name, span.size, tensor.shape[0], str(span.start), tensor.detach(), span.start)]
            else:
                shards = self._framework.shards(name, parameter, tensor, trained.owners)
            if not shards and self._framework.count(tensor):
                self._unread.add(name)
            yield from (one for one in shards if one.held)

    def _change(self, shard: Shard, **fields: Any) -> None:
        self._tensors[shard.name] = self._tensors.get(shard.name, Share(shard.size))._replace(**fields)

    def _whole_ones(self, named: Iterable[tuple[str, Slot]]) -> dict[str, str]:
        """Return samples of the tensors that a checkpoint would have, and that are not split."""
        framework = self._framework
        samples: dict[str, str] = {}
        for name, slot in named:
            tensor = getattr(slot.module(), slot.table, {}).get(slot.key)
            if tensor is None or "float" not in framework.number_format(tensor) or framework.is_shard(tensor):
                continue
            if framework.is_saved(slot.module(), slot.key):
                samples.update(
                    (name, self._samples(one)) for one in framework.shards(name, tensor, tensor, ()) if one.held
                )
        return samples

    def of_update(self, trained: Trained, models: Models) -> Values:
        framework = self._framework
        named = [pair for owner in trained.owners for pair in framework.named_modules(owner)]
        names = {id(module): plain(f"{name}.").rstrip(".") for name, module in named}
        modules: dict[str, Passage] = {}
        for module, output, gradient in self._modules.values():
            # A wrapper has the name of the module inside it, which returns first.
            if (name := names.get(id(module), f"({type(module).__name__})")) not in modules:
                modules[name] = Passage(output.finished(self._sketches), gradient.finished(self._sketches))
        formats = self._formats | framework.hidden_formats([module for _, module in named])
        formats.update(share.format for share in self._tensors.values() if share.format)
        values = Values(
            device=framework.device_kind(),
            formats=sorted(formats),
            tensors=self._tensors,
            modules=modules,
            buffers=self._whole_ones(zip((one.name for one in trained.model.buffers), trained.buffers)),
            others=self._whole_ones(zip((one.tensor.name for one in models.others), models.other_slots)),
            unread=sorted(self._unread),
            is_model_split=self._is_model_split,
        )
        self._begin_step()
        return values
