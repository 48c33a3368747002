"""The inputs that a trainer really opened, whether or not a flag names them."""

from __future__ import annotations

import hashlib
import os
import tempfile
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from repro.launch.configs.files import ending_of
from repro.masking.secret_names import is_private_file
from repro.provenance.file_digests import fingerprint

MOST_OBSERVED = 2000
_ROLES = {".py": "code", **dict.fromkeys((".yaml", ".yml", ".toml"), "config")}


def observed_inputs(
    events: Iterable[Mapping[str, Any]],
    known: Collection[str],
    workdir: str,
    cache: Path | None,
    real: Callable[[str], str],
) -> dict[str, dict[str, Any]]:
    """By their paths from the workdir. `known` are the files and folders that are covered, or are not inputs."""
    first = {event["path"]: event for event in reversed(list(events))}
    folders = [real(path) for path, event in first.items() if "bytes" not in event]
    covered = tuple(f"{path}/" for path in known)
    inside = tuple(f"{path}/" for path in folders)
    entries: dict[str, dict[str, Any]] = {}
    for path in sorted(first):
        shown = real(path)
        if f"{shown}/".startswith(covered) or shown.startswith(inside) or is_private_file(shown):
            continue
        if len(entries) < MOST_OBSERVED and not _is_temporary(path, workdir):
            role = _ROLES.get(ending_of(path), "data")
            entries[shown.removeprefix(f"{workdir}/")] = {
                "role": role,
                "path": shown,
                **_as_read(path, first[path], cache),
            }
    return entries


def _is_temporary(path: str, workdir: str) -> bool:
    """Such as a compiler's cache, or a launcher's file for one run."""
    top = tempfile.gettempdir() + "/"
    is_ours = path.startswith(top) and not f"{workdir}/".startswith(
        top + path.removeprefix(top).partition("/")[0] + "/"
    )
    names = ("tmp", "torch", "ray", "pymp-", "repro-")
    return is_ours and (path.removeprefix(top).startswith(names) or top.split("/")[-2].startswith("repro-"))


def _as_read(path: str, event: Mapping[str, Any], cache: Path | None) -> dict[str, Any]:
    entry = fingerprint(path, cache)
    if "bytes" not in event or (entry.get("bytes"), entry.get("modified")) == (event["bytes"], event["modified"]):
        return entry
    # It was edited or deleted during the run, so its content now is not what was read.
    digest = hashlib.sha256(os.fsencode(f"{event['bytes']} {event['modified']}")).hexdigest()
    return {"kind": "replaced", "digest": digest, "bytes": event["bytes"], "modified": event["modified"]}


def observed_again(recorded: Mapping[str, Mapping[str, Any]], cache: Path | None) -> dict[str, dict[str, Any]]:
    return {
        name: {"role": one.get("role"), "path": one.get("path"), **fingerprint(str(one.get("path")), cache)}
        for name, one in recorded.items()
    }
