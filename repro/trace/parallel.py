"""Several traces at once."""

from __future__ import annotations

import signal
from collections.abc import Callable, Sequence
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def map_in_processes(work: Callable[[Item], Result], items: Sequence[Item], workers: int) -> list[Result]:
    import multiprocessing

    # A pool ends its workers by SIGTERM, and waits forever for one whose inherited handler misses it.
    with multiprocessing.get_context("fork").Pool(workers, signal.signal, (signal.SIGTERM, signal.SIG_DFL)) as pool:
        results = pool.map(work, items, chunksize=1)
        pool.close()
        pool.join()
    return results
