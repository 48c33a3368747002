"""A run's settings by name, from all that its record holds."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping

from repro.compat.numbers import is_same_number
from repro.launch.argv import parse_arguments
from repro.launch.command import CommandLine
from repro.launch.settings import lookup_name, settings_of_arguments
from repro.plan import Launch
from repro.record.model import Record
from repro.record.noise import is_noise_setting, is_noise_variable
from repro.record.streams import main_stream


def settings_of(record: Record) -> dict[str, str]:
    """Of the launch that trained: its parser's, its configs' and its variables, under those that were typed."""
    launches, parsed = record.plan.launches, record.probe.settings
    if not launches:
        return {}
    number = stream.launch if (stream := main_stream(record)) else _main_number(record)
    launch = launches[min(number, len(launches)) - 1]
    of_configs = (pair for config in launch.configs or () for pair in config.values or ())
    variables = ((one.name, one.value) for one in launch.env if one.op == "set" and not is_noise_variable(one.name))
    of_the_parser = parsed.get(str(number), {})
    switched_on = {lookup_name(name) for name, value in of_the_parser.items() if value == "True"}
    # A switch is spelt as in the runs that leave it out.
    typed = ((n, "True" if v == "true" and lookup_name(n).lstrip("-") in switched_on else v) for n, v in _typed(launch))
    every = (*variables, *of_configs, *of_the_parser.items(), *typed)
    return {lookup_name(name).lstrip("-"): str(value) for name, value in every if not is_noise_setting(name)}


def _main_number(record: Record) -> int:
    from repro.launch.plans import main_launch

    launches = record.plan.launches
    return 1 if len(launches) == 1 else launches.index(main_launch(record.plan) or launches[0]) + 1


def _typed(launch: Launch) -> Iterator[tuple[str, str]]:
    command = CommandLine(launch.argv, {})
    yield "trainer", os.path.basename(command.name)
    yield from (
        (one.name, " ".join(one.values) or "true")
        for starter in command.starters
        for one in starter.options
        if one.name.startswith("--")
    )
    settings = list(settings_of_arguments(parse_arguments(command.words, command.arguments_at)))
    yield from ((one.name, one.value or "true") for one in settings if one.name)
    yield from ((f"arg{place}", one.value) for place, one in enumerate((one for one in settings if not one.name), 1))


def differing(rows: Iterable[Mapping[str, str]]) -> list[str]:
    """The names whose values are not the same in all. First come those that most rows have."""
    rows = [{name: value for name, value in row.items() if value not in ("None", "null")} for row in rows if row]
    values: dict[str, list[str]] = {}
    for row in rows:
        for name, value in row.items():
            values.setdefault(name, []).append(value)
    names = [name for name, own in values.items() if len(own) < len(rows) or not _are_equal(own)]
    return sorted(names, key=lambda name: (-len(values[name]), name == "trainer"))


def _are_equal(values: list[str]) -> bool:
    return all(value == values[0] or is_same_number(value, values[0]) for value in values)
