"""Where writes are refused, a stand-in for the workdir: folders that take new files, with links to the old ones."""

from __future__ import annotations

import os
import shutil
from collections import deque
from contextlib import suppress
from itertools import islice
from pathlib import Path

ENTRY_LIMIT = 3000
# Scripts overwrite these, which a link to the real file would refuse.
_LOG_ENDINGS = (".log", ".out", ".err")


def mirror(workdir: Path, root: Path) -> Path:
    """Make `root/workdir`. Folders beyond the limit, and those beside the way there, are plain links."""
    (root / workdir.relative_to("/")).mkdir(parents=True)
    pending, count = deque([workdir, *workdir.parents]), 0
    while pending:
        folder = pending.popleft()
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in islice(entries, ENTRY_LIMIT):
                copy, count = f"{root}{entry.path}", count + 1
                if entry.name.endswith(_LOG_ENDINGS) or os.path.lexists(copy):
                    continue
                is_inside = folder.is_relative_to(workdir) and not entry.name.startswith(".")
                if is_inside and entry.is_dir(follow_symlinks=False) and count + 10 * len(pending) < ENTRY_LIMIT:
                    os.mkdir(copy)
                    pending.append(Path(entry.path))
                elif (
                    is_inside
                    and entry.name.endswith(".sh")
                    and not entry.is_symlink()
                    and entry.stat().st_size < 1 << 16
                ):
                    # Through a link, `readlink -f "$0"` would lead a script back to the real folder.
                    shutil.copy(entry.path, copy)
                else:
                    os.symlink(entry.path, copy)
    return root / workdir.relative_to("/")
