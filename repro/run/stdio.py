"""Keeping a run's output apart from our verdict."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def output_to_stderr(wanted: bool = True) -> Iterator[None]:
    """So that standard output holds the verdict alone."""
    sys.stdout.flush()
    kept = os.dup(1)
    os.dup2(2 if wanted else 1, 1)
    try:
        yield
    finally:
        os.dup2(kept, 1)
        os.close(kept)


@contextmanager
def silence() -> Iterator[None]:
    """For a run of our own, whose output is of no use to the user."""
    sys.stdout.flush()
    kept = os.dup(1), os.dup(2)
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 1)
        os.dup2(nowhere.fileno(), 2)
    try:
        yield
    finally:
        for number, descriptor in enumerate(kept, 1):
            os.dup2(descriptor, number)
            os.close(descriptor)
