"""The models of a process: what each optimizer trains, and the weights that none does. No tensor is kept alive."""

from __future__ import annotations

import math
import weakref
from typing import Any, Collection, Iterator, NamedTuple, Sequence

from . import schema
from .engine import Engine
from .framework import Framework
from .names import named, plain
from .optimizers import Optimizers

# A larger buffer that no checkpoint has is a mask or a cache.
_LARGEST_CACHE = 1 << 14
_MODE_DEPENDENT = ("Dropout", "DropPath", "StochasticDepth", "BatchNorm", "Attention")


class Slot(NamedTuple):
    """Where a module keeps a tensor, which it may replace."""

    module: weakref.ref[Any]
    table: str
    key: str

    def tensor(self) -> Any:
        found = getattr(self.module(), self.table, {}).get(self.key)
        # ZeRO 3 gathers a parameter only while it is used.
        return getattr(found, "ds_tensor", found)


class Trained(NamedTuple):
    model: schema.Model
    modules: list[weakref.ref[Any]]
    buffers: list[Slot]

    @property
    def names(self) -> list[str]:
        return [tensor.name for tensor in self.model.parameters]

    @property
    def owners(self) -> list[Any]:
        return [module for module in (reference() for reference in self.modules) if module is not None]


class Models:
    def __init__(self, framework: Framework, optimizers: Optimizers) -> None:
        self._framework, self._optimizers = framework, optimizers
        self._trained: dict[tuple[int, int], Trained] = {}
        self._count = 0
        self.others: list[schema.Other] = []
        self.other_slots: list[Slot] = []
        # The top modules of a search that was made for this update.
        self._found: list[Any] | None = None

    def trained_by(self, engine: Engine) -> tuple[Trained, list[Any]]:
        """Return it with its parameters."""
        if engine.optimizer is None:
            return self._without_optimizer(engine)
        parameters, trained = engine.parameters(), self._trained.get(_key_of(engine))
        if not trained or len(trained.model.parameters) != len(parameters):
            trained = self._learn(engine, parameters, self._modules_with(parameters))
            weakref.finalize(engine.optimizer, self._trained.pop, _key_of(engine), None)
        return trained, parameters

    def _search(self) -> list[Any]:
        if self._found is None:
            self._found = [weakref.ref(module) for module in self._framework.top_modules()]
        return [module for module in (reference() for reference in self._found) if module is not None]

    def _outline(self, module: Any) -> tuple[str, list[tuple[str, list[int]]]]:
        """A search finds the modules in an order that varies."""
        made = ((name, one) for name, one in module.named_parameters() if self._framework.is_made(one))
        return type(module).__name__, [(name, list(one.shape)) for name, one in made]

    def _modules_with(self, parameters: Sequence[Any]) -> list[Any]:
        """A search of all objects is slow, and a trainer may have an optimizer for each tensor."""
        known = list({id(one): one for trained in self._trained.values() for one in trained.owners}.values())
        held = {id(parameter) for module in known for parameter in module.parameters()}
        return known if held.issuperset(map(id, parameters)) else self._search()

    def _without_optimizer(self, engine: Engine) -> tuple[Trained, list[Any]]:
        """It trains the modules that have a gradient after the first backward pass."""
        if not (trained := self._trained.get(_key_of(engine))):
            modules = [one for one in self._search() if any(p.grad is not None for p in one.parameters())]
            modules.sort(key=self._outline)
            trained = self._learn(engine, [one for module in modules for one in module.parameters()], modules)
            trained.modules[:] = map(weakref.ref, modules)
        return trained, [one for module in trained.owners for one in module.parameters()]

    def _learn(self, engine: Engine, parameters: list[Any], modules: list[Any]) -> Trained:
        framework = self._framework
        names, owners = named(parameters, modules)
        replicas, groups = framework.replicas(owners), engine.groups()
        tensors = [
            self._described(name, one)._replace(
                group=groups.get(id(one)),
                is_shard=engine.is_sharded or framework.is_shard(one),
                replica_of=replicas.get(id(one)),
            )
            for name, one in zip(names, parameters)
        ]
        buffers = [pair for owner in owners for pair in self._slots(owner, "_buffers")]
        self._count += 1
        data_rank = engine.data_rank()
        model = schema.Model(
            number=self._count,
            parameters=tensors,
            buffers=[self._described(name, slot.tensor()) for name, slot in buffers],
            optimizer=engine.name(),
            line=self._optimizers.line_of(engine.optimizer),
            data_rank=framework.data_rank(owners) if data_rank is None else data_rank,
            has_masters=engine.has_masters(),
        )
        trained = Trained(model, list(map(weakref.ref, owners)), [slot for _, slot in buffers])
        self._trained[_key_of(engine)] = trained
        return trained

    def _described(self, name: str, tensor: Any) -> schema.Tensor:
        framework = self._framework
        shape = list(getattr(tensor, "ds_shape", tensor.shape))
        return schema.Tensor(name, shape, framework.number_format(tensor), not framework.needs_gradient(tensor))

    def _slots(self, owner: Any, table: str) -> Iterator[tuple[str, Slot]]:
        framework, seen = self._framework, set()
        for prefix, module in framework.named_modules(owner):
            for key, tensor in getattr(module, table).items():
                if tensor is None or id(tensor) in seen or not framework.is_made(tensor):
                    continue
                seen.add(id(tensor))
                if (
                    table == "_parameters"
                    or 0 < math.prod(tensor.shape) <= _LARGEST_CACHE
                    or framework.is_saved(module, key)
                ):
                    yield plain(f"{prefix}.{key}".lstrip(".")), Slot(weakref.ref(module), table, key)

    def look_for_others(self, engine: Engine, updates: int, loaded: Collection[int]) -> bool:
        """Tell whether the list has changed. An average may be made late, so it searches again, ever more rarely."""
        is_due = (
            self._found is not None or updates in (1, 4) or (updates > 16 and math.log(updates / 4, 16).is_integer())
        )
        if not is_due:
            return False
        held = {*map(id, self.trained_by(engine)[1]), *self._optimizers.held()}
        found = [
            pair
            for module in sorted(self._search(), key=self._outline)
            for pair in self._others_in(module, held, loaded)
        ]
        before, self._found = self.others, None
        self.others, self.other_slots = [other for other, _ in found], [slot for _, slot in found]
        return self.others != before

    def _others_in(self, top: Any, held: set[int], loaded: Collection[int]) -> Iterator[tuple[schema.Other, Slot]]:
        slots = list(self._slots(top, "_parameters"))
        keys = [id(slot.module()._parameters[slot.key]) for _, slot in slots]  # type: ignore[union-attr]
        is_trained = not held.isdisjoint(keys)
        is_loaded = any(id(module) in loaded for _, module in self._framework.named_modules(top))
        own = [pair for pair, key in zip(slots, keys) if key not in held]
        held.update(keys)
        if own and not is_trained:
            own = [(f"{type(top).__name__}.{name}", slot) for name, slot in (*own, *self._slots(top, "_buffers"))]
        for name, slot in own:
            is_in_eval_mode = not getattr(slot.module(), "training", True)
            tensor = self._described(name, getattr(slot.module(), slot.table)[slot.key])
            yield schema.Other(tensor, is_trained, is_in_eval_mode, is_loaded), slot

    def in_eval_mode(self, trained: Trained) -> list[str]:
        found: list[str] = []
        pending = [("", owner) for owner in trained.owners]
        while pending:
            name, module = pending.pop()
            children = [(f"{name}.{key}".lstrip("."), one) for key, one in module.named_children()]
            if module.training or any(one.training for _, one in self._framework.named_modules(module)):
                pending += children
            elif children and self._depends_on_its_mode(module):
                found.append(plain(f"{name}.").rstrip("."))
        return sorted(found)

    def _depends_on_its_mode(self, module: Any) -> bool:
        """A part that is frozen is meant to be in eval mode."""
        modules = [one for _, one in self._framework.named_modules(module)]
        has_dropout = any(_depends_on_its_mode(one) for one in modules if not one.training)
        return has_dropout and any(map(self._framework.needs_gradient, module.parameters()))


def _depends_on_its_mode(module: Any) -> bool:
    kind = type(module).__name__
    if not any(word in kind for word in _MODE_DEPENDENT):
        return False
    rates = (vars(module).get(name) for name in ("p", "drop_prob", "dropout", "attention_dropout"))
    return "BatchNorm" in kind or any(isinstance(rate, float) and rate > 0 for rate in rates)


def _key_of(engine: Engine) -> tuple[int, int]:
    """A stack may show one optimizer another group of parameters at each call."""
    return id(engine.optimizer), id(engine.first_parameter())
