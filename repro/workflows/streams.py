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
