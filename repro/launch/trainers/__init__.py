"""One module for each family of trainers. Each defines `FAMILY`, and is found by being in this folder."""

from __future__ import annotations

import importlib
import os
import re
from functools import cache

from repro.launch.settings import Settings
from repro.launch.source import Source
from repro.launch.trainers.family import Family


@cache
def families() -> list[Family]:
    names = sorted(name[:-3] for name in os.listdir(__path__[0]) if name.endswith(".py") and name[0] != "_")
    return [importlib.import_module(f"{__name__}.{name}").FAMILY for name in names if name != "family"]


def family_of(name: str, source: Source, settings: Settings) -> tuple[Family, bool]:
    """And whether it is recognised. A name says more than an import, and settings alone only suggest one."""
    by_name = [family for family in families() if family.names and re.search(family.names, name)]
    by_source = [family for family in families() if family.in_source and re.search(family.in_source, source.text)]
    by_settings = [family for family in families() if settings.find(*family.signature)]
    recognised = by_name or [family for family in by_source if family in by_settings] or by_source
    return next(iter([*recognised, *by_settings]), Family()), bool(recognised)
