"""Things outside the checkout that some tests need."""

import functools
import importlib.util
import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from repro.errors import ReproError
from repro.trace.attempt import attempt
from repro.trace.setup import Setup
from tests.support.project import ROOT


def need(present, reason):
    """Skip, or fail where REPRO_TEST_NO_SKIPS says that everything has been installed."""
    if not present:
        (pytest.fail if os.environ.get("REPRO_TEST_NO_SKIPS") else pytest.skip)(reason)
    return present


def need_program(name, path=None):
    return need(shutil.which(name, path=path), f"{name} is not on PATH")


def need_package(name):
    need(importlib.util.find_spec(name), f"{name} is not installed")


def shared_folder():
    return Path(
        need(os.environ.get("REPRO_SHARED"), "REPRO_SHARED does not name the folder with the originals")
    ).resolve()


@functools.cache
def oracle():
    """The sandbox in which the original scripts may run."""
    spec = importlib.util.spec_from_file_location("oracle", shared_folder() / "reference/oracle.py")
    need_program("bwrap")
    module = sys.modules["oracle"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def upstream(name):
    """An environment or package that `make upstream` installs."""
    folder = ROOT / ".venv-upstream" / name
    need((folder / ".installed").exists(), f"{name} is not installed; run `make upstream`")
    return folder


@functools.cache
def _sandbox_refusal(level):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "empty.sh").touch()
        try:
            attempt(Setup("empty.sh", (), Path(folder), {}, sandbox=level))
        except ReproError as error:
            return str(error)
    return None


def need_sandbox(level="auto"):
    need(not _sandbox_refusal(level), _sandbox_refusal(level))
    return level
