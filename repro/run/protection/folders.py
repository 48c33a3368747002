"""The folders that a protected run may really write to: the libraries' caches, and a temporary one of its own."""

from __future__ import annotations

import os
import shutil
import stat
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path

from repro.compat.paths import is_under

DEVICES = ("/dev", "/proc", "/sys")
_IN_HOME = (".cache", ".triton", ".nv", ".keras", ".paddlenlp", ".cupy", "ascend/log")
_CACHE_VARIABLES = (
    *("XDG_CACHE_HOME", "HF_HOME", "HF_HUB_CACHE", "HF_DATASETS_CACHE", "HF_MODULES_CACHE", "HF_XET_CACHE"),
    *("HUGGINGFACE_HUB_CACHE", "TRANSFORMERS_CACHE", "MODELSCOPE_CACHE", "TORCH_HOME", "TORCH_EXTENSIONS_DIR"),
    *("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH", "NUMBA_CACHE_DIR", "VLLM_CACHE_ROOT"),
    *("ASCEND_CACHE_PATH", "PIP_CACHE_DIR", "UV_CACHE_DIR", "WANDB_CACHE_DIR", "PYTHONPYCACHEPREFIX"),
)
_MOST_STAGED = 1000
_LEFT_BY_LIBRARIES = ("torchinductor_", "torchelastic_", "ray", "tmp", "pymp-", "repro-")


@contextmanager
def caches(environ: Mapping[str, str], workdir: str) -> Iterator[list[str]]:
    """One that is missing is made, since a library could not make it, and is removed again if it stays empty."""
    home = os.path.realpath(environ.get("HOME") or os.path.expanduser("~"))
    named = [*(f"{home}/{name}" for name in _IN_HOME), *(environ.get(name, "") for name in _CACHE_VARIABLES)]
    folders = {os.path.realpath(os.path.join(workdir, folder)) for folder in named if folder}
    # `HF_HOME=/data` or `TORCH_HOME=.` must not open the user's own files.
    folders = {one for one in folders if not any(is_under(own, one) for own in (workdir, home, tempfile.gettempdir()))}
    made = []
    for folder in sorted(folders):
        with suppress(OSError):
            os.mkdir(folder)
            made.append(folder)
    try:
        yield sorted(filter(os.path.isdir, folders))
    finally:
        for folder in reversed(made):
            with suppress(OSError):
                os.rmdir(folder)


@contextmanager
def temporary_folder(environ: Mapping[str, str]) -> Iterator[str]:
    """A scheduler's TMPDIR may hold the job's data, so its entries are linked in."""
    folder = os.path.realpath(tempfile.mkdtemp(prefix="repro-"))
    with suppress(OSError, KeyError), os.scandir(environ["TMPDIR"]) as entries:
        for entry in islice(entries, _MOST_STAGED):
            if not entry.name.startswith(_LEFT_BY_LIBRARIES):
                os.symlink(os.path.abspath(entry), f"{folder}/{entry.name}")
    try:
        yield folder
    finally:
        remove_tree(folder)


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
