"""A small folder in which the real commands run, with an environment of its own."""

import json
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
LEGACY = ROOT / "legacy_sh"
DATA = ROOT / "tests/data"
# See quick_start.pth. And threads that spin while another test has their core would slow both.
QUICK = {"REPRO_TEST_QUICK_START": "1", "OMP_NUM_THREADS": "1"}

TRAINERS = {
    "zipformer": "zipformer/pretrain.py",
    "retool-sft": "verl/trainer/fsdp_sft_trainer.py",
    "deepseek-ocr2": "examples/deepseekocr2/finetune_ocr2.py",
    "pglbox": "tools/static_pglbox_trainer.py",
}
INPUTS = {
    "retool-sft": [
        "ReTool-SFT/data/train-00000-of-00001.parquet",
        "ReTool-SFT/model/Qwen3-4B-Instruct-2507/config.json",
    ],
    "deepseek-ocr2": ["data/output.jsonl", "ckpt/deepseek-ai/DeepSeek-OCR-2/config.json"],
}
ZIPFORMER = ("zipformer", "--master-addr", "127.0.0.1", "--node-rank", "0")
RETOOL = ("retool-sft", "--ascend-env", "none")
OCR = ("deepseek-ocr2", "--ascend-env", "none")
PLAIN_CONFIG = """\
gpus: [0, 1]
graph_data_hdfs_path: ""
graph_data_local_path: "./data/"
num_part: 10
sage_mode: False
metapath_split_opt: False
"""
RECORDER = """
import json, os, sys
call = {"argv": sys.argv[1:], "env": dict(os.environ), "cwd": os.getcwd()}
json.dump(call, open(os.environ["HOME"] + "/call.json", "w"))
"""


def default_signals():
    """Undo what whoever started pytest ignores, as `nohup` and a shell's `&` do."""
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP, signal.SIGTERM, signal.SIGUSR1, signal.SIGALRM):
        signal.signal(number, signal.SIG_DFL)


class Project:
    def __init__(self, folder):
        self.home = folder.resolve()
        self.path = self.home / "work"
        self.bin = self.home / "bin"
        self.path.mkdir(), self.bin.mkdir()
        self.env = {"PATH": f"{self.bin}:/usr/bin:/bin", "HOME": str(self.home), "LANG": "C.UTF-8"}
        # Ranks talk over loopback, whatever the host name resolves to.
        self.env["GLOO_SOCKET_IFNAME"] = "lo"
        self.env |= QUICK

    def write(self, name, content=""):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def program(self, name, python_source):
        path = self.bin / name
        path.write_text(f"#!{sys.executable}\n{textwrap.dedent(python_source)}")
        path.chmod(0o755)
        return path

    def checkout(self, recipe, launcher_source=RECORDER, config=PLAIN_CONFIG):
        """The trainer's file and inputs, and a launcher that runs `launcher_source` in its place."""
        for name in (TRAINERS[recipe], *INPUTS.get(recipe, ())):
            self.write(name)
        if recipe == "pglbox":
            self.config(config)
        self.program("python" if recipe == "pglbox" else "torchrun", launcher_source)

    def config(self, content):
        return self.write("models/graph/config.yaml", content)

    def recorded_call(self):
        path = self.home / "call.json"
        return json.loads(path.read_text()) if path.exists() else None

    def start(self, *argv, env=None, **details):
        details = {"cwd": self.path, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **details}
        environ = {name: str(value) for name, value in {**self.env, **(env or {})}.items() if value is not None}
        return subprocess.Popen(list(map(str, argv)), env=environ, stdin=subprocess.DEVNULL, **details)

    def start_repro(self, *args, **details):
        return self.start(sys.executable, "-m", "repro", *args, **details)

    def run(self, *argv, **details):
        return finish(self.start(*argv, **details))

    def repro(self, *args, **details):
        return finish(self.start_repro(*args, **details))

    def plan(self, recipe, *args, **details):
        return json.loads(succeeded(self.repro(recipe, "--dry-run", "--format", "json", *args, **details)).stdout)

    def trace(self, script, *options, args=(), **details):
        """The JSON plan of a script with this text."""
        self.write("train.sh", textwrap.dedent(script).lstrip("\n"))
        done = self.repro("trace", "--format", "json", *options, "train.sh", *args, **details)
        assert done.stdout, done.stderr
        return json.loads(done.stdout)

    def launch(self, *args, **details):
        return step(self.plan(*args, **details), "launch")


def finish(process, timeout=600):
    try:
        stdout, stderr = process.communicate(timeout=timeout)
    finally:
        process.terminate()
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def succeeded(done):
    assert done.returncode == 0, f"{done.stdout[-4000:]}\n{done.stderr[-4000:]}"
    return done


def assert_refused(done, *phrases, status=1):
    output = done.stdout + done.stderr
    assert done.returncode == status, output
    assert "Traceback" not in output
    for phrase in phrases:
        assert phrase in output


def step(plan, kind):
    (found,) = (step for step in plan["steps"] if step["kind"] == kind)
    return found


def launches(plan):
    return [step for step in plan["steps"] if step["kind"] == "launch"]


def commands(plan):
    return [" ".join(launch["argv"]) for launch in launches(plan)]


def value_of(argv, flag):
    (index,) = (index for index, word in enumerate(argv) if word == flag)
    return argv[index + 1]


def wait_until(condition, seconds=40):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
