"""The download step: an archive, through the cache, into a folder."""

from __future__ import annotations

import dataclasses
import fcntl
import hashlib
import os
import shutil
import tempfile
import urllib.parse
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from repro import messages
from repro.errors import ReproError
from repro.masking.secrets import mask_urls
from repro.plan import Download
from repro.recipes.pglbox import transfer
from repro.recipes.pglbox.folders import OWN_PREFIX, DataFolder
from repro.recipes.pglbox.unpack import BadArchive, unpack


def download(step: Download, environ: Mapping[str, str], workdir: str) -> None:
    folder = DataFolder(step.folder)
    step = dataclasses.replace(step, url=_resolved(step.url, workdir))
    if _needs_filling(step, folder):
        if folder.is_ours() and folder.entries() and not step.overwrite:
            messages.note(f"{step.folder} was not filled from {mask_urls(step.url)}, so it is due to be replaced")
        folder.check_replaceable(step.overwrite, workdir)
        cached = _cache_folder(environ) / hashlib.sha256(os.fsencode(step.url)).hexdigest()[:32]
        # Nodes that share a file system take turns, and the later ones find the work done.
        with _locked(Path(f"{cached}.lock")):
            if _needs_filling(step, folder):
                _fill(step, folder, _archive(step.url, cached), cached)
    elif not folder.is_ours():
        advice = "; --overwrite-data replaces it with the download" if step.success_file else ""
        messages.warn(f"{step.folder} holds files that repro did not put there, so it is used as it is{advice}")
    _signal_success(step)


def _needs_filling(step: Download, folder: DataFolder) -> bool:
    if step.overwrite or not folder.entries():
        return True
    return folder.is_ours() and not folder.is_filled_from(step.url)


def _resolved(url: str, workdir: str) -> str:
    """A local archive by its one real path, however it was typed."""
    if url.startswith("file://"):
        return os.path.realpath(urllib.parse.unquote(url.removeprefix("file://")))
    return url if "://" in url else os.path.realpath(url if os.path.exists(url) else os.path.join(workdir, url))


def _archive(url: str, cached: Path) -> Path:
    if url.lower().startswith(("http://", "https://")):
        if not cached.exists():
            transfer.fetch(url, cached)
        return cached
    if not os.path.isfile(url):
        raise ReproError(f"{mask_urls(url)} is neither an http(s) URL nor a file")
    return Path(url)


def _fill(step: Download, folder: DataFolder, archive: Path, cached: Path) -> None:
    """Unpack beside the old contents, which go only once the new are whole."""
    folder.path.mkdir(parents=True, exist_ok=True)
    staging = Path(tempfile.mkdtemp(prefix=OWN_PREFIX, dir=folder.path))
    try:
        messages.note(f"unpacking into {step.folder}")
        root = unpack(archive, staging, step.archive_root)
        folder.clear()
        try:
            for entry in root.iterdir():
                if not entry.name.startswith(OWN_PREFIX):
                    entry.rename(folder.path / entry.name)
            _signal_success(step)
        except BaseException:
            folder.mark(None)
            raise
        folder.mark(step.url)
    except BadArchive as error:
        cached.unlink(missing_ok=True)
        raise ReproError(f"refusing {mask_urls(step.url)}: {error}. Nothing was unpacked") from None
    finally:
        shutil.rmtree(staging, ignore_errors=True)
        with suppress(OSError):
            folder.path.rmdir()


def _signal_success(step: Download) -> None:
    if step.success_file and not os.path.exists(step.success_file):
        Path(step.success_file).touch()


def _cache_folder(environ: Mapping[str, str]) -> Path:
    user_cache = environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    folder = Path(environ.get("REPRO_CACHE") or Path(user_cache, "repro"), "downloads")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ReproError(f"cannot make the cache {folder}: {error.strerror}; name another in REPRO_CACHE") from None
    return folder


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    with path.open("w") as lock:
        # Some cluster file systems have no locks.
        with suppress(OSError):
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                messages.note("waiting for another run's download of the same file")
                fcntl.flock(lock, fcntl.LOCK_EX)
        yield
