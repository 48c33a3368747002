"""Turning JSON into the named tuples of a schema. It is the one place where the shape of such a file is checked."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from types import NoneType, UnionType
from typing import Any, TypeVar, Union, get_args, get_origin, get_type_hints

T = TypeVar("T")
Decoder = Callable[[Any], Any]


class WrongShape(ValueError):
    pass


def decoded(kind: type[T], document: Any) -> T:
    """A field that the schema does not have is passed over, since a later release may add one."""
    return _decoder(kind)(document)  # type: ignore[no-any-return,arg-type]


@cache
def _decoder(kind: Any) -> Decoder:
    origin, arguments = get_origin(kind), get_args(kind)
    if kind is Any:
        return lambda value: value
    if plain := _plain_types(kind):
        return lambda value: _checked(value, plain)
    if origin in (Union, UnionType):
        (inner,) = (_decoder(one) for one in arguments if one is not NoneType)
        return lambda value: None if value is None else inner(value)
    if origin is Sequence:
        item = _decoder(arguments[0])
        return lambda value: list(map(item, _checked(value, (list,))))
    if origin is tuple:
        return _of_places(list(map(_decoder, arguments)))
    if origin is Mapping:
        entry = _decoder(arguments[1])
        return lambda value: {name: entry(one) for name, one in _checked(value, (dict,)).items()}
    return _of_fields(kind)


def _plain_types(kind: Any) -> tuple[type, ...]:
    kinds = get_args(kind) if get_origin(kind) in (Union, UnionType) else (kind,)
    if not all(one in (str, int, float, bool, NoneType) for one in kinds):
        return ()
    return (*kinds, int) if float in kinds else kinds


def _checked(value: Any, kinds: tuple[type, ...]) -> Any:
    if type(value) not in kinds:
        raise WrongShape(f"it has {type(value).__name__} in place of {kinds[0].__name__}")
    return value


def _of_places(decoders: Sequence[Decoder]) -> Decoder:
    def decode(values: Any) -> Any:
        if len(_checked(values, (list,))) != len(decoders):
            raise WrongShape(f"it has a list of {len(values)} in place of {len(decoders)}")
        return tuple(own(value) for own, value in zip(decoders, values, strict=True))

    return decode


def _of_fields(kind: Any) -> Decoder:
    hints, decoders = get_type_hints(kind), dict[str, Decoder]()
    required = hints.keys() - kind._field_defaults.keys()

    def decode(document: Any) -> Any:
        fields = {}
        for name, value in _checked(document, (dict,)).items():
            if name in hints:
                own = decoders.get(name) or decoders.setdefault(name, _decoder(hints[name]))
                fields[name] = own(value)
        if missing := required - fields.keys():
            raise WrongShape(f"its {kind.__name__.lower()} has no {min(missing)}")
        return kind(**fields)

    return decode
