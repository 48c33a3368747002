"""`assert_reproducible`, `assert_resumes` and `assert_trains_alike` in a user's own tests."""

import re
import sys

from tests.support.project import succeeded
from tests.support.resumable import PLAIN

TESTS = f"""
import pytest
TRAIN = [{sys.executable!r}, "train.py", "--output_dir", "out"]
def test_repeats(assert_reproducible):
    assert assert_reproducible(TRAIN)["steps"] == 12
@pytest.mark.cpu
def test_resumes(assert_resumes):
    assert_resumes(" ".join(TRAIN), resume_args="--resume {{checkpoint}}")
def test_unseeded(assert_reproducible):
    assert_reproducible(*TRAIN, "--fault", "unseeded")
def test_loses_its_speed(assert_resumes):
    assert_resumes(TRAIN, "--fault", "speed", resume_args=["--resume", "{{checkpoint}}"])
def test_unseen(assert_trains_alike):
    assert_trains_alike(TRAIN, TRAIN, rtol=0.1)
@pytest.mark.npu
def test_on_a_device(assert_reproducible):
    assert_reproducible(TRAIN)
"""


def test_they_fail_with_the_commands_explanation_and_skip_without_their_device(project):
    project.write("train.py", PLAIN), project.write("test_training.py", TESTS)
    hidden = {"ASCEND_RT_VISIBLE_DEVICES": "-1"}
    told = project.run(sys.executable, "-m", "pytest", "-n", "2", "-rs", env=hidden).stdout
    assert "3 failed, 2 passed, 1 skipped" in told and "npu: " in told
    assert "cause: Python's `random` has no fixed seed, first at train.py:" in told
    assert "after the resume, the curves differ first at step 5" in told
    assert "cannot compare: in run 1, the probe" in told
    assert "`deterministic=True`" in told
    shown = project.run(
        "sh", "-c", re.search(r"To see a run: (.*)", told)[1].replace(" repro ", f" {sys.executable} -m repro ")
    )
    assert "train.py" in succeeded(shown).stdout
    assert not (project.path / "out").exists() and not (project.path / ".repro").exists()
    required = project.run(sys.executable, "-m", "pytest", "-m", "npu", "--require-device", "npu", env=hidden)
    assert "1 failed" in required.stdout
