"""A run under an interactive shell keeps its terminal."""

import os
import pty
import select
import signal
import sys
import time
from contextlib import suppress

import pytest

from tests.support.project import default_signals, wait_until

REPRO = f"{sys.executable} -m repro"


class Shell:
    def __init__(self, project):
        self.pid, self._terminal = pty.fork()
        if not self.pid:
            default_signals()
            os.chdir(project.path)
            os.execve("/bin/bash", ["bash", "--norc", "-i"], {**project.env, "PS1": "ready> ", "TERM": "dumb"})
        self._unread = ""
        self.expect("ready> ")

    def type(self, text):
        os.write(self._terminal, text.encode())

    def expect(self, text):
        deadline = time.monotonic() + 60
        while text not in self._unread:
            assert time.monotonic() < deadline, f"no {text!r} in {self._unread!r}"
            if select.select([self._terminal], [], [], 0.1)[0]:
                self._unread += os.read(self._terminal, 4096).decode()
        self._unread = self._unread.partition(text)[2]

    def ends_with(self, status):
        self.expect("ready> "), self.type("echo status=$?\n"), self.expect(f"status={status}")

    def close(self):
        os.close(self._terminal)
        with suppress(ProcessLookupError):
            os.kill(self.pid, signal.SIGKILL)
        os.waitpid(self.pid, 0)


@pytest.fixture
def shell(project):
    shell = Shell(project)
    yield shell
    shell.close()


@pytest.mark.parametrize("source", ["</dev/tty", ""])
def test_a_script_reads_from_the_terminal(project, shell, source):
    project.write("ask.sh", f'echo "name?"; read -r name {source}; echo "hello $name"')
    shell.type(f"{REPRO} run ask.sh\n"), shell.expect("name?"), shell.type("world\n"), shell.expect("hello world")
    shell.ends_with(0)


@pytest.mark.parametrize("command", ["run train.sh", f"run {sys.executable} train.py", "verify --against g train.sh"])
def test_pdb_works(project, shell, command):
    project.write("train.py", "secret = 6 * 7\nbreakpoint()\nprint('step 1 loss 0.5')")
    project.write("train.sh", f"{sys.executable} train.py --output_dir out 2>&1 | tee log")
    project.write("g", "# format: 1\n1 0.5\n")
    shell.type(f"{REPRO} {command}\n"), shell.expect("(Pdb)"), shell.type("p secret + 1000\n"), shell.expect("1042")
    shell.type("c\n"), shell.expect("loss 0.5")
    shell.ends_with(0)


def test_ctrl_c_reaches_a_trainer_behind_tee_once(project, shell):
    source = "import time\ntry:\n print('started', flush=True); time.sleep(60)\n"
    source += "except KeyboardInterrupt:\n time.sleep(1); print('saved')"
    project.write("train.py", source), project.write("train.sh", f"{sys.executable} train.py | tee log")
    shell.type(f"{REPRO} run train.sh\n"), shell.expect("started"), shell.type("\x03"), shell.expect("saved")
    shell.expect("recorded as")


def test_ctrl_c_ends_a_shells_loop(project, shell):
    project.write("train.py", "import time\nprint('started', flush=True); time.sleep(60)")
    shell.type(f"for n in 1 2; do {REPRO} run {sys.executable} train.py; done\n")
    shell.expect("started")
    shell.type("\x03")
    shell.ends_with(130)


def test_ctrl_z_pauses_the_run_until_fg(project, shell):
    project.write("train.sh", "echo $$ >pid; echo started; until [ -e go ]; do sleep 0.05; done; echo finished")
    shell.type(f"{REPRO} run train.sh\n"), shell.expect("started"), shell.type("\x1a"), shell.expect("Stopped")
    with open(f"/proc/{int((project.path / 'pid').read_text())}/stat", "rb", buffering=0) as status:
        wait_until(lambda: b") T " in os.pread(status.fileno(), 200, 0))
    project.write("go"), shell.type("fg\n"), shell.expect("finished")
    shell.ends_with(0)
