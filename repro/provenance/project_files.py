"""Which files of a project are its source and its configs, with git or without."""

from __future__ import annotations

import os
import re
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice

from repro.probe.saves import WEIGHT_ENDINGS
from repro.provenance.git import GitFailed, git

CODE = (".py", ".pyx", ".sh", ".cu", ".cuh", ".cpp", ".cc", ".c", ".h")
CONFIGS = (".yaml", ".yml", ".toml")
MOST_SEARCHED_ENTRIES = 200_000
_MORE_SOURCES = (
    *(".pyi", ".pxd", ".bash", ".sbatch", ".slurm", ".hpp", ".pl", ".js", ".rs", ".go", ".lua", ".r", ".jl", ".proto"),
    *(".ini", ".cfg", ".conf", ".gin", ".jsonnet", ".libsonnet", ".jinja", ".j2", ".cmake", ".mk"),
)
_NAMES = (
    r"(?i)(requirements|constraints).*\.txt|(Make|Docker)file|CMakeLists\.txt|README.*|VERSION"
    r"|\.project-root|\.python-version"
)
_DATA = (
    *WEIGHT_ENDINGS,
    *(".csv", ".tsv", ".jsonl", ".parquet", ".arrow", ".idx", ".gz", ".zip", ".tar", ".log", ".out", ".ipynb"),
    *(".png", ".jpg", ".jpeg", ".gif", ".svg", ".pdf", ".wav", ".flac", ".mp3", ".mp4", ".pyc", ".so"),
)
_NOT_OURS = ("__pycache__", "site-packages", "node_modules", "wandb", "mlruns")
_ENTRIES_OF_DATA, _LARGEST_UNTRACKED_JSON = 1000, 1 << 16


def is_source(path: str) -> bool:
    name = os.path.basename(path)
    return name.lower().endswith((*CODE, *CONFIGS, *_MORE_SOURCES)) or bool(re.fullmatch(_NAMES, name))


def root_of(folder: str, workdir: str) -> str:
    """The checkout that the folder is in; without one, the run's directory."""
    return top_of_checkout(folder) or (workdir if f"{folder}/".startswith(f"{workdir}/") else folder)


def top_of_checkout(folder: str) -> str | None:
    """Git refuses that of another user, so it is not asked."""
    while not os.path.lexists(f"{folder}/.git"):
        if folder == "/":
            return None
        folder = os.path.dirname(folder)
    return folder


def project_files(root: str, written: Collection[str]) -> Iterator[str]:
    """`written` are the folders of the run's own output. Where it is a file's ending that counts, data is left out."""
    try:
        if not os.path.lexists(f"{root}/.git"):
            raise GitFailed
        tracked, others = (
            git(root, "ls-files", "-z", *how).split("\0")[:-1] for how in ((), ("-o", "--exclude-standard"))
        )
    except GitFailed:
        yield from (
            entry.path for entry in islice(entries(root, written), MOST_SEARCHED_ENTRIES) if _is_wanted(entry.path)
        )
        return
    folders: dict[str, bool] = {root: True}
    for names, is_tracked in ((tracked, True), (others, False)):
        for path in (os.path.join(root, name.rstrip("/")) for name in names):
            if not is_tracked and not _is_reached(os.path.dirname(path), written, folders):
                continue
            if os.path.isdir(path) and not os.path.islink(path):
                yield from project_files(path, written)
            elif not path.lower().endswith(_DATA) if is_tracked else _is_wanted(path):
                yield path


def _is_reached(folder: str, written: Collection[str], known: dict[str, bool]) -> bool:
    if folder not in known:
        known[folder] = _is_reached(os.path.dirname(folder), written, known) and _is_searched(folder, written)
    return known[folder]


def _is_wanted(path: str) -> bool:
    """Of a file that git does not track."""
    name = os.path.basename(path)
    if is_source(path):
        return not os.path.isdir(path)
    with suppress(OSError):
        if os.path.islink(path):
            return os.path.isdir(path)
        if name.endswith(".json"):
            return os.path.getsize(path) <= _LARGEST_UNTRACKED_JSON
        if "." not in name and os.path.isfile(path) and os.access(path, os.X_OK):
            with open(path, "rb") as file:
                return file.read(2) == b"#!"
    return False


def entries(top: str, written: Collection[str]) -> Iterator[os.DirEntry[str]]:
    """The nearest first. It passes over environments, hidden folders and folders of data."""
    pending = deque([top])
    while pending:
        with suppress(OSError), os.scandir(folder := pending.popleft()) as listing:
            found = list(islice(listing, _ENTRIES_OF_DATA))
            is_data = len(found) == _ENTRIES_OF_DATA and not any(one.name.endswith(CODE) for one in found)
            if folder == top or not is_data:
                found += listing
                pending += (
                    one.path for one in found if one.is_dir(follow_symlinks=False) and _is_searched(one.path, written)
                )
                yield from found


def _is_searched(folder: str, written: Collection[str]) -> bool:
    name = os.path.basename(folder)
    if name.startswith(".") or name in _NOT_OURS or folder in written:
        return False
    return not (os.path.exists(f"{folder}/pyvenv.cfg") or os.path.exists(f"{folder}/conda-meta"))
