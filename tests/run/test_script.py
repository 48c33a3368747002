"""`repro run` on scripts that the tests wrote, which touch only their own folder."""

import signal
from pathlib import Path

import pytest

from tests.support.project import RECORDER, RETOOL, assert_refused, finish, succeeded, wait_until

TRAINER = """
import os, signal, sys, time
action = sys.argv[1]
print("training", action, flush=True)
if action == "wait":
    signal.signal(signal.SIGTERM, lambda *_: (open("signals", "a").write("x"), time.sleep(0.5), sys.exit(143)))
    open("pid.tmp", "w").write(str(os.getpid())); os.rename("pid.tmp", "pid")
    time.sleep(300)
if action == "flaky":
    action = "0" if os.path.exists("tried") else "9"
    open("tried", "w")
if action == "late":
    time.sleep(4); action = "6"
sys.exit(int(action)) if action != "crash" else os.kill(os.getpid(), signal.SIGKILL)
"""


def run(project, script, *args, **details):
    project.program("torchrun", TRAINER), project.write("train.sh", script)
    return project.repro("run", "train.sh", *args, **details)


@pytest.mark.parametrize(
    ("script", "status"),
    [
        ("torchrun 7 2>&1 | tee t.log", 7),
        ("$(which torchrun) 7 | tee t.log", 7),
        ("nohup env A=1 $HOME/bin/torchrun 7 | cat; echo done", 7),
        ("bash -c 'torchrun 7 | cat'", 7),
        ("torchrun 7 || exit 1", 7),
        ("torchrun 0; torchrun 5; torchrun 6; true", 5),
        ("torchrun crash | cat", 137),
        ("torchrun late > t.log 2>&1 &", 6),
        ("deepspeed -m t | cat", 127),
        ("torchrun 0 | tee t.log", 0),
        ("torchrun 0; exit 4", 4),
        ("until torchrun flaky; do :; done", 0),
        ("torchrun wait & until [ -e pid ]; do sleep 0.05; done; kill $!; wait; torchrun 0", 0),
        ("torchrun 0; python3 -c 'raise SystemExit(3)' || true", 0),
    ],
)
def test_the_true_exit_status(project, script, status):
    assert_refused(run(project, script), status=status)


def test_the_script_really_runs_and_the_hidden_failure_is_named(project):
    done = run(project, "#!/bin/bash\nmkdir logs\ntorchrun $1 | tee logs/t.log", "7")
    assert done.stdout == (project.path / "logs/t.log").read_text() == "training 7\n"
    assert (
        done.stderr.splitlines(keepends=True)[0]
        == "repro: error: train.sh:3: `torchrun 7` ended with status 7, though the script ended with 0\n"
    )


def test_the_trainer_gets_what_plain_bash_gives_it(project):
    project.program("torchrun", RECORDER.replace('"cwd"', '"stdin": sys.stdin.read(), "cwd"'))
    project.write("train.sh", 'set -a; A=$(which torchrun); cd ..; echo in | B="x y" torchrun "$@" ""')
    calls = []
    for done in (project.run, lambda _, *args, **details: project.repro("run", *args, **details)):
        succeeded(done("bash", "train.sh", "--format", "a b", env={"LANG": "C"}))
        calls.append(project.recorded_call())
        for name in ("_", "SHLVL", "REPRO_RUN_ID"):
            calls[-1]["env"].pop(name, None)
    assert calls[0] == calls[1]


def test_sigterm_reaches_the_trainer_once_and_leaves_no_process(project):
    project.program("torchrun", TRAINER), project.write("train.sh", "torchrun wait | tee t.log; touch went-on")
    process = project.start_repro("run", "train.sh")
    wait_until((project.path / "pid").exists)
    process.send_signal(signal.SIGTERM)
    assert finish(process).returncode == 143
    assert (project.path / "signals").read_text() == "x"
    assert not Path("/proc", (project.path / "pid").read_text()).exists()
    assert not (project.path / "went-on").exists()


def test_a_daemon_that_the_script_meant_to_leave_stays(project):
    succeeded(run(project, "(until [ -e go ]; do sleep 0.05; done; touch alive) >/dev/null 2>&1 &\ntorchrun 0"))
    project.write("go")
    wait_until((project.path / "alive").exists)


@pytest.mark.usefixtures("sandbox")
def test_a_dry_run_is_a_trace(project):
    project.write("train.sh", "touch made; torchrun t.py")
    assert "launch   train.sh:1" in succeeded(project.repro("run", "--dry-run", "train.sh")).stdout
    assert not (project.path / "made").exists()


def test_a_recipe_is_a_target_too(project):
    direct = succeeded(project.repro(*RETOOL, "--format", "json", "--env", "A=1"))
    assert project.repro("run", "--format", "json", "--env", "A=1", *RETOOL).stdout == direct.stdout


@pytest.mark.parametrize(
    "script",
    [
        "set -e; torchrun 3 || echo handled; timeout 60 torchrun 3 || echo too; if torchrun 3; then :; fi; echo end",
        "set -e; trap 'echo ERR $?' ERR; torchrun 4; echo never",
        "set -eE; trap 'echo ERR $?' ERR; f() { torchrun 4; }; f",
        "g() { :; }; f() { trap 'echo clean' RETURN; g; torchrun 0 | cat; (torchrun 0; echo in); echo after; }; f",
    ],
)
def test_traps_and_conditions_behave_as_in_plain_bash(project, script):
    assert run(project, script).stdout == project.run("bash", "train.sh").stdout


def test_other_substitutions_run_once(project):
    succeeded(run(project, 'count() { printf x >> "$HOME/n"; echo /bin; }; $(count)/true; cd "$(count)/.."'))
    assert (project.home / "n").read_text() == "xx"
