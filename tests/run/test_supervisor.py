import signal
import sys
import time
from pathlib import Path

import pytest

from tests.support.project import RETOOL, ZIPFORMER, assert_refused, default_signals, finish, wait_until
from tests.support.tools import need_package

# Like torchrun, it starts its worker in another session.
LAUNCHER = """
import os, signal, sys, time
def note(name, text):
    open(name + ".tmp", "w").write(str(text))
    os.rename(name + ".tmp", name)
if os.fork() == 0:
    os.setsid()
    {worker}
    note("worker.pid", os.getpid())
    time.sleep(300)
while not os.path.exists("worker.pid"):
    time.sleep(0.01)
def stop(number, _):
    note("received", number)
    {on_signal}
for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1):
    signal.signal(number, stop)
note("launcher.pid", os.getpid())
{then}
"""
STUBBORN = "signal.signal(signal.SIGTERM, signal.SIG_IGN)"


def started(project, *args, worker="pass", on_signal="sys.exit(1)", then="time.sleep(300)", preexec_fn=default_signals):
    project.checkout("retool-sft", LAUNCHER.format(worker=worker, on_signal=on_signal, then=then))
    process = project.start_repro(*RETOOL, *args, preexec_fn=preexec_fn)
    wait_until((project.path / "launcher.pid").exists)
    return process


def survivors(project):
    pids = [int(path.read_text()) for path in project.path.glob("*.pid")]
    assert len(pids) == 2
    return [pid for pid in pids if Path(f"/proc/{pid}").exists()]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_reaches_the_trainer_and_leaves_no_process(project, number):
    process = started(project)
    process.send_signal(number)
    assert_refused(finish(process), status=128 + number)
    assert (project.path / "received").read_text() == str(int(number))
    assert survivors(project) == []


def test_a_trainer_may_save_and_choose_its_status(project):
    process = started(project, on_signal="time.sleep(0.5); print('saved'); sys.exit(42)")
    process.terminate()
    done = finish(process)
    assert (done.returncode, done.stdout) == (42, "saved\n")


def test_processes_that_ignore_the_signal_are_killed(project):
    process = started(project, "--grace", "0", worker=STUBBORN, on_signal="pass")
    process.terminate()
    assert finish(process).returncode == 143
    assert survivors(project) == []


def test_no_signal_leads_to_sigkill_unless_grace_is_given(project):
    process = started(project, on_signal="os.path.exists('go') and sys.exit(42)")
    for number in (signal.SIGINT, signal.SIGINT, signal.SIGTERM):
        (project.path / "received").unlink(missing_ok=True)
        process.send_signal(number)
        wait_until((project.path / "received").exists)
        time.sleep(0.6)
    project.write("go")
    process.terminate()
    assert finish(process, 60).returncode == 42


def test_a_crashed_launchers_workers_are_ended(project):
    done = finish(started(project, then="os.kill(os.getpid(), signal.SIGKILL)"))
    assert_refused(done, "left running", status=137)
    assert survivors(project) == []


def test_nohup_holds_and_checkpoint_requests_pass_through(project):
    process = started(project, on_signal="number == 10 and sys.exit(7)", preexec_fn=ignore_hang_ups)
    process.send_signal(signal.SIGHUP)
    process.send_signal(signal.SIGUSR1)
    assert_refused(finish(process), "the trainer ended with status 7", status=7)


def ignore_hang_ups():
    signal.signal(signal.SIGHUP, signal.SIG_IGN)


def test_no_process_is_left_when_we_are_killed(project):
    process = started(project)
    process.kill()
    finish(process)
    assert (project.path / "received").read_text() == str(int(signal.SIGTERM))
    assert survivors(project) == []


def test_the_callers_own_children_are_left_alone(project):
    project.checkout("retool-sft", "print('trained')")
    done = project.run(
        "bash", "-c", 'exec > >(cat; echo "reader finished"); exec "$@"', "-", sys.executable, "-m", "repro", *RETOOL
    )
    assert done.stdout == "trained\nreader finished\n"


def test_a_launcher_that_cannot_start_is_named(project):
    project.checkout("retool-sft")
    (project.bin / "torchrun").write_text("#!/no/such/python\n")
    assert_refused(project.repro(*RETOOL, "--no-check"), "cannot start", status=126)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_real_torchrun_leaves_no_worker(project, number, next_port):
    need_package("torch")
    project.write(
        "zipformer/pretrain.py",
        "import os, time\nopen(f'{os.getpid()}.pid', 'w').write(str(os.getpid()))\ntime.sleep(300)",
    )
    args = (*ZIPFORMER, "--num-nodes", "1", "--master-port", next_port())
    process = project.start_repro(*args, env={"CUDA_VISIBLE_DEVICES": "0,1"}, preexec_fn=default_signals)
    wait_until(lambda: len(list(project.path.glob("*.pid"))) == 2, 120)
    time.sleep(0.2)
    process.send_signal(number)
    assert finish(process).returncode == 128 + number
    assert survivors(project) == []
