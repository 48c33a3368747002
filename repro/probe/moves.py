"""Renaming into another folder under Landlock's first version, which refuses it. Triton stores each kernel so."""

from __future__ import annotations

import errno
import os
import shutil
from typing import Any, Callable

from .imports import wrap


def copy_to_move() -> None:
    for name in ("rename", "replace"):
        wrap(os, name, _moving)


def _moving(rename: Callable[..., None], src: Any, dst: Any, **folders: Any) -> None:
    try:
        return rename(src, dst, **folders)
    except OSError as error:
        if error.errno != errno.EXDEV or any(folders.values()):
            raise
    # The last step is still a rename, so that no reader sees half of it.
    source, draft = os.fsdecode(src), f"{os.fsdecode(dst)}.{os.getpid()}.tmp"
    is_a_folder = os.path.isdir(source) and not os.path.islink(source)
    if is_a_folder:
        shutil.copytree(source, draft, symlinks=True)
    else:
        shutil.copy2(source, draft, follow_symlinks=False)
    rename(draft, dst)
    return shutil.rmtree(source) if is_a_folder else os.unlink(source)
