"""Finding which processes read what others write, as `tee` does."""

from __future__ import annotations

import os
import stat
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress


def writers_by_reader(pids: Collection[int]) -> dict[int, set[int]]:
    """A reader has a pipe as its standard input, or has opened the named pipe that is another's output."""
    inputs = {pid: pipe for pid in pids if (pipe := _pipe_at(pid, 0))}
    named = {pipe for pid in pids for fd in (1, 2) if (pipe := _pipe_at(pid, fd)).startswith("/")}
    pipes = {*inputs.values(), *named}
    readers, writers = defaultdict(set), defaultdict(set)
    for pid in pids if pipes else ():
        for pipe, is_written in _open_ends(pid, pipes):
            if is_written:
                writers[pipe].add(pid)
            elif pipe in named or pipe == inputs.get(pid):
                readers[pipe].add(pid)
    found: defaultdict[int, set[int]] = defaultdict(set)
    for pipe, its_readers in readers.items():
        if others := writers[pipe] - its_readers:
            for reader in its_readers:
                found[reader] |= others
    return dict(found)


def _pipe_at(pid: int, fd: int) -> str:
    """Its name, or nothing."""
    link = f"/proc/{pid}/fd/{fd}"
    with suppress(OSError):
        if stat.S_ISFIFO(os.stat(link).st_mode):
            return os.readlink(link)
    return ""


def _open_ends(pid: int, pipes: Collection[str]) -> Iterator[tuple[str, bool]]:
    with suppress(OSError), os.scandir(f"/proc/{pid}/fd") as links:
        for link in links:
            with suppress(OSError):
                if (name := os.readlink(link)) in pipes:
                    # The link's own mode tells how the file was opened.
                    yield name, bool(os.lstat(link).st_mode & stat.S_IWUSR)
