"""What a protected run did to the files, collected once it has ended."""

from __future__ import annotations

import os
import re
import shutil
import stat
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from repro.compat.paths import is_under
from repro.messages import some
from repro.protection.folders import open_up
from repro.protection.mirror import LOG_ENDINGS, MOST_NEIGHBOURS

_MOST_NAMED = 5
_ERRORS = r"Permission denied|Read-only file system|Invalid cross-device link|Value too large for defined data type"


@dataclass
class Writes:
    """Real paths. The new content of each is at `folder` followed by the path."""

    folder: str
    written: list[str] = field(default_factory=list)
    deleted: list[str] = field(default_factory=list)
    refused: list[str] = field(default_factory=list)
    # Under partial protection, real files that are no longer as they were.
    harmed: list[str] = field(default_factory=list)

    def lines(self, workdir: str) -> Iterator[str]:
        def named(paths: list[str]) -> str:
            return some([path.removeprefix(f"{workdir}/") for path in sorted(paths)], _MOST_NAMED)

        if written := self.written:
            inside = workdir if all(is_under(path, workdir) for path in written) else ""
            yield f"redirected to {self.folder}{inside}: {named(written)}"
        if self.deleted:
            yield f"kept, though the run deleted or renamed them: {named(self.deleted)}"
        if self.refused:
            yield f"refused, as the run's output shows: {named(self.refused)}"
        if self.harmed:
            yield f"warning: changed during the run, which partial protection cannot prevent: {named(self.harmed)}"


def collect_layers(layers: Mapping[str, str], writes: Writes) -> None:
    """Moves the files of an overlay's layers to the folder of `writes`."""
    for top, layer in layers.items():
        for folder, entries in _walk(layer):
            real_folder = os.path.normpath(f"{top}/{folder.removeprefix(layer)}")
            if _is_opaque(folder):
                writes.deleted += _missing(real_folder, entries)
            for entry in entries:
                real, mode = os.path.join(real_folder, entry.name), entry.stat(follow_symlinks=False).st_mode
                if stat.S_ISCHR(mode):
                    writes.deleted.append(real)
                # The layer of `/` also holds the places on which real files are mounted.
                elif _is_output(entry) and not (top == "/" and os.path.lexists(real)):
                    writes.written.append(real)
                    os.makedirs(writes.folder + real_folder, exist_ok=True)
                    shutil.move(entry.path, writes.folder + real)


def collect_mirror(writes: Writes, workdir: str, since: float) -> None:
    """Leaves in the mirror only what the run wrote."""
    folders = []
    for folder, entries in _walk(writes.folder):
        folders.append(folder)
        real_folder = folder.removeprefix(writes.folder) or "/"
        is_above = is_under(workdir, real_folder) and workdir != real_folder
        if not is_above or len(entries) < MOST_NEIGHBOURS - 1:
            writes.deleted += (path for path in _missing(real_folder, entries) if _was_mirrored(path, since))
        for entry in entries:
            real = os.path.join(real_folder, entry.name)
            if _is_output(entry) and not _is_copy(entry, real):
                writes.written.append(real)
            elif not entry.is_dir(follow_symlinks=False):
                os.unlink(entry)
                if entry.is_symlink() and not is_above and os.path.isfile(real) and os.stat(real).st_mtime > since:
                    writes.harmed.append(real)
    for folder in reversed(folders):
        with suppress(OSError):
            os.rmdir(folder)


def refused_in(log: str) -> list[str]:
    """The kernel tells only the program, so this is what the program printed."""
    lines = (line for line in log.splitlines() if re.search(_ERRORS, line))
    found = (re.search(r"['\"‘]([^'\"’]+)['\"’]|([^\s:]+): (?:Perm|Read|Inva|Value)", line) for line in lines)  # noqa: RUF001
    return list(dict.fromkeys(match[1] or match[2] for match in found if match))


def _walk(top: str) -> Iterator[tuple[str, list[os.DirEntry[str]]]]:
    pending = [top]
    while pending:
        open_up(folder := pending.pop())
        with suppress(OSError):
            entries = list(os.scandir(folder))
            pending += (entry.path for entry in entries if entry.is_dir(follow_symlinks=False))
            yield folder, entries


def _is_output(entry: os.DirEntry[str]) -> bool:
    """An absolute link is one of ours, or leads to files that a later clean-up must not reach."""
    if entry.is_symlink():
        return not os.readlink(entry).startswith("/")
    return entry.is_file() and "/__pycache__/" not in entry.path


def _is_copy(entry: os.DirEntry[str], real: str) -> bool:
    return os.path.isfile(real) and entry.stat(follow_symlinks=False).st_mtime_ns == os.stat(real).st_mtime_ns


def _is_opaque(folder: str) -> bool:
    """It was deleted and made again."""
    for space in ("trusted", "user"):
        with suppress(OSError):
            return os.getxattr(folder, f"{space}.overlay.opaque") == b"y"
    return False


def _missing(real_folder: str, entries: list[os.DirEntry[str]]) -> list[str]:
    try:
        names = set(os.listdir(real_folder)) - {entry.name for entry in entries}
    except OSError:
        return []
    return [os.path.join(real_folder, name) for name in names]


def _was_mirrored(path: str, since: float) -> bool:
    with suppress(OSError):
        return not path.endswith(LOG_ENDINGS) and os.lstat(path).st_ctime < since
    return False
