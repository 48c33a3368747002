"""Who gets a signal, and when: trainers behind pipes and wrappers, and the workers of a launcher that has died."""

import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from repro.record.processes import process_start
from tests.run.test_supervisor import default_signals
from tests.support.project import assert_refused, finish, succeeded, wait_until
from tests.support.tools import need_package

# It notes each signal. Saving takes a while, so that a second signal, or the end of its reader, would show.
TRAINER = """
import os, signal, sys, time
rank = os.environ.get("RANK", "")
reader, writer = os.pipe()
os.set_blocking(writer, False)
signal.set_wakeup_fd(writer)
for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
    signal.signal(number, lambda *_: None)
open(f"draft{rank}", "w").write(str(os.getpid())), os.rename(f"draft{rank}", f"pid{rank}")
received = os.read(reader, 1)
while os.path.exists("hold"):
    time.sleep(0.02)
time.sleep(0.5)
os.write(1, f"saving{rank}\\n".encode())
os.write(writer, b"\\0")
open(f"saved{rank}", "w").write(" ".join(str(number) for number in received + os.read(reader, 99) if number))
"""
# Like torchrun, it starts its worker in another session.
LAUNCHER = """
import os, signal, subprocess, sys, time
worker = subprocess.Popen([sys.executable, "train.py"], start_new_session=True)
if sys.argv[1] == "forwards":
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: worker.send_signal(number))
while not os.path.exists("pid"):
    time.sleep(0.02)
open("launched", "w")
if sys.argv[1] == "killed":
    os.kill(os.getpid(), signal.SIGKILL)
sys.exit(int(sys.argv[1]) if sys.argv[1].isdigit() else worker.wait())
"""
# A run that waits for this has hung.
LONG_GRACE = ("--grace", "9999")


@pytest.fixture(autouse=True)
def programs(project):
    project.write("train.py", TRAINER)
    project.program("torchrun", LAUNCHER), project.program("unknown", TRAINER)
    (project.bin / "python").symlink_to(sys.executable)
    yield
    for pid in pids(project):
        with suppress(OSError):
            if Path(f"/proc/{pid}/cwd").resolve() == project.path:
                os.kill(pid, signal.SIGKILL)


def pids(project):
    return [int(path.read_text()) for path in project.path.glob("pid*")]


def text(project, name):
    return (project.path / name).read_text()


def start(project, script, options=LONG_GRACE):
    project.write("train.sh", script)
    process = project.start_repro("run", "--no-check", *options, "train.sh", preexec_fn=default_signals)
    wait_until((project.path / ("launched" if "torchrun" in script else "pid")).exists)
    return process


def signalled(project, script, number, options=LONG_GRACE):
    process = start(project, script, options)
    process.send_signal(number)
    return finish(process, 60)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
@pytest.mark.parametrize(
    "script",
    [
        "python train.py 2>&1 | tee log",
        "python train.py | grep saving | sort | tee log",
        "python train.py > >(tee log) 2>&1",
        "exec > >(tee log); python train.py",
        "python train.py | tee >(cat >log)",
        'python train.py | while read -r line; do echo "$line" >>log; done',
        "python train.py | python copy_lines.py >log",
        "mkfifo fifo; cat fifo >log & python train.py >fifo",
        "{ python train.py; } 2>&1 | cat >log",
        "timeout 999 python train.py | tee log",
        "timeout 999 bash -c 'python train.py | tee log'",
        "setsid -w python train.py | tee log",
        "yes | python train.py | tee log",
        "yes | unknown | tee log",
        "unknown | tee log",
        "torchrun forwards | tee log",
        "python train.py > >(tee log) & trap 'kill -TERM $!; wait' TERM; wait",
    ],
)
def test_a_stopped_trainer_gets_one_signal_and_can_print_and_save(project, script, number):
    project.write("copy_lines.py", "import sys; sys.stdout.writelines(sys.stdin)")
    assert_refused(signalled(project, script, number), status=128 + number)
    assert (text(project, "saved"), text(project, "log")) == (str(int(number)), "saving\n")
    assert not any(map(process_start, pids(project)))


def test_a_hang_up_spares_the_reader_too(project):
    assert_refused(signalled(project, "python train.py | tee log", signal.SIGHUP), "saving", status=129)


@pytest.mark.parametrize("number", [signal.SIGUSR1, signal.SIGUSR2])
@pytest.mark.parametrize(
    "launch",
    [
        "python train.py | tee log",
        "timeout 999 python train.py | tee log",
        "torchrun waits | tee log",
        "python train.py >log & trap 'kill -USR1 $!' USR1; trap 'kill -USR2 $!' USR2; until wait; do :; done",
    ],
)
def test_a_checkpoint_request_reaches_the_trainer_once_and_ends_nothing(project, launch, number):
    assert "went on" in succeeded(signalled(project, f"{launch}\necho went on", number)).stdout
    assert (text(project, "saved"), text(project, "log")) == (str(int(number)), "saving\n")


def test_a_checkpoint_request_that_nothing_handles_ends_the_run(project):
    assert signalled(project, "echo $$ >pid; sleep 300", signal.SIGUSR1).returncode == 128 + signal.SIGUSR1


@pytest.mark.parametrize("script", ["torchrun waits | tee log", "trap : TERM; torchrun waits | tee log"])
def test_a_worker_gets_the_signal_that_its_launcher_died_of(project, script):
    assert_refused(signalled(project, script, signal.SIGTERM), status=143)
    assert (text(project, "saved"), text(project, "log")) == ("15", "saving\n")


