"""The record stays truthful, and the training alive, whatever goes wrong around them."""

import json
import os
import pty
import resource
import shutil
import signal
import sys
from pathlib import Path

import pytest

from tests.support.project import DATA, assert_refused, default_signals, finish, succeeded, wait_until
from tests.support.runs import listed, shown, stored, train, training_project
from tests.support.tools import need_package

# Like torchrun, it has a worker in another session. That one ignores SIGTERM.
WAITS = """
import os, signal, subprocess, time
ignoring = lambda: signal.signal(signal.SIGTERM, signal.SIG_IGN)
worker = subprocess.Popen(["/bin/sleep", "300"], env={"RANK": "1"}, start_new_session=True, preexec_fn=ignoring).pid
time.sleep(0.3)
print("step 1 loss 2.5", flush=True)
open("pids.tmp", "w").write(f"{os.getpid()} {worker}"), os.rename("pids.tmp", "pids")
time.sleep(300)
"""


def start(project, source, *options, **details):
    project.write("train.py", source), project.write("train.sh", f"{sys.executable} train.py")
    return project.start_repro("run", *options, "train.sh", **details)


def survivors(project):
    states = [Path(f"/proc/{pid}/stat") for pid in (project.path / "pids").read_text().split()]
    return [state for state in states if state.exists() and ") Z" not in state.read_text()]


@pytest.mark.parametrize(
    ("number", "status"),
    [(signal.SIGINT, "stopped"), (signal.SIGTERM, "stopped"), (signal.SIGHUP, "stopped"), (signal.SIGKILL, "killed")],
)
def test_after_a_signal_no_worker_is_left_and_the_record_is_true(project, number, status):
    process = start(project, WAITS, "--grace", "0", preexec_fn=default_signals, start_new_session=True)
    wait_until((project.path / "pids").exists)
    assert shown(project)["status"] == "running"
    os.killpg(process.pid, number)
    finish(process)
    assert survivors(project) == []
    assert (shown(project)["status"], shown(project)["last_loss"]) == (status, "2.5")


def test_when_the_inner_process_is_killed_the_launches_end(project):
    process = start(project, WAITS.replace("signal.SIG_IGN", "signal.SIG_DFL"))
    wait_until(lambda: (project.path / "pids").exists() and stored(project, "log.txt").read_text())
    os.kill(json.loads(stored(project, "run.json").read_text())["process"]["pid"], signal.SIGKILL)
    assert finish(process).returncode == 137
    wait_until(lambda: survivors(project) == [])
    assert (shown(project)["status"], shown(project)["metrics"][0]["loss"]) == ("lost", 2.5)


def test_a_silent_run_is_ended_and_a_talking_one_is_not(project):
    talks = "import time\nfor _ in range(8): print('.'), time.sleep(0.4)\n"
    assert_refused(
        finish(start(project, talks + "time.sleep(300)", "--stall-timeout", "2")), "no output for 2 s", status=124
    )
    assert shown(project)["status"] == "stalled" and stored(project, "log.txt").read_text().count(".\n") == 8


def test_the_first_real_error_among_real_ranks(project, next_port):
    need_package("torch")
    source = """
import os, torch, torch.distributed as dist
dist.init_process_group("gloo")
if dist.get_rank() == 1:
    raise ValueError("row 17 is empty")
dist.all_reduce(torch.ones(1))
"""
    project.write("train.py", source)
    project.write(
        "train.sh",
        f"{sys.executable} -m torch.distributed.run --nproc_per_node 2 --master_port {next_port()} train.py | cat",
    )
    assert project.repro("run", "train.sh").returncode == 1
    error = shown(project)["error"]
    assert (error["rank"], error["message"]) == (1, "ValueError: row 17 is empty")
    assert "rank 1:" in project.repro("show").stdout


