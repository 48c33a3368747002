"""Telling from its output that a run advances while it takes no step, as in an evaluation."""

from __future__ import annotations

import re
from collections import deque

_COUNTER = re.compile(
    rb"(?i)[0-9][0-9,.]*[kM]?(?= ?/ ?[0-9]| of [0-9]|%|it \[| examples \[)"
    rb"|\b(?:step|iter|batch|epoch|sample|example|episode|prompt|loss|acc)\w{0,9}\W{0,3}[0-9][0-9.]*"
)
_DATES = re.compile(rb"[0-9]+/[0-9]+/[0-9]+")
_READ_BYTES, _MOST_REMEMBERED = 4096, 16


class Counters:
    def __init__(self) -> None:
        self._unread = b""
        # The counters of the last lines. Ranks that repeat their lines may take turns.
        self._seen: deque[tuple[bytes, ...]] = deque(maxlen=_MOST_REMEMBERED)

    def hear(self, output: bytes) -> None:
        self._unread = (self._unread + output[-_READ_BYTES:])[-_READ_BYTES:]

    def has_advanced(self) -> bool:
        """Tell whether a line since the last call has a new count, such as `7/125`. A repeated line has none."""
        unread, self._unread = self._unread, b""
        # A full buffer starts in the middle of a line.
        lines = re.split(rb"[\r\n]", unread)[len(unread) == _READ_BYTES :]
        counts = {tuple(_COUNTER.findall(_DATES.sub(b"", line))) for line in lines[-_MOST_REMEMBERED:]}
        new = counts - {(), *self._seen}
        self._seen.extend(new)
        return bool(new)
