"""The folders that a protected run may really write to: the named caches, and a temporary one of its own."""

from __future__ import annotations

import os
import pwd
import re
import shutil
import stat
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from glob import escape, glob
from itertools import islice
from pathlib import Path

from repro.compat.paths import is_under
from repro.probe.caches import HUB_VARIABLES, hf_home, home_of, named_caches

DEVICES = ("/dev", "/proc", "/sys")
_MOST_STAGED, _MOST_LINKED = 1000, 20_000
_LEFT_BY_LIBRARIES = ("torchinductor_", "torchelastic_", "ray", "tmp", "pymp-", "repro-", ".repro-")
_IN_A_HUB_CACHE = ("models--", "datasets--", "spaces--", "kernels--", "version", "tmp", "CACHEDIR.TAG", "blobs", ".")


@contextmanager
def caches(environ: Mapping[str, str], workdir: str) -> Iterator[list[str]]:
    """Yield those that stay open. One that is missing is made, since a library could not make it, and removed again."""
    home = os.path.realpath(home_of(environ))
    folders = {os.path.realpath(os.path.join(workdir, one)) for one in (*named_caches(environ), _of_inductor(environ))}
    # `TRITON_CACHE_DIR=.` or `HF_HUB_CACHE=/data` must not open the user's own files.
    folders = {one for one in folders if not any(is_under(own, one) for own in (workdir, home, tempfile.gettempdir()))}
    named_hubs = {os.path.realpath(os.path.join(workdir, environ[name])) for name in HUB_VARIABLES if name in environ}
    folders -= {folder for folder in named_hubs if _holds_more_than_downloads(folder)}
    made = []
    for folder in sorted({str(part) for one in folders for part in (one, *Path(one).parents)}):
        with suppress(OSError):
            os.mkdir(folder)
            made.append(folder)
    try:
        yield sorted(filter(os.path.isdir, folders))
    finally:
        for folder in reversed(made):
            with suppress(OSError):
                os.rmdir(folder)


def _holds_more_than_downloads(folder: str) -> bool:
    with suppress(OSError):
        return not all(name.startswith(_IN_A_HUB_CACHE) for name in os.listdir(folder))
    return False


def _of_inductor(environ: Mapping[str, str]) -> str:
    """Return its cache where no variable names one."""
    user = next(filter(None, map(environ.get, ("LOGNAME", "USER", "LNAME", "USERNAME"))), f"uid_{os.getuid()}")
    with suppress(KeyError):
        user = pwd.getpwuid(os.getuid()).pw_name if user.startswith("uid_") else user
    return os.path.join(environ.get("TMPDIR") or "/tmp", "torchinductor_" + re.sub(r'[\\/:*?"<>|]', "_", user))


@contextmanager
def temporary_folder(environ: Mapping[str, str]) -> Iterator[str]:
    """A scheduler's TMPDIR may hold the job's data, so its entries are linked in. So is Inductor's cache."""
    folder = os.path.realpath(tempfile.mkdtemp(prefix="repro-"))
    with suppress(OSError, KeyError), os.scandir(environ["TMPDIR"]) as entries:
        for entry in islice(entries, _MOST_STAGED):
            if not entry.name.startswith(_LEFT_BY_LIBRARIES):
                os.symlink(os.path.abspath(entry), f"{folder}/{entry.name}")
    if os.path.isdir(compiled := os.path.abspath(_of_inductor(environ))):
        os.symlink(compiled, f"{folder}/{os.path.basename(compiled)}")
    try:
        yield folder
    finally:
        remove_tree(folder)


def own_datasets_cache(environ: Mapping[str, str], temporary: str) -> dict[str, str]:
    """Return the variable for a cache of links to the user's. `datasets` writes there even to read, to take a lock."""
    real, own = environ.get("HF_DATASETS_CACHE") or f"{hf_home(environ)}/datasets", f"{temporary}/.datasets"
    os.mkdir(own)
    real = os.path.realpath(real)
    if os.path.isdir(downloads := os.path.realpath(f"{hf_home(environ)}/datasets/downloads")):
        os.symlink(downloads, f"{own}/downloads")
    tops = (entry for entry in glob(f"{escape(real)}/*/") if not entry.endswith("/downloads/"))
    paths = (os.path.join(folder, name) for top in tops for folder, _, names in os.walk(top) for name in names)
    for path in islice((path for path in paths if not path.endswith(".lock")), _MOST_LINKED):
        os.makedirs(os.path.dirname(link := own + path.removeprefix(real)), exist_ok=True)
        os.symlink(path, link)
    return {"HF_DATASETS_CACHE": own}


def remove_tree(top: str | Path) -> None:
    """Also where a folder's mode forbids it, as in an overlay's work folder."""
    for folder, inner, _ in os.walk(top):
        for name in inner:
            open_up(os.path.join(folder, name))
    shutil.rmtree(top, ignore_errors=True)


def open_up(folder: str) -> None:
    with suppress(OSError):
        mode = os.lstat(folder).st_mode
        if stat.S_ISDIR(mode) and mode & stat.S_IRWXU != stat.S_IRWXU:
            os.chmod(folder, mode | stat.S_IRWXU)