def test_a_killed_worker_is_named(project):
    report = (
        "E1225 api.py:869] failed (exitcode: -9) local_rank: 3 (pid: 7)\\nTraceback "
        "(most recent call last):\\nChildFailedError: "
    )
    finish(start(project, f"raise SystemExit('RuntimeError: Connection closed by peer\\n{report}')"))
    assert shown(project)["error"]["message"] == "local rank 3 was killed by signal 9"


def test_a_store_that_cannot_be_written_only_warns(project):
    done = succeeded(training_project(project).repro("run", "train.sh", env={"REPRO_HOME": "/proc/none"}))
    assert "step 8" in done.stdout and done.stderr.count("warning: cannot write") == 1


def test_a_full_disk_only_warns(project):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    done = succeeded(finish(start(project, "print('x' * 300_000); print('done')", preexec_fn=limit_files)))
    assert done.stdout.endswith("done\n") and "its record is incomplete" in done.stderr
    assert shown(project)["status"] == "succeeded"


def test_a_closed_pipe_binary_output_progress_bars_and_a_huge_line(project):
    source = r"""
import os
os.write(1, bytes(range(256)) + b"\n 10%|#\r 20%|##\rstep 1 loss 3.5\n")
for _ in range(100):
    print("loss " * 200_000, end="", flush=True)
print("\nstep 2 loss 2.5")
"""
    with start(project, source) as process:
        process.stdout.close()
        assert process.wait(120) == 0
    assert stored(project, "log.txt").stat().st_size > 10**8
    assert [point["loss"] for point in shown(project)["metrics"]] == [3.5, 2.5]
    stored(project, "log.txt").unlink()


def test_a_trainer_still_sees_a_terminal(project):
    reader, writer = pty.openpty()
    succeeded(finish(start(project, "import os; print(os.isatty(1), os.isatty(2))", stdout=writer)))
    assert os.read(reader, 100) == b"True False\r\n"
    assert stored(project, "log.txt").read_text() == "True False\n"


def test_a_daemon_that_writes_after_the_run_is_not_broken(project):
    project.write("train.sh", "(until [ -e go ]; do sleep 0.05; done; echo late; touch alive) &")
    process = project.start_repro("run", "train.sh")
    assert process.wait(60) == 0
    project.write("go")
    assert finish(process).stdout == "late\n" and (project.path / "alive").exists()


@pytest.mark.parametrize(
    ("content", "told"),
    [('{"format": 1, "id"', "damaged"), ("[]", "damaged"), ('{"format": 1}', "damaged"), ('{"format": 2}', "upgrade")],
)
def test_a_record_that_does_not_open_is_named_and_hides_no_other(project, content, told):
    good = train(training_project(project))
    project.write(".repro/runs/20200101-000000-abcdef/run.json", content)
    assert_refused(project.repro("runs"), good, "20200101-000000-abcdef", told, status=0)
    assert_refused(project.repro("show", "20200101"), told, status=2)


@pytest.mark.parametrize("name", ["plan.json", "provenance.json", "metrics.jsonl", "environment.json"])
def test_a_damaged_file_is_named(project, name):
    shutil.copytree(DATA / "record-format-1", project.path / "copy")
    project.write(f"copy/{name}", "{]")
    assert_refused(project.repro("diff", "copy", DATA / "record-format-1"), "damaged", name, status=2)


def test_a_stored_record_of_format_1_opens_whole(project):
    shutil.copytree(DATA / "record-format-1", project.path / ".repro/runs/20261225-120000-0a1b2c")
    run = shown(project, "0a1b2c")
    assert (run["status"], run["target"], len(run["metrics"]), run["packages"]["torch"]) == (
        "succeeded",
        "train.sh",
        8,
        "2.13.0",
    )
    assert run["inputs"]["--data"]["kind"] == "full" and run["code"]["changed"] and len(listed(project)["runs"]) == 1
    succeeded(project.repro("diff", "last", "last")), succeeded(project.repro("report", "last"))
