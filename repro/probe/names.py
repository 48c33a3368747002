"""Finding the names that a model gives its parameters. An optimizer knows only the tensors."""

from __future__ import annotations

import gc
import re
from typing import Any, Callable, Iterable, Sequence

from .imports import subclasses_of

_WRAPPERS = r"^(module\.)+|(_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module|_forward_module)\."


def top_modules(base: type, children: Callable[[Any], Iterable[Any]]) -> list[Any]:
    """Those that no other holds. A search finds also a model that was copied or unpickled."""
    kinds = subclasses_of(base)
    # `isinstance` would wake lazy proxies.
    modules = [one for one in gc.get_objects() if type(one) in kinds and hasattr(one, "_parameters")]
    inner = {id(child) for module in modules for child in children(module)}
    return [module for module in modules if id(module) not in inner]


def named(parameters: Sequence[Any], modules: Sequence[Any]) -> tuple[list[str], list[Any]]:
    """Each parameter's name, and the modules that gave them."""
    wanted = {id(parameter) for parameter in parameters}
    offers = [
        (module, {id(one): plain(name) for name, one in module.named_parameters() if id(one) in wanted})
        for module in modules
    ]
    offers.sort(key=lambda offer: (-len(offer[1]), sum(map(len, offer[1].values())), sorted(offer[1].values())))
    names: dict[int, str] = {}
    owners = []
    for module, offer in offers:
        if offer.keys() - names.keys():
            names = {**offer, **names}
            owners.append(module)
    return [names.get(id(one), f"parameter {number}") for number, one in enumerate(parameters)], owners


def plain(name: str) -> str:
    """The same with and without DDP, FSDP and `torch.compile`."""
    return re.sub(_WRAPPERS, "", re.sub(_WRAPPERS, "", name))
