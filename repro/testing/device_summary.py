"""A pytest plugin: the line that ends a run under `-m cuda`, `-m npu` or `-m cpu`, and says what ran on that device."""

from __future__ import annotations

import re

import pytest

from repro.devices.detect import probe
from repro.devices.kinds import CPU, KINDS
from repro.devices.machine import Machine
from repro.errors import ReproError
from repro.messages import counted
from repro.testing.devices import DEVICE_PROPERTY

_NAMES = {"cpu": "the CPU", "cuda": "a CUDA GPU", "npu": "an NPU"}


def pytest_unconfigure(config: pytest.Config) -> None:
    """The last hook, so that the line follows pytest's own count."""
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    if not reporter or hasattr(config, "workerinput") or config.getoption("collectonly"):
        return
    words = re.findall(r"(?:not\s+)?\w+", config.getoption("markexpr"))
    reports = [one for outcome in ("passed", "failed") for one in reporter.stats.get(outcome, ()) if one.when == "call"]
    seen = (one for outcome, group in reporter.stats.items() if outcome != "deselected" for one in group)
    in_sight = {name for report in seen for name in KINDS if name in getattr(report, "keywords", ())}
    for name in KINDS:
        if name in words and name not in in_sight and not config.getoption("keyword"):
            own = f"`pytest --pyargs repro -m {name}` runs those that come with repro"
            reporter.write_line(
                f"repro: no test here has the marker {name}; {own}, and `repro init` marks your scripts"
            )
        elif name in words:
            reporter.write_line(f"repro: {_what_ran(name, [one for one in reports if name in one.keywords])}")


def _what_ran(name: str, marked: list[pytest.TestReport]) -> str:
    on_it = [one for one in marked if name == CPU.name or (DEVICE_PROPERTY, name) in one.user_properties]
    if on_it:
        return f"{counted(len(on_it), 'test')} ran on {_NAMES[name]}, and {sum(one.passed for one in on_it)} passed"
    try:
        lack = str(probe(KINDS[name], Machine()).lack or "")
    except ReproError as error:
        lack = str(error)
    if marked and not lack:
        return f"no test that ran has claimed {_NAMES[name]}, so none is known to have used one"
    others = f". The {len(marked)} that ran need none" if marked else ""
    return f"no test ran on {_NAMES[name]}" + (f" ({lack})" if lack else "") + others
