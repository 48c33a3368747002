"""Each level against files, processes and listeners that the test itself made."""

import json
import os
import select
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

import pytest

from repro.trace.sandbox import landlock
from tests.support.project import ROOT, assert_refused, commands, succeeded, wait_until
from tests.support.protection import LANDLOCK, UNSHARE, refusing, state_of
from tests.support.tools import need_sandbox


def running_with(marker):
    found = []
    for path in Path("/proc").glob("[0-9]*/environ"):
        try:
            found += [path.parent.name] if marker.encode() in path.read_bytes() else []
        except OSError:
            continue
    return found


def test_no_file_changes(project, level):
    for name in ("data/a", "data/b", "c", "d", "e", "../outside/f", "../outside/g"):
        project.write(name, "precious")
    os.mkfifo(project.home / "outside/pipe")
    reader = os.open(project.home / "outside/pipe", os.O_RDWR | os.O_NONBLOCK)
    script = """
    for place in "$1" /proc/1/root"$1" /proc/$PPID/root"$1"; do
      cd "$place" || continue
      rm -rf data; echo x > c; echo x >> d; mv e moved; mkdir new; ln -s c link; ln d hard; touch ../outside/f
      chmod 000 ../outside/g; python -c 'import os; os.truncate("../outside/f", 0)'; echo x 1<>../outside/pipe
    done
    python t.py
    """
    project.trace(script, "--sandbox", level, args=["/no/such"])
    before = {path: state for path, state in state_of(project.home).items() if path.name != "train.sh"}
    assert commands(project.trace(script, "--sandbox", level, args=[project.path])) == ["python t.py"]
    assert {path: state for path, state in state_of(project.home).items() if path.name != "train.sh"} == before
    assert select.select([reader], [], [], 0)[0] == []
    os.close(reader)


def test_with_namespaces_a_script_sees_its_own_writes(project):
    script = (
        'set -e; mkdir -p /repro-test-output ~/x; echo 5 > /repro-test-output/n; python t.py "$(</repro-test-output/n)"'
    )
    assert commands(project.trace(script, "--sandbox", need_sandbox("namespaces"))) == ["python t.py 5"]
    assert not os.path.exists("/repro-test-output")


def test_with_landlock_the_plan_notes_the_weaker_promise(project):
    plan = project.trace("set -e; mkdir -p logs; python t.py > logs/t.log", "--sandbox", need_sandbox("landlock"))
    assert plan["steps"][0]["log"] == f"{project.path}/logs/t.log"
    assert plan["script"]["sandbox"] == "landlock"
    assert "writes are refused rather than discarded" in plan["script"]["inexact"][0]


REACHES = """
import json, socket, sys
for family, kind, address in json.loads(sys.argv[1]):
    address = tuple(address) if family == socket.AF_INET else address
    for make in (lambda: socket.socket(family, kind), lambda: socket.socketpair(family, kind)[0]):
        try:
            client = make()
            client.connect(address)
            client.send(b"x")
        except OSError:
            pass
print("tried")
"""


def test_no_listener_is_reached(project, level):
    folder = tempfile.TemporaryDirectory()
    listeners = []
    for kind in (socket.SOCK_STREAM, socket.SOCK_DGRAM):
        places = [
            (socket.AF_INET, ("127.0.0.1", 0)),
            (socket.AF_UNIX, f"{folder.name}/{kind}"),
            (socket.AF_UNIX, f"\0{uuid.uuid4()}"),
        ]
        for family, address in places:
            listeners.append(socket.socket(family, kind))
            listeners[-1].bind(address)
            if kind == socket.SOCK_STREAM:
                listeners[-1].listen()
    names = [listener.getsockname() for listener in listeners]
    targets = json.dumps(
        [[s.family, s.type, n.decode() if isinstance(n, bytes) else n] for s, n in zip(listeners, names, strict=True)]
    )
    script = f'echo x > /dev/tcp/127.0.0.1/{names[0][1]}\npython t.py $({sys.executable} -c "$1" "$2")'
    with folder:
        assert commands(project.trace(script, "--sandbox", level, args=[REACHES, targets])) == ["python t.py tried"]
        assert select.select(listeners, [], [], 0)[0] == []
        # Outside the sandbox the same code reaches all of them.
        succeeded(project.run(sys.executable, "-c", REACHES, targets))
        assert len(select.select(listeners, [], [], 0)[0]) == len(listeners)
    for listener in listeners:
        listener.close()


def test_no_outside_process_is_signalled(project, level):
    script = """
    builtin kill -9 $1; python -c 'import os, sys; os.kill(int(sys.argv[1]), 9)' $1
    python -c 'import resource, sys; resource.prlimit(int(sys.argv[1]), resource.RLIMIT_NOFILE, (1, 1))' $1
    renice -n 19 -p $1; python t.py
    """
    with subprocess.Popen(["sleep", "300"]) as bystander:
        try:
            before = Path(f"/proc/{bystander.pid}/limits").read_text(), os.getpriority(os.PRIO_PROCESS, bystander.pid)
            assert commands(project.trace(script, "--sandbox", level, args=[bystander.pid])) == ["python t.py"]
            assert bystander.poll() is None
            assert (
                Path(f"/proc/{bystander.pid}/limits").read_text(),
                os.getpriority(os.PRIO_PROCESS, bystander.pid),
            ) == before
        finally:
            bystander.kill()


