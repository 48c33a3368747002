"""Who gets a signal, and when: trainers behind pipes and wrappers, and the workers of a launcher that has died."""

import os
import shlex
import signal
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from repro.record.processes import process_start
from tests.support.project import assert_refused, default_signals, finish, succeeded, wait_until
from tests.support.runs import shown
from tests.support.tools import need_package

# It notes each signal. Saving takes a while, so that a second signal, or the end of its reader, would show.

pytestmark = pytest.mark.slow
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
DETACHED = """
import os, time
open("pid", "w").write(str(os.getpid()))
while not os.path.exists("go"):
    time.sleep(0.02)
print("step 1 loss 0.5")
raise SystemExit(3)
"""
# Like torchrun, it starts its rank in another session.
LAUNCHER = """
import os, signal, subprocess, sys, time
worker = subprocess.Popen([sys.executable, "train.py"], start_new_session=True, env={**os.environ, "LOCAL_RANK": "0"})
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
    return [pid for path in project.path.glob("pid*") if (pid := int(path.read_text() or 0))]


def text(project, name):
    return (project.path / name).read_text()


def start(project, script, options=()):
    project.write("train.sh", script)
    details = {"preexec_fn": default_signals, "start_new_session": True}
    process = project.start_repro("run", "--no-check", *options, "train.sh", **details)
    wait_until((project.path / ("launched" if "torchrun" in script else "pid")).exists)
    return process


def signalled(project, script, number, options=(), send=os.kill):
    process = start(project, script, options)
    send(process.pid, number)
    return finish(process, 60)


PIPELINES = [
    "python train.py 2>&1 | tee log",
    "python train.py | grep saving | sort | tee log",
    "python train.py > >(tee log) 2>&1",
    "exec > >(tee log); python train.py",
    'python train.py | while read -r line; do echo "$line" >>log; done',
    "mkfifo fifo; cat fifo >log & python train.py >fifo",
    "{ python train.py; } 2>&1 | cat >log",
    "yes | python train.py | tee log",
    "torchrun forwards | tee log",
]


@pytest.mark.parametrize("script", [*PIPELINES, "timeout 999 python train.py | tee log"])
def test_sigterm_to_repro_alone_reaches_the_trainer_once_and_spares_its_reader(project, script):
    assert "Traceback" not in signalled(project, script, signal.SIGTERM).stderr
    wait_until(lambda: text(project, "log"))
    assert (text(project, "saved"), text(project, "log")) == (str(int(signal.SIGTERM)), "saving\n")
    assert not any(map(process_start, pids(project)))


@pytest.mark.parametrize("script", [*PIPELINES, "timeout 999 python train.py | tee log"])
def test_sigint_to_repro_alone_reaches_the_trainer_once_and_it_saves(project, script):
    assert "Traceback" not in signalled(project, script, signal.SIGINT).stderr
    assert text(project, "saved") == str(int(signal.SIGINT))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
@pytest.mark.parametrize("script", PIPELINES)
def test_a_signal_to_the_group_reaches_the_trainer_once_and_it_saves_without_its_reader(project, script, number):
    signalled(project, script, number, send=os.killpg)
    assert text(project, "saved") == str(int(number))


def test_what_the_trainer_prints_after_its_reader_has_died_is_shown(project):
    assert "saving" in signalled(project, "python train.py 2>&1 | tee log", signal.SIGINT, send=os.killpg).stderr


def test_a_reader_that_leaves_with_no_signal_still_breaks_the_pipe(project):
    project.write("talks.py", "while True: print('line', flush=True)")
    project.write("train.sh", "python talks.py | head -1")
    done = project.repro("run", "train.sh")
    # Python gives 120 where its last flush fails too.
    assert (done.stdout, done.returncode in (1, 120), "BrokenPipeError" in done.stderr) == ("line\n", True, True)


@pytest.mark.parametrize("trap", ["kill $!; wait", "kill $!; exit"])
def test_a_script_that_passes_the_signal_on_is_not_doubled(project, trap):
    signalled(project, f"python train.py >log & trap '{trap}' TERM; wait", signal.SIGTERM)
    assert text(project, "saved") == "15"


def test_a_signal_by_the_trainers_name_reaches_it_once(project):
    mark = f"mark-of-{os.getpid()}"
    process = start(project, f"python train.py {mark} | tee log")
    named = [path for path in Path("/proc").glob("[0-9]*") if mark in command_line(path)]
    for path in named:
        os.kill(int(path.name), signal.SIGTERM)
    assert finish(process, 60).returncode == 0 and text(project, "saved") == "15"


def command_line(path):
    with suppress(OSError):
        return (path / "cmdline").read_text()
    return ""


def test_a_script_that_traps_the_signal_decides_for_itself(project):
    project.write("waits.py", "import os, time\nopen('pid', 'w').write('0')\ntime.sleep(1.5)\nprint('trained')")
    done = signalled(project, "trap 'echo trapped' TERM; python waits.py", signal.SIGTERM)
    assert (done.returncode, done.stdout) == (0, "trained\ntrapped\n")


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
    assert signalled(project, "echo $$ >pid; exec sleep 300", signal.SIGUSR1).returncode == 128 + signal.SIGUSR1


@pytest.mark.parametrize("script", ["torchrun waits | tee log", "torchrun waits >log"])
def test_a_worker_gets_the_signal_that_its_launcher_died_of(project, script):
    assert_refused(signalled(project, script, signal.SIGTERM), status=143)
    wait_until(lambda: text(project, "log"))
    assert (text(project, "saved"), text(project, "log")) == ("15", "saving\n")


@pytest.mark.parametrize("detach", ["nohup", "setsid"])
@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_detached_launch_outlives_a_hang_up_and_is_recorded_to_its_end(project, detach, send):
    project.write("waits.py", DETACHED)
    done = signalled(project, f"{detach} python waits.py >log 2>&1 & wait", signal.SIGHUP, send=send)
    assert_refused(done, "go on in the background", status=129)
    assert shown(project)["status"] == "running"
    project.write("go")
    wait_until(lambda: shown(project)["last_loss"] == "0.5")
    assert (shown(project)["status"], shown(project)["exit_status"]) == ("failed", 3)


def test_a_script_that_only_starts_a_nohup_job_returns_at_once(project):
    project.write("waits.py", DETACHED)
    assert finish(start(project, "nohup python waits.py >log 2>&1 &"), 60).returncode == 0
    succeeded(project.repro("cancel", "last"))
    wait_until(lambda: shown(project)["status"] == "stopped")
    assert not any(map(process_start, pids(project)))


def test_a_background_launch_outlives_the_ctrl_c_for_its_tail(project):
    project.write("waits.py", DETACHED)
    done = signalled(project, "touch log; python waits.py >log 2>&1 & tail -f log", signal.SIGINT, send=os.killpg)
    assert done.returncode == 130 and process_start(*pids(project))
    project.write("go")
    wait_until(lambda: shown(project)["status"] == "failed")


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


def test_a_trainer_can_print_and_save_when_the_inner_process_is_killed(project):
    process = start(project, "echo $PPID >inner; python train.py | tee log >/dev/null")
    os.kill(int(text(project, "inner")), signal.SIGKILL)
    assert finish(process, 60).returncode == 137
    wait_until((project.path / "saved").exists)
    assert text(project, "log") == "saving\n"


def test_a_trainer_saves_when_a_scheduler_signals_every_process(project):
    process = start(project, "python train.py | tee log")
    every = [path for path in Path("/proc").glob("[0-9]*") if is_in(path, project)]
    for path in every:
        os.kill(int(path.name), signal.SIGTERM)
    assert finish(process, 60).returncode == 143 and text(project, "saved") == "15"


def is_in(process, project):
    with suppress(OSError):
        return (process / "cwd").readlink() == project.path
    return False


def test_a_launcher_that_the_script_kills_outright_loses_its_ranks(project):
    script = "torchrun waits >log & until [ -e launched ]; do sleep 0.02; done; sleep 0.5; kill -9 $!; wait"
    assert finish(start(project, script), 60).returncode == 0
    assert text(project, "saved") == "15"


@pytest.mark.parametrize("in_a_script", [True, False])
@pytest.mark.parametrize("how", ["start_new_session=True", "shell=True"])
def test_a_backup_that_a_rank_started_outlives_its_failed_launcher(project, in_a_script, how):
    command = ["sh", "-c", "until [ -e go ]; do sleep 0.05; done; touch backed-up"]
    words = command if "session" in how else f"nohup {shlex.join(command)} &"
    source = f"import subprocess, time\nsubprocess.Popen({words!r}, {how}, stdout=-3, stderr=-3)\n"
    project.write("train.py", source + "time.sleep(0.6)\nopen('pid', 'w').write('0')\nraise SystemExit(3)")
    project.write("train.sh", "torchrun waits")
    assert project.repro("run", "--no-check", *(["train.sh"] if in_a_script else ["torchrun", "waits"])).returncode == 3
    project.write("go")
    wait_until((project.path / "backed-up").exists)


def test_the_job_gets_the_callers_descriptors(project):
    project.write("reads.py", "import sys; print(open(sys.argv[1]).read())")
    done = project.run("bash", "-c", f"{sys.executable} -m repro run python reads.py <(echo piped)")
    assert succeeded(done).stdout.split() == ["piped"]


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
    done = finish(process)
    # Bash may outlive a SIGINT that its command has handled, and `tee` must not hide torchrun's status then.
    assert done.returncode in {signal.SIGTERM: [143], signal.SIGINT: [130, 1]}[number]
    for rank in "01":
        assert text(project, f"saved{rank}") == str(int(number))
        assert f"saving{rank}" in text(project, "log") + done.stderr
