"""A full or emptied /dev/shm and a read-only store cost only the record."""

import shlex
import sys

import pytest

from tests.support.project import succeeded
from tests.support.runs import shown
from tests.support.tools import need_sandbox

REPRO = f"{sys.executable} -m repro run"
TWO_LAUNCHES = f"{sys.executable} train.py 1\n{{}}\n{sys.executable} train.py 2 | cat\nbash -c 'echo done'"


@pytest.fixture(autouse=True)
def trainer(project):
    need_sandbox("namespaces")
    project.write("train.py", "import sys; print('trained', sys.argv[1])")


def with_own_memory(project, commands, size="64m"):
    """Run them with a /dev/shm that no other process has."""
    return project.run("unshare", "-Urm", "bash", "-c", f"mount -t tmpfs -o size={size} t /dev/shm && {commands}")


def warnings_in(done):
    return [line for line in done.stderr.splitlines() if "warning" in line]


def test_the_usual_clean_up_costs_nothing(project):
    project.write("train.sh", TWO_LAUNCHES.format("rm -rf /dev/shm/*"))
    done = succeeded(with_own_memory(project, f"{REPRO} train.sh"))
    assert (done.stdout, warnings_in(done)) == ("trained 1\ntrained 2\ndone\n", [])
    assert not shown(project)["incomplete"]


def test_a_thorough_clean_up_costs_the_record_and_says_what_is_off(project):
    project.write("train.sh", TWO_LAUNCHES.format("find /dev/shm -mindepth 1 -delete"))
    done = succeeded(with_own_memory(project, f"{REPRO} --max-restarts 1 train.sh"))
    assert done.stdout == "trained 1\ntrained 2\ndone\n"
    (line,) = warnings_in(done)
    assert "--max-restarts" in line and shown(project)["incomplete"]


def test_a_quiet_trainer_is_not_taken_for_stalled_once_its_beats_are_lost(project):
    project.write("train.py", "import os, time; os.system('find /dev/shm -mindepth 1 -delete'); time.sleep(4)")
    done = succeeded(with_own_memory(project, f"{REPRO} --stall-timeout 2 {sys.executable} train.py"))
    assert "--stall-timeout" in warnings_in(done)[0]


def test_a_full_one_is_passed_by(project):
    project.write("train.sh", TWO_LAUNCHES.format(""))
    done = succeeded(with_own_memory(project, f"{{ cat /dev/zero >/dev/shm/f; {REPRO} train.sh; }}", "1m"))
    assert (done.stdout, warnings_in(done)) == ("trained 1\ntrained 2\ndone\n", [])


def test_one_that_the_job_fills_ends_nothing(project):
    project.write("train.sh", TWO_LAUNCHES.format("cat /dev/zero >/dev/shm/f"))
    done = succeeded(with_own_memory(project, f"{REPRO} train.sh"))
    assert done.stdout == "trained 1\ntrained 2\ndone\n" and "Traceback" not in done.stderr


def test_a_read_only_store_says_that_restarts_are_off(project):
    command = shlex.split(f"{REPRO} --max-restarts 1 {sys.executable} train.py 1")
    done = succeeded(project.run(*command, env={"REPRO_HOME": "/proc/none"}))
    (line,) = warnings_in(done)
    assert done.stdout == "trained 1\n" and "--max-restarts is off" in line
