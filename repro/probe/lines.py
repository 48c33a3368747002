"""Noting a checksum of each line that this process prints, by which a sweep's shared log is split."""

from __future__ import annotations

import re
import sys
import zlib
from typing import Any, Callable

from .imports import wrap
from .state import Probe

_MOST_LINES, _LONGEST_LINE = 100_000, 1 << 14
_COLOURS, _ENDS, _DIGIT = re.compile(r"\x1b\[[0-9;?]*[a-zA-Z]"), re.compile(r"[\r\n]"), re.compile(r"[0-9]")


def key_of(line: str) -> int:
    content = line.strip().encode(errors="replace")
    return zlib.crc32(content) << 32 | zlib.adler32(content)


class Lines:
    def __init__(self, probe: Probe) -> None:
        self._probe, self._stream = probe, probe.new_stream("lines")
        self._rests: dict[str, str] = {}
        self._count = 0

    def install(self) -> None:
        for name in {"stdout", "stderr"} - self._rests.keys():
            self._rests[name] = ""
            self._probe.safely(self._follow, name)

    def _follow(self, name: str) -> None:
        def writing(write: Callable[[Any], int], text: Any) -> int:
            count = write(text)
            if self._count <= _MOST_LINES:
                self._probe.safely(self._note, name, text)
            return count

        if hasattr(stream := getattr(sys, name), "__dict__"):
            wrap(stream, "write", writing)

    def _note(self, name: str, text: str) -> None:
        *lines, self._rests[name] = _ENDS.split(self._rests[name][-_LONGEST_LINE:] + text)
        for line in filter(_DIGIT.search, lines):
            self._count += 1
            key = key_of(_COLOURS.sub("", line)) if self._count <= _MOST_LINES else None
            self._stream.write({"job": self._probe.job, "key": key})
