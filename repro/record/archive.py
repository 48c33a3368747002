"""A run as one zip file, which is read in place and never unpacked."""

from __future__ import annotations

import os
import re
import shutil
import zipfile
from pathlib import Path

from repro.errors import ReproError
from repro.masking.stored_log import without_tokens
from repro.record.model import Record, Run
from repro.record.objects import name_of
from repro.record.snapshot import Snapshot

FILES = (
    "run.json",
    "plan.json",
    "environment.json",
    "digests.json",
    "provenance.json",
    "code.diff",
    "log.txt",
    "log.times",
    "metrics.jsonl",
    "probe.json",
    "saved.json",
    "launches.json",
    "stacks.json",
    "resources.json",
    "series.json",
    "series.bin",
    "snapshot.json",
)
MOST_NODES = 10_000


def export(run: Run, path: Path) -> None:
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    except OSError as error:
        raise ReproError(f"cannot make {path}: {error.strerror}; name another file with -o") from None
    try:
        with open(descriptor, "wb") as file, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
            for node in run.nodes:
                folder = re.sub(r"[^\w-]", "_", os.path.basename(str(node.folder).rstrip("/")))
                if node is run.first and (snapshot := Snapshot.of(node)):
                    for digest in sorted(snapshot.digests()):
                        archive.writestr(
                            f"{folder}/objects/{name_of(digest)}", snapshot.packed(digest), zipfile.ZIP_STORED
                        )
                # The first node's code stands for the job's.
                own = FILES if node is run.first else FILES[:-1]
                for name in filter(node.has, [*own, *(stream.file for stream in node.probe.streams)]):
                    with archive.open(f"{folder}/{name}", "w", force_zip64=True) as member, node.open(name) as source:
                        if name in ("log.txt", "code.diff"):
                            member.writelines(without_tokens(source))
                        else:
                            shutil.copyfileobj(source, member)
    except BaseException as error:
        path.unlink()
        if isinstance(error, OSError):
            raise ReproError(f"cannot write {path}: {error.strerror}") from None
        raise


def open_archive(path: Path) -> Run:
    try:
        archive = zipfile.ZipFile(path)
    except OSError as error:
        raise ReproError(f"cannot read {path}: {error.strerror}", 2) from None
    except zipfile.BadZipFile:
        raise ReproError(
            f"{path} is not an archive of a run, or is cut short; make one with `repro export`", 2
        ) from None
    folders = [name.removesuffix("run.json") for name in archive.namelist() if name.endswith("/run.json")]
    if not 0 < len(folders) <= MOST_NODES:
        raise ReproError(f"{path} holds no run; make an archive with `repro export`", 2)
    return Run([Record(zipfile.Path(archive, folder)) for folder in folders])