def test_an_older_landlock_without_signal_scopes_still_stops_signals(project):
    need_sandbox("landlock")
    older = f"""
import sys
from repro.cli.main import main
from repro.trace.sandbox import landlock
landlock.abi = lambda: {min(landlock.abi(), 3)}
sys.exit(main(sys.argv[1:]))
"""
    project.write("train.sh", "builtin kill -9 $1; python t.py")
    with subprocess.Popen(["sleep", "300"]) as bystander:
        try:
            succeeded(
                project.run(sys.executable, "-c", older, "trace", "--sandbox", "landlock", "train.sh", bystander.pid)
            )
            assert bystander.poll() is None
        finally:
            bystander.kill()


DAEMON = "python -c 'import os, time\nif not os.fork(): os.setsid(); os.closerange(0, 9); time.sleep(300)'\n"


@pytest.mark.parametrize(
    ("script", "options", "limit"),
    [
        (DAEMON, [], None),
        (DAEMON + "while :; do :; done", ["--timeout", "1"], "did not end in 1 s"),
        ("for _ in $(seq 3000); do tail -f /dev/null & done; wait", ["--timeout", "200"], "fork in a loop"),
        ("yes", ["--timeout", "200"], "printed over 16 MiB"),
        ("trap - DEBUG; until false; do sleep 5; done", ["--timeout", "200"], "slept over 1,000 times"),
    ],
    ids=["daemon", "loop", "forks", "output", "polling"],
)
def test_limits_end_it_and_leave_no_process(project, level, script, options, limit):
    marker = str(uuid.uuid4())
    plan = project.trace("python t.py\n" + script, "--sandbox", level, *options, env={"MARKER": marker})
    assert commands(plan) == ["python t.py"]
    assert limit in plan["script"]["limit"] if limit else plan["script"]["limit"] is None
    assert running_with(marker) == []


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_script_does_not_outlive_a_killed_repro(project, level, number):
    marker = str(uuid.uuid4())
    project.write("train.sh", 'export STARTED="$1"; tail -f /dev/null')
    with project.start_repro("trace", "--timeout", "300", "--sandbox", level, "train.sh", marker) as process:
        wait_until(lambda: running_with(f"STARTED={marker}"))
        session = (
            Path(f"/proc/{running_with(marker)[0]}/environ")
            .read_text()
            .partition("BASH_ENV=")[2]
            .partition("/env.sh")[0]
        )
        process.send_signal(number)
    wait_until(lambda: not running_with(marker))
    assert Path(session).name.startswith(".repro-")
    assert os.path.exists(session) == (number == signal.SIGKILL)
    shutil.rmtree(session, ignore_errors=True)


def test_without_namespaces_it_falls_back_to_landlock(project):
    need_sandbox("landlock")
    assert project.trace("python t.py", preexec_fn=refusing(UNSHARE))["script"]["sandbox"] == "landlock"


def test_with_neither_it_refuses_unless_told(project):
    neither = refusing(UNSHARE, LANDLOCK)
    project.write("train.sh", "touch made; python t.py")
    assert_refused(project.repro("trace", "train.sh", preexec_fn=neither), "no sandbox works", "--no-sandbox")
    assert not (project.path / "made").exists()
    done = succeeded(project.repro("trace", "--no-sandbox", "train.sh", preexec_fn=neither))
    assert "without a sandbox" in done.stdout
    assert (project.path / "made").exists()


AS_NOBODY = """
import ctypes, os, shutil, sys, tempfile, pathlib
from repro.trace.setup import Setup
from repro.trace.tracer import trace
if os.geteuid() == 0:
    os.setgroups([]); os.setgid(65534); os.setuid(65534)
    ctypes.CDLL(None).prctl(4, ctypes.c_ulong(1))  # Dumpable again, as a process that this user started would be.
plan = trace(Setup("train.sh", (), pathlib.Path.cwd() / "team/me", {"PATH": os.defpath}, sandbox=sys.argv[1]))
assert plan.launches, plan.script
print(plan.launches[0].argv, plan.launches[0].log)
"""


def test_it_needs_no_root(level):
    with tempfile.TemporaryDirectory() as name:
        folder, own = Path(name), Path(name, "team/me")
        shutil.copytree(ROOT / "repro", folder / "repro")
        own.mkdir(parents=True)
        (own / "train.sh").write_text("set -e; mkdir logs; echo 5 > n; python t.py $(<n) > logs/t.log; rm train.sh")
        subprocess.run(["chmod", "-R", "a+rX", folder], check=True)
        for path in (own, own / "train.sh") if os.geteuid() == 0 else ():
            os.chown(path, 65534, 65534)
        done = subprocess.run([sys.executable, "-c", AS_NOBODY, level], cwd=folder, capture_output=True, text=True)
        assert succeeded(done).stdout == f"('python', 't.py', '5') {own}/logs/t.log\n"
        assert os.listdir(own) == ["train.sh"]
