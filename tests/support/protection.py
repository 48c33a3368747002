"""Old kernels and plain users, and the proof that no file has changed."""

import ctypes
import importlib.util
import os
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.project import ROOT
from tests.support.tools import need, need_sandbox

NOBODY = 65534


def state_of(folder):
    return {
        path: (path.lstat()[:7], path.lstat().st_mtime_ns, path.is_file() and path.read_bytes())
        for path in folder.rglob("*")
    }


def refusing(*numbers):
    """A filter such as Docker's, under which these x86-64 system calls fail."""
    if os.uname().machine != "x86_64":
        pytest.skip("the test's filter is written for x86-64")
    program = [
        (0x20, 0, 0, 0),
        *(part for n in numbers for part in ((0x15, 0, 1, n), (0x06, 0, 0, 0x50001))),
        (0x06, 0, 0, 0x7FFF0000),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *instruction) for instruction in program))

    def install():
        libc = ctypes.CDLL(None)
        assert libc.prctl(38, *map(ctypes.c_ulong, (1, 0, 0, 0))) == 0
        assert libc.prctl(22, ctypes.c_ulong(2), struct.pack("HP", len(program), ctypes.addressof(code))) == 0

    return install


UNSHARE, LANDLOCK = 272, 444


def at_level(level):
    """For Popen: a kernel on which this is the strongest level."""
    if level != "partial":
        need_sandbox({"overlay": "namespaces"}.get(level, level))
    absent = {"overlay": (), "landlock": (UNSHARE,), "partial": (UNSHARE, LANDLOCK)}[level]
    return {"preexec_fn": refusing(*absent)} if absent else {}


def users_files(project):
    """All in the home folder but the store, without the dates of the folders."""
    state = state_of(project.home)
    return {path: path.is_dir() or one for path, one in state.items() if ".repro" not in path.parts}


def for_a_plain_user(folder):
    """A Python that any user can run, a PYTHONPATH for it, and the arguments of Popen that start it as one."""
    if os.geteuid():
        return sys.executable, str(ROOT), {}
    shutil.copytree(ROOT / "repro", folder / "repro")
    for name in ("yaml", "tree_sitter", "tree_sitter_bash", "shellingham", "tomli"):
        if spec := importlib.util.find_spec(name):
            shutil.copytree(Path(spec.origin).parent, folder / name)
    subprocess.run(["chmod", "-R", "a+rX", folder], check=True)
    user = {"user": NOBODY, "group": NOBODY, "extra_groups": []}

    def works(python):
        try:
            return not subprocess.run(
                [python, "-c", "import tree_sitter_bash, tree_sitter"], cwd=folder, **user
            ).returncode
        except OSError:
            return False

    python = next(filter(works, (sys.executable, "/usr/bin/python3")), None)
    return need(python, "no Python of this version can be run by a plain user"), str(folder), user
