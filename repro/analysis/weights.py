"""Comparing the weight files that two test runs saved."""

from __future__ import annotations

import hashlib
import os
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO

from repro.probe.saves import WEIGHT_ENDINGS

# They hold a run's arguments, or generators that may never have been used.
_NOT_WEIGHTS = ("training_args", "rng_state", "random_states", "args.")
_BLOCK_BYTES = 1 << 20


def compare_weights(a: Path, b: Path) -> tuple[int, str | None]:
    """How many files both folders have, and the name of the first that differs."""
    shared = sorted(set(_names(a)) & set(_names(b)))
    return len(shared), next((name for name in shared if _digest(a, name) != _digest(b, name)), None)


def _names(top: Path) -> Iterator[str]:
    for folder, _, names in os.walk(top):
        for name in names:
            path = os.path.join(folder, name)
            if name.endswith(WEIGHT_ENDINGS) and not name.startswith(_NOT_WEIGHTS) and not os.path.islink(path):
                yield os.path.relpath(path, top)


def _digest(top: Path, name: str) -> list[str]:
    """Of an archive, only its members count, and not their dates."""
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(top / name) as archive:
        members = [
            member for member in archive.namelist() if not member.endswith(("serialization_id", "metadata.json"))
        ]
        return [_without(top.name.encode(), archive.open(member)) for member in members]
    return [_without(top.name.encode(), (top / name).open("rb"))]


def _without(identifier: bytes, file: IO[bytes]) -> str:
    """A checkpoint may hold the path of its own folder."""
    digest, rest = hashlib.sha256(), b""
    with file:
        while block := file.read(_BLOCK_BYTES):
            data = (rest + block).replace(identifier, b"\0" * len(identifier))
            digest.update(data[: -len(identifier)])
            rest = data[-len(identifier) :]
    digest.update(rest)
    return digest.hexdigest()
