"""A trainer in plain Python, and reading what its runs left."""

import json
import os
import sys
import zlib
from pathlib import Path

from tests.support.project import succeeded

TRAINER = """
import argparse, os, random, sys, time
parser = argparse.ArgumentParser()
texts = {"--data": "data.txt", "--output_dir": "", "--hf-token": "", "--seed": "1"}
for flag, default in {"--lr": 0.1, "--steps": 8, "--pause": 0.0, **texts}.items():
    parser.add_argument(flag, type=type(default), default=default)
args = parser.parse_args()
checkpoint = os.path.join(args.output_dir, "checkpoint")
if os.path.exists(checkpoint):
    sys.exit(print("resuming from", checkpoint))
loss, draw = float(open(args.data).read()), random if args.seed == "none" else random.Random(args.seed)
for step in range(1, args.steps + 1):
    loss *= 1 - (args.lr if step > 2 else 0.1) * draw.random()
    print(f"step {step} loss {loss:.6f}")
    time.sleep(args.pause)
os.makedirs(args.output_dir or ".", exist_ok=True)
seen = [str(loss), args.hf_token, os.environ.get("HF_TOKEN", ""), os.environ.get("MODE", "")]
open(checkpoint, "w").write(" ".join(seen))
"""
LAUNCH = f'{sys.executable} train.py --data data.txt --output_dir out "$@"'


def training_project(project, script=LAUNCH):
    project.write("train.py", TRAINER), project.write("data.txt", "5"), project.write("train.sh", script)
    return project


def train(project, *args, **details):
    """Runs the script afresh, and gives the run's id."""
    (project.path / "out/checkpoint").unlink(missing_ok=True)
    return succeeded(project.repro("run", "train.sh", *args, **details)).stderr.split()[-1]


def shown(project, run="last", **details):
    return json.loads(succeeded(project.repro("show", "--format", "json", run, **details)).stdout)


def verdict(project, *words, **details):
    """What `repro verify` says, with its exit status."""
    done = project.repro("verify", "--format=json", *words, **details)
    assert done.stdout, done.stderr
    return {**json.loads(done.stdout), "status": done.returncode}


def report_of(project, *words, **details):
    """What `repro test` says, with its exit status, and each test by its name."""
    done = project.repro("test", "--format=json", *words, **details)
    assert done.stdout, done.stderr
    report = json.loads(done.stdout)
    return {**report, **{one["name"]: one for one in report["tests"]}, "status": done.returncode}


def listed(project, *options):
    return json.loads(succeeded(project.repro("runs", "--format", "json", *options)).stdout)


def stored(project, name, run="last"):
    return Path(shown(project, run)["folder"], name)


def all_stored(folder):
    """The text of every file under it, with those of snapshots unpacked."""
    contents = ((path, path.read_bytes()) for path in folder.rglob("*") if path.is_file())
    return [os.fsdecode(zlib.decompress(one) if "objects" in path.parts[-4:-2] else one) for path, one in contents]


def git(project, *args):
    return succeeded(project.run("git", "-c", "user.name=t", "-c", "user.email=t@localhost", *args)).stdout


def commit_all(project):
    git(project, "init", "-q"), git(project, "add", "-A"), git(project, "commit", "-qm", "all")
