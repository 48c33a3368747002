"""Fingerprints of files and folders. Each says which kind it is."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from repro.masking.secret_names import is_private_file

FULL_LIMIT_BYTES = 64 << 20
# A folder with more bytes than this gets its files sampled, and one with more files only listed.
FOLDER_FULL_BYTES, FOLDER_READ_FILES, FOLDER_LISTED_FILES = 256 << 20, 1000, 50_000
_SAMPLES, _SAMPLE_BYTES = 32, 1 << 15
# The cache holds plain digests, so it has none of a file that a snapshot may hold with its secrets masked.
_CACHED_ABOVE_BYTES = 2 << 20
_WHOLE_LIMIT_BYTES = 1 << 30


def fingerprint(path: str, cache: Path | None) -> dict[str, Any]:
    try:
        if os.path.isdir(path):
            return _of_folder(path, cache)
        status = os.stat(path)
        if not os.path.isfile(path):
            return {"kind": "special"}
        kind = "full" if status.st_size <= FULL_LIMIT_BYTES else "sampled"
        return {
            "kind": kind,
            "digest": _digest(path, status, kind, cache),
            "bytes": status.st_size,
            "modified": status.st_mtime,
        }
    except OSError as error:
        return {"kind": "missing" if isinstance(error, FileNotFoundError) else "unreadable"}


def whole_digest(path: str) -> str:
    """Of a changed file of the code. Any edit shows, in a very large one by its date."""
    if not os.path.isfile(path):
        return hashlib.sha256(os.fsencode(os.readlink(path))).hexdigest() if os.path.islink(path) else "deleted"
    status = os.stat(path)
    if status.st_size <= _WHOLE_LIMIT_BYTES:
        return _read_digest(path, status.st_size, "full")
    return hashlib.sha256(f"{_read_digest(path, status.st_size, 'sampled')} {status.st_mtime_ns}".encode()).hexdigest()


def _of_folder(folder: str, cache: Path | None) -> dict[str, Any]:
    files = list(islice(_files(folder), FOLDER_LISTED_FILES))
    size = sum(status.st_size for _, status in files)
    kind = "listing" if len(files) > FOLDER_READ_FILES else "full" if size <= FOLDER_FULL_BYTES else "sampled"
    entries = {
        os.path.relpath(path, folder): str(status.st_size) if kind == "listing" else _digest(path, status, kind, cache)
        for path, status in files
    }
    return {
        "kind": kind,
        "digest": hashlib.sha256(json.dumps(entries, sort_keys=True).encode()).hexdigest(),
        "bytes": size,
        "modified": max((status.st_mtime for _, status in files), default=0),
        "count": len(files),
        "files": {} if kind == "listing" else {name: digest[:16] for name, digest in entries.items()},
        "whole": _whole_listing(folder),
    }


def _whole_listing(top: str) -> dict[str, Any]:
    """Of any number of files, also behind links to folders. It holds one folder in memory at a time."""
    sizes, dates, count = hashlib.sha256(), hashlib.sha256(), 0
    unreadable: list[OSError] = []
    seen: set[tuple[int, int]] = set()
    for folder, folders, names in os.walk(top, onerror=unreadable.append, followlinks=True):
        status = os.stat(folder)
        is_new = (status.st_dev, status.st_ino) not in seen
        seen.add((status.st_dev, status.st_ino))
        folders[:] = sorted(name for name in folders if is_new and name[0] != "." and name != "__pycache__")
        inside = folder.removeprefix(top)
        for name in sorted(name for name in names if is_new and name[0] != "."):
            with suppress(FileNotFoundError):
                status = os.stat(f"{folder}/{name}")
                sizes.update(os.fsencode(f"{inside}/{name}\0{status.st_size}\0"))
                dates.update(b"%d " % status.st_mtime_ns)
                count += 1
    return {"count": count, "sizes": sizes.hexdigest(), "dates": dates.hexdigest(), "unreadable": len(unreadable)}


def _files(top: str) -> Iterator[tuple[str, os.stat_result]]:
    for folder, folders, names in islice(os.walk(top), FOLDER_LISTED_FILES):
        folders[:] = sorted(name for name in folders if name[0] != "." and name != "__pycache__")
        for name in sorted(names):
            with suppress(OSError):
                if name[0] != "." and os.path.isfile(path := os.path.join(folder, name)):
                    yield path, os.stat(path)


def _digest(path: str, status: os.stat_result, kind: str, cache: Path | None) -> str:
    if not cache or status.st_size <= _CACHED_ABOVE_BYTES or is_private_file(path):
        return _read_digest(path, status.st_size, kind)
    # No program can set the change time, so an edit that keeps the size and the date still shows.
    state = f"{kind} {status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} "
    entry = cache / hashlib.sha256(os.fsencode(os.path.realpath(path))).hexdigest()
    with suppress(OSError, ValueError):
        if (known := entry.read_text()).startswith(state) and len(known) == len(state) + 64:
            return known.removeprefix(state)
    digest = _read_digest(path, status.st_size, kind)
    with suppress(OSError):
        entry.write_text(state + digest)
    return digest


def _read_digest(path: str, size: int, kind: str) -> str:
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        if kind == "full" or size <= _SAMPLES * _SAMPLE_BYTES:
            while chunk := file.read(1 << 18):
                digest.update(chunk)
        else:
            digest.update(str(size).encode())
            for number in range(_SAMPLES):
                digest.update(os.pread(file.fileno(), _SAMPLE_BYTES, (size - _SAMPLE_BYTES) * number // (_SAMPLES - 1)))
    return digest.hexdigest()
