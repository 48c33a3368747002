"""A record's log, with the times at which its parts arrived. Past its limit, it loses its middle."""

from __future__ import annotations

import os
import threading
import time
from bisect import bisect_left
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from repro.masking.stored_log import LONGEST_LINE, LogMasker
from repro.record.files import room_in
from repro.record.model import LogCut

LIMIT_BYTES, _LEAST_LIMIT_BYTES = 256 << 20, 1 << 13
# A cut leaves one such part of the limit at the start, and one at the end.
_PARTS = 8
_TIME_STEP_SECONDS, _LONGEST_TIME_LINE = 0.02, 40
_BLOCK_BYTES, _BLOCKS_AT_ONCE = 1 << 20, 2
_NOTICE = b"\nrepro: the log is cut here, and %d bytes are left out\n"


class LogFile:
    def __init__(self, folder: Path, mode: int, warn: Callable[[OSError], None]) -> None:
        self._log, self._times = (
            os.open(folder / name, os.O_RDWR | os.O_CREAT, mode) for name in ("log.txt", "log.times")
        )
        self._folder, self._warn, self._lock = folder, warn, threading.Lock()
        # All the bytes that were written to it. `offset_of` tells where such a position is in the file.
        self.size = 0
        self.cut: LogCut | None = None
        self._stored, self._times_stored, self._noted, self._is_open = 0, 0, 0.0, True
        # Where the file goes on after the notice of the cut.
        self._end_begins = 0
        self._ceiling = self._limit = LIMIT_BYTES
        self._next_look = 0
        self._masker = LogMasker()
        self._searched, self._size_at_the_last_beat = 0, 0

    def offset_of(self, position: int) -> int:
        """Return where in the file the byte is that came when `size` was `position`, or else the next one."""
        if not self.cut or position <= self.cut.offset:
            return min(position, self._stored)
        return min(self._end_begins + max(0, position - self.cut.offset - self.cut.bytes), self._stored)

    def write(self, data: bytes) -> None:
        with self._lock:
            rest = memoryview(data)
            while rest and self._is_open:
                try:
                    if self.size >= self._next_look or self._stored > self._limit:
                        self._keep_to_the_limit()
                    rest = rest[self._append(rest[: self._limit // _PARTS]) :]
                except OSError as error:
                    self._give_way(error)

    def _append(self, data: memoryview) -> int:
        now = time.time()
        # The times of single characters would outgrow the log.
        if now - self._noted > _TIME_STEP_SECONDS and self._times_stored < self._stored + self._limit // _PARTS:
            self._noted = now
            self._times_stored += os.pwrite(self._times, b"%d %.3f\n" % (self._stored, now), self._times_stored)
        count = os.pwrite(self._log, data, self._stored)
        self._stored += count
        self.size += count
        return count

    def _keep_to_the_limit(self) -> None:
        room = room_in(self._folder, self._stored + self._times_stored)
        self._limit = max(min(self._ceiling, room), _LEAST_LIMIT_BYTES)
        self._next_look = self.size + self._limit // _PARTS
        if self._stored > self._limit:
            self._cut_the_middle()

    def _give_way(self, error: OSError) -> None:
        """A quota shows only as a failed write. Most of the log's space then goes back to the job."""
        self._warn(error)
        self._is_open = self._stored > _LEAST_LIMIT_BYTES
        self._ceiling = self._limit = max(min(self._stored // _PARTS, self._limit), _LEAST_LIMIT_BYTES)
        try:
            if self._is_open:
                self._cut_the_middle()
        except OSError:
            self._is_open = False

    def _cut_the_middle(self) -> None:
        """The end moves down within the file, which takes no further space."""
        part = self._limit // _PARTS
        start_ends = self.cut.offset if self.cut and self.cut.offset <= part else self._line_start_before(part)
        end_begins = self._line_start_after(self._stored - part)
        kept = self._stored - end_begins
        cut = LogCut(start_ends, self.size - start_ends - kept)
        notice = _NOTICE % cut.bytes
        target = start_ends + len(notice)
        if end_begins < max(target, self._end_begins):
            return
        os.pwrite(self._log, notice, start_ends)
        for done in range(0, kept, _BLOCK_BYTES):
            os.pwrite(self._log, os.pread(self._log, min(_BLOCK_BYTES, kept - done), end_begins + done), target + done)
        os.ftruncate(self._log, target + kept)
        self.cut, self._end_begins, self._stored = cut, target, target + kept
        self._searched = min(self._searched, start_ends)
        self._move_the_times(start_ends, end_begins, target)

    def _line_start_before(self, offset: int) -> int:
        start = max(0, offset - LONGEST_LINE)
        text = os.pread(self._log, offset - start, start)
        return start + (max(text.rfind(b"\n"), text.rfind(b"\r")) + 1 or len(text))

    def _line_start_after(self, offset: int) -> int:
        text = os.pread(self._log, LONGEST_LINE, offset)[:-1]
        return offset + min((text.find(end) + 1 for end in (b"\n", b"\r") if end in text), default=0)

    def _move_the_times(self, start_ends: int, end_begins: int, target: int) -> None:
        # The last time before the kept end is that of its first bytes.
        first = max(0, self._times_line_from(end_begins + 1) - _LONGEST_TIME_LINE)
        text = os.pread(self._times, self._times_stored - first, first)
        lines = text.split(b"\n")[1 if first else 0 : -1]
        moved = {max(int(offset) - end_begins, 0) + target: moment for offset, moment in map(bytes.split, lines)}
        place = self._times_line_from(start_ends)
        self._times_stored = place + os.pwrite(self._times, b"".join(b"%d %s\n" % one for one in moved.items()), place)
        os.ftruncate(self._times, self._times_stored)

    def _times_line_from(self, offset: int) -> int:
        """Return where the first line of log.times begins that is for this offset or a later one."""

        def next_line(place: int) -> tuple[int, bool]:
            if place:
                place += os.pread(self._times, _LONGEST_TIME_LINE, place - 1).find(b"\n")
            line, is_whole, _ = os.pread(self._times, _LONGEST_TIME_LINE, place).partition(b"\n")
            return place, not is_whole or int(line.split()[0]) >= offset

        return next_line(bisect_left(range(self._times_stored), True, key=lambda place: next_line(place)[1]))[0]

    def erase(self, secret: bytes) -> None:
        self.hide([os.fsdecode(secret)])

    def hide(self, secrets: Iterable[str]) -> None:
        """Have these values blanked, also where they were printed before they were known as secrets."""
        with self._lock:
            if self._masker.add(secrets):
                self._searched = 0

    def beat(self) -> None:
        """Give way if the disk has filled, and search a little further for secrets."""
        with self._lock, suppress(OSError):
            if self._is_open:
                self._keep_to_the_limit()
        arrived, self._size_at_the_last_beat = self.size - self._size_at_the_last_beat, self.size
        # The search would slow a flood of output, so it waits for a lull or for the end.
        if arrived < _BLOCKS_AT_ONCE * _BLOCK_BYTES:
            for _ in range(_BLOCKS_AT_ONCE):
                self._search()

    def _search(self) -> bool:
        """Blank the secrets of the next block, and return whether there was one."""
        with self._lock, suppress(OSError):
            if self._searched >= self._stored:
                return False
            block = os.pread(self._log, _BLOCK_BYTES + LONGEST_LINE, self._searched)
            is_last = not self._is_open and len(block) <= _BLOCK_BYTES
            blanked, settled = self._masker.blanked(block, min(len(block), _BLOCK_BYTES), is_last)
            if blanked != block:
                os.pwrite(self._log, blanked, self._searched)
            self._searched += settled
            return settled > 0
        return False

    def end(self) -> None:
        """Take no more output, and blank all that is known as secret by now."""
        with self._lock, suppress(OSError):
            was_open, self._is_open = self._is_open, False
            # So the time that the search takes does not depend on when the last cut was.
            if was_open and self.cut:
                self._cut_the_middle()
        while self._search():
            pass

    def close(self) -> None:
        self.end()
        with self._lock:
            self._searched = self._stored
            for fd in (self._log, self._times):
                with suppress(OSError):
                    os.close(fd)
            self._log = self._times = -1
