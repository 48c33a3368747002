"""Reading a small file that a user named."""

from __future__ import annotations

from pathlib import Path

from repro.errors import ReproError


def read_limited(path: Path, limit: int) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(limit + 1)
    except OSError as error:
        raise ReproError(f"cannot read {path}: {error.strerror}") from None
    if len(content) > limit:
        raise ReproError(f"{path} is over the limit of {limit / 2**20:.3g} MiB; is it the right file?")
    return content


def read_shell_file(path: Path, limit: int) -> bytes:
    text = read_limited(path, limit)
    # Further on, a script may carry a binary payload.
    if b"\0" in text[:4096]:
        raise ReproError(f"{path} is binary or UTF-16, which bash cannot read; save it as UTF-8")
    return text
