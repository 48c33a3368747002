"""Asking the nodes of a live run for their ranks' stacks, through the store that they share."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from repro.errors import ReproError
from repro.record.model import Record
from repro.record.store import Store

STACKS, _REQUEST = "stacks.json", "stacks.request"
_POLL_SECONDS, _OTHER_NODES_SECONDS = 0.1, 10


def is_requested(folder: Path) -> bool:
    """True once for each request."""
    with suppress(OSError):
        os.unlink(folder / _REQUEST)
        return True
    return False


def ask_for_stacks(nodes: Sequence[Record], seconds: float) -> list[Record]:
    """Gives the nodes that have not answered in time. Their clocks may differ, so an answer is a file that is new."""
    waiting = {node: _version(node) for node in nodes}
    for node in nodes:
        Path(str(node.folder), _REQUEST).touch()
    deadline = time.monotonic() + seconds
    while waiting and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
        waiting = {node: version for node, version in waiting.items() if _version(node) == version}
    return list(waiting)


def ask_the_other_nodes(store: Store, identifier: str) -> None:
    """Before this node ends the job. One that has just stalled too has saved its own."""
    with suppress(OSError, ReproError):
        others = [node for node in store.find(identifier).nodes if node.id != identifier]
        live = (node for node in others if node.summary["status"] == "running")
        ask_for_stacks([node for node in live if not _has_just_stalled(node)], _OTHER_NODES_SECONDS)


def _has_just_stalled(node: Record) -> bool:
    return node.has(STACKS) and node.document(STACKS).get("reason") == "stalled"


def _version(node: Record) -> tuple[int, int] | None:
    with suppress(OSError):
        # On NFS, opening the folder drops what is cached of it.
        os.listdir(str(node.folder))
        status = os.stat(f"{node.folder}/{STACKS}")
        return status.st_ino, status.st_mtime_ns
    return None
