"""The README's pytest line, in the checkout's own folder of examples."""

import shutil
import sys

import pytest

from tests.support.project import ROOT, succeeded
from tests.support.tools import need_package


@pytest.mark.cpu
def test_it_passes_below_the_checkouts_own_settings(project):
    need_package("torch")
    shutil.copy(ROOT / "pyproject.toml", project.path)
    folder = shutil.copytree(ROOT / "examples", project.path / "examples", ignore=shutil.ignore_patterns(".*"))
    env = {"PATH": f"{sys.prefix}/bin:{project.env['PATH']}"}
    assert "1 passed" in succeeded(project.run(sys.executable, "-m", "pytest", "-q", cwd=folder, env=env)).stdout
