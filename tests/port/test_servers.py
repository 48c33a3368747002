"""A server in the background, which the script stops after its trainer."""

import json
import os
import signal
from pathlib import Path

import pytest

from repro.api import Context, ReproError, Script
from repro.port.porting import Refusal
from tests.support.porting import NOTING, mistranslate, planned, port_of, ported, really_run
from tests.support.project import assert_refused, launches, succeeded

pytestmark = [pytest.mark.usefixtures("sandbox"), pytest.mark.slow]
SERVER = """
import os, time
open("draft", "w").write(str(os.getpid()))
os.rename("draft", "up")
time.sleep(40)
open("outlived", "w")
"""
TRAIN = "python train.py --await up $MORE\n"


def with_a_server(project, start, stop):
    project.program("swift", SERVER), project.program("redis-server", SERVER)
    return f'MORE=""\n{start} &\nPID=$!\necho "server $PID"\n{TRAIN}{stop}\n'


def assert_server_was_stopped(project):
    stat = Path(f"/proc/{(project.path / 'up').read_text()}/stat")
    assert not (project.path / "outlived").exists() and (not stat.exists() or ") Z" in stat.read_text())


@pytest.mark.parametrize(
    ("start", "stop"),
    [
        ("swift deploy", "kill $PID"),
        ("A=1 nohup swift deploy > server.log 2>&1", "kill -9 $! || true"),
        ("swift deploy", 'pkill -P "$PID"\nsleep 0.3'),
        ("redis-server", "kill $PID\nwait $PID 2>/dev/null\necho done"),
        ("A=1 redis-server >/dev/null 2>&1", "echo $PID > id\nkill $(cat id)"),
    ],
)
def test_the_server_is_stopped_by_its_id(project, start, stop):
    assert "script.job_id()" in ported(project, with_a_server(project, start, stop))
    done, calls = really_run(project)
    assert calls == ["train.py --await up"] and succeeded(done).stdout.split()[1].isdigit()
    assert_server_was_stopped(project)


@pytest.mark.parametrize("stop", ["kill $PID", "pkill -f 'swift deploy {}'"])
def test_a_failed_trainer_does_not_wait_for_its_server(project, stop):
    mark = f"only-{os.getpid()}"
    ported(project, with_a_server(project, f"swift deploy {mark} > server.log", stop.format(mark)))
    assert_refused(really_run(project, "--more=--fail")[0], "train.py", status=3)
    assert_server_was_stopped(project)


def test_an_unported_script_may_stop_its_server_through_pkill(project):
    project.write("train.sh", with_a_server(project, "swift deploy", "pkill -P $PID\nsleep 0.3"))
    project.program("python", NOTING)
    succeeded(project.repro("run", "--no-check", "train.sh"))


def test_jobs_are_waited_for_one_by_one(project):
    script = """
        HELPER=true
        pids=()
        for name in a b; do
          python $name.py --write $name x 2>&1 | tee $name.log &
          pids+=($!)
        done
        { echo checking; $HELPER; } &
        for pid in "${pids[@]}" $!; do wait $pid || exit 1; done
        python last.py --await a
    """
    ported(project, script)
    done, calls = really_run(project)
    assert calls[2:] == ["last.py --await a"] and "b.py" in succeeded(done).stdout
    done, calls = really_run(project, "--helper", "false")
    assert done.returncode and len(calls) == 2


def test_a_dry_run_shows_which_job_is_meant(project):
    ported(project, with_a_server(project, "swift deploy", "pkill -P $PID"))
    steps = planned(project)["steps"]
    assert steps[0] == {"kind": "background", "job": 1} and steps[-1]["argv"] == ["pkill", "-P", "<job-1>"]


def test_the_proof_tells_two_servers_apart(project, monkeypatch):
    mistranslate(monkeypatch, "a=a", "a=b")
    with pytest.raises(Refusal, match=r"job after launch 1.*job after launch 2"):
        port_of(project, "python a.py &\na=$!\npython b.py &\nb=$!\necho $b\npython t.py\nkill $a")


def test_an_id_is_refused_once_its_job_has_ended(project):
    script = Script("train", Context(project.path, project.env))
    assert script.job_id() == ""
    with script.background():
        script.run(["server"])
    job = script.job_id()
    script.wait()
    with pytest.raises(ReproError, match="after wait"):
        script.run(["rm", "-r", f"/tmp/{job}"])


@pytest.mark.parametrize("start", ["no-such-server > s.log", "no-such-server", "bash serve.sh", "./serve.sh > s.log"])
def test_a_server_that_is_no_launch_ports(project, start):
    project.write("serve.sh", "#!/bin/bash\necho up").chmod(0o755)
    assert "script.job_id()" in ported(project, f"{start} &\nPID=$!\npython t.py\nkill $PID")


def test_a_launch_that_outlives_its_killed_job_is_not_awaited(project):
    project.write("serve.sh", "swift deploy\necho ended")
    ported(project, with_a_server(project, "bash serve.sh >/dev/null 2>&1", "kill $PID"))
    succeeded(really_run(project)[0])
    assert not (project.path / "outlived").exists()
    os.kill(int((project.path / "up").read_text()), signal.SIGKILL)


def test_a_traced_server_counts_as_alive_until_it_is_polled(project):
    script = """
        python serve.py &
        PID=$!
        wait $PID
        kill -0 $PID || exit 1
        python train.py
        while kill -0 $PID; do sleep 1; done
        python last.py
    """
    project.write("train.sh", script)
    plan = json.loads(succeeded(project.repro("trace", "--format", "json", "train.sh")).stdout)
    assert len(launches(plan)) == 3 and len(plan["steps"]) == 4


def test_a_last_wait_gives_the_status(project):
    ported(project, "HELPER=true\n$HELPER &\nPID=$!\npython t.py\nwait $PID\n# The end.")
    assert [really_run(project, "--helper", name)[0].returncode for name in ("true", "false")] == [0, 1]
