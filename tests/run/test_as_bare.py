"""Made-up jobs end under `repro run` as they do without it: in their status, their files and their survivors."""

import json
import os
import random
import signal
import sys

import pytest

from repro.record.processes import process_start
from tests.support.project import Project, default_signals, wait_until

pytestmark = pytest.mark.slow
SEEDS = range(int(os.environ.get("REPRO_TEST_SEEDS", 24)))
SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGALRM)
# Each child notes its id, and ends once `go` is there.
CHILD = "echo $$ >{0}.draft; mv {0}.draft {0}.pid; until [ -e go ]; do sleep 0.05; done; echo done >{0}.done"
JOB = """
import argparse, json, multiprocessing, os, random, signal, subprocess, sys, time
job = json.load(open("job.json"))
if job["pool"] and __name__ == "__main__":
    parser = argparse.ArgumentParser()
    with multiprocessing.get_context(job["pool"]).Pool(1) as pool:
        shipped = [os.posix_spawn, os.execve, subprocess.Popen, random.seed, argparse.ArgumentParser.parse_args]
        open("pool", "w").write(repr([pool.apply(callable, [one]) for one in shipped]))

def on_signal(number, _):
    with open("signals", "a") as file:
        file.write(f"{number}\\n")
    time.sleep(0.6)
    print("saving", flush=True)
    open("checkpoint", "w").write("whole")
    if job["handler"] == "exits":
        sys.exit(job["status"])

if __name__ == "__main__":
    for name, (how, script) in job["children"].items():
        words = ["nohup", "sh", "-c", script] if how == "nohup" else ["sh", "-c", script]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        subprocess.Popen(words, start_new_session=how == "session", **quiet)
        while not os.path.exists(f"{name}.pid"):
            time.sleep(0.01)
    if job["handler"]:
        signal.signal(job["signal"], signal.SIG_IGN if job["handler"] == "ignores" else on_signal)
    open("draft", "w").write(str(os.getpid()))
    os.rename("draft", "trainer")
    time.sleep(1.5 if job["to"] else 0)
    open("model", "w").write("trained")
    if job["status"] < 0:
        os.kill(os.getpid(), -job["status"])
    sys.exit(job["status"])
"""


def made_up(seed):
    chance = random.Random(seed)
    kinds = chance.choices(["plain", "session", "nohup"], k=chance.randint(0, 3))
    job = {
        "children": {f"child{n}": (how, CHILD.format(f"child{n}")) for n, how in enumerate(kinds)},
        "pool": chance.choice([None, None, "fork", "spawn"]),
        "handler": chance.choice([None, "exits", "exits", "goes on", "ignores"]),
        "signal": chance.choice(SIGNALS),
        "to": chance.choice([None, "process", "group", "group"]),
        "status": chance.choice([0, 0, 1, 3, 130, -signal.SIGKILL]),
        "script": chance.choice([None, None, "{}", "exec {}", "{} >log 2>&1; exit", "{} & wait $!"]),
    }
    # A `repro` that is killed takes its launches with it, where a script that is killed leaves them.
    if job["to"] == "process" and job["script"] not in (None, "exec {}"):
        job["to"] = "group"
    job["status"] = abs(job["status"]) if job["handler"] == "exits" else job["status"]
    return job


def ending_of(folder, job, prefix):
    folder.mkdir()
    project = Project(folder)
    project.write("job.py", JOB)
    project.write("job.json", json.dumps(job))
    command = [sys.executable, "job.py"]
    if job["script"]:
        project.write("job.sh", job["script"].format(" ".join(command)))
        command = ["bash", "job.sh"]
    with open(folder / "output", "w") as output:
        details = {"stdout": output, "stderr": output, "start_new_session": True, "preexec_fn": default_signals}
        process = project.start(*prefix, *command, **details)
    try:
        wait_until((project.path / "trainer").exists)
        if job["to"]:
            (os.kill if job["to"] == "process" else os.killpg)(process.pid, job["signal"])
        code = process.wait(60)
        wait_until(lambda: not is_running(project.path / "trainer"))
        survivors = [path.stem for path in sorted(project.path.glob("*.pid")) if is_running(path)]
    finally:
        project.write("go")
    wait_until(lambda: not any(map(is_running, project.path.glob("*.pid"))))
    files = {path.name: path.read_text() for path in project.path.iterdir() if is_a_result(path)}
    return 128 - code if code < 0 else code, files, survivors


def is_running(pid_file):
    return bool(process_start(int(pid_file.read_text())))


def is_a_result(path):
    """A log may hold a traceback, which names its folder."""
    return path.is_file() and path.suffix != ".pid" and path.name not in ("trainer", "log")


@pytest.mark.parametrize("seed", SEEDS)
def test_a_job_ends_as_it_would_without_repro(tmp_path, seed):
    job = made_up(seed)
    bare = ending_of(tmp_path / "bare", job, [])
    watched = ending_of(tmp_path / "watched", job, [sys.executable, "-m", "repro", "run"])
    assert watched == bare, f"{job}\n{(tmp_path / 'watched/output').read_text()}"