def test_a_server_stays_until_the_trainer_has_saved(project):
    server = "(setsid sh -c 'trap \"ls saved >seen; exit\" TERM; touch up; while :; do sleep 0.05; done' &)"
    signalled(project, f"{server}; until [ -e up ]; do sleep 0.02; done; python train.py", signal.SIGTERM)
    assert text(project, "seen") == "saved\n"


def test_a_background_job_that_ignores_ctrl_c_is_not_awaited(project):
    assert signalled(project, "sleep 300 & python train.py", signal.SIGINT).returncode == 130


@pytest.mark.parametrize("script", ["python waits.py; touch went-on", "(python waits.py; touch went-on) | tee log"])
def test_a_script_does_not_go_on_after_ctrl_c_has_ended_its_trainer(project, script):
    project.write("waits.py", "import os, time\nopen('pid', 'w').write(str(os.getpid()))\ntime.sleep(300)")
    assert signalled(project, script, signal.SIGINT).returncode == 130
    assert not (project.path / "went-on").exists()


def test_a_reader_writes_its_last_lines_after_the_trainer_is_killed(project):
    project.write("hold")
    done = signalled(project, "{ echo first; python train.py; } | sort >log", signal.SIGTERM, ("--grace", "0"))
    assert (done.returncode, text(project, "log")) == (143, "first\n")
    assert not any(map(process_start, pids(project)))


def test_a_paused_trainer_saves_too(project):
    process = start(project, "python train.py | tee log")
    os.kill(*pids(project), signal.SIGSTOP)
    wait_until(lambda: ") T " in Path(f"/proc/{pids(project)[0]}/stat").read_text())
    process.terminate()
    assert_refused(finish(process, 60), "saving", status=143)


def test_a_trainer_that_a_command_left_can_print_and_save(project):
    project.program("leaves", "import os; os.system('unknown | tee log & until [ -e pid ]; do sleep 0.02; done')")
    assert "left running" in succeeded(project.repro("run", "--no-check", *LONG_GRACE, "leaves")).stderr
    assert (text(project, "saved"), text(project, "log")) == ("15", "saving\n")


def test_a_trainer_can_print_and_save_when_the_inner_process_is_killed(project):
    process = start(project, "echo $PPID >inner; python train.py | tee log >/dev/null")
    os.kill(int(text(project, "inner")), signal.SIGKILL)
    assert finish(process, 60).returncode == 137
    assert (project.path / "saved").exists() and text(project, "log") == "saving\n"


def test_a_trainer_saves_when_a_scheduler_ends_its_reader_too(project):
    project.write("hold")
    process = start(project, "python train.py | sh -c 'echo $$ >draft.tee; mv draft.tee reader; exec tee log'")
    wait_until((project.path / "reader").exists)
    reader, (trainer,) = int(text(project, "reader")), pids(project)
    passing = int(Path(f"/proc/{trainer}/stat").read_text().split()[3])
    open_files = len(os.listdir(f"/proc/{passing}/fd"))
    for pid in (passing, trainer, reader, process.pid):
        os.kill(pid, signal.SIGTERM)
    wait_until(lambda: not process_start(reader) and len(os.listdir(f"/proc/{passing}/fd")) > open_files)
    (project.path / "hold").unlink()
    assert finish(process, 60).returncode == 143
    assert (project.path / "saved").exists()


@pytest.mark.parametrize(("end", "status"), [("killed", 137), ("3", 3)])
@pytest.mark.parametrize("output", [">log 2>&1", "| tee log", "> >(tee log); wait $!"])
def test_the_workers_of_a_dead_launcher_end_before_the_script_goes_on(project, end, status, output):
    done = finish(start(project, f"torchrun {end} {output}; ls saved >seen"), 60)
    assert_refused(done, status=status)
    assert (text(project, "saved"), text(project, "seen")) == ("15", "saved\n")
    assert "saving\n" in text(project, "log")
    assert not any(map(process_start, pids(project)))


def test_a_worker_that_does_not_end_is_killed_after_the_grace(project):
    project.write("hold")
    assert finish(start(project, "torchrun killed | tee log", ("--grace", "0")), 60).returncode == 137
    assert not any(map(process_start, pids(project)))


def test_a_daemon_of_a_successful_launch_outlasts_a_later_failure(project):
    project.write("fails.py", "raise SystemExit(3)")
    assert finish(start(project, "torchrun 0 >log 2>&1; python fails.py"), 60).returncode == 3
    assert process_start(*pids(project)) and not (project.path / "saved").exists()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_two_real_ranks_behind_tee_save(project, number, next_port):
    need_package("torch")
    launch = f"python -m torch.distributed.run --nproc_per_node 2 --master_port {next_port()} train.py"
    project.write("train.sh", f"{launch} 2>&1 | tee log")
    (project.bin / "python").unlink()
    environ = {"PATH": f"{os.path.dirname(sys.executable)}:{project.env['PATH']}"}
    process = project.start_repro("run", "train.sh", env=environ, preexec_fn=default_signals)
    wait_until(lambda: len(pids(project)) == 2, 120)
    process.send_signal(number)
    assert finish(process).returncode == 128 + number
    for rank in "01":
        assert text(project, f"saved{rank}") == str(int(number)) and f"saving{rank}" in text(project, "log")
