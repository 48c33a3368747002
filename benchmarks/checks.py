"""How long a static check takes, and what checks and recording add to a torchrun launch that does nothing."""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SCRIPT = """\
export CUDA_DEVICE_MAX_CONNECTIONS=1 NCCL_DEBUG=WARN MY_OWN_SETTING=1
ARGS="{flags}"
mkdir -p logs
torchrun --master_addr 127.0.0.1 --master_port 29617 train.py $ARGS --output_dir out 2>&1 | tee logs/train.log
""".format(flags=" ".join(f"--setting-{number} {number}" for number in range(60)))
# The same runner, with no check and no record.
BARE = """\
import os, pathlib, repro.cli.run
from repro.run.observer import RunOptions
from repro.run.script import start_script
from repro.trace.setup import Setup
start_script(Setup("train.sh", [], pathlib.Path.cwd(), os.environ), "train.sh", RunOptions(check=False))
"""
# Both Pythons load the probe, as a real launcher and its worker do. torch would import these modules too.
SLEEPS = """\
import dataclasses, json, subprocess, sys, typing
subprocess.run([sys.executable, "-c", "import dataclasses, json, threading, time, typing; time.sleep(0.5)"])
"""


def medians(commands, folder, count):
    """Each command's median time, over interleaved rounds."""
    environ = {"PATH": f"{folder}:{Path(sys.executable).parent}:/usr/bin:/bin", "HOME": folder}

    def seconds(argv):
        began = time.perf_counter()
        subprocess.run(argv, cwd=folder, env=environ, check=True, capture_output=True)
        return time.perf_counter() - began

    rounds = [{name: seconds(argv) for name, argv in commands.items()} for _ in range(count)]
    return {name: statistics.median(times[name] for times in rounds) for name in commands}


def main():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "train.sh").write_text(SCRIPT)
        Path(folder, "train.py").touch()
        launch = medians({"bash": ["bash", "train.sh"]}, folder, 5)["bash"]
        # torchrun's own time varies by more than we add, so we measure around a launcher whose worker sleeps.
        Path(folder, "torchrun").write_text(f"#!{sys.executable}\n{SLEEPS}")
        Path(folder, "torchrun").chmod(0o755)
        for git in (["init"], ["add", "."], ["-c", "user.name=b", "-c", "user.email=b@localhost", "commit", "-mall"]):
            subprocess.run(["git", *git], cwd=folder, check=True, capture_output=True)
        commands = {
            "static": ["repro", "check", "--static", "train.sh"],
            "bash": ["bash", "train.sh"],
            "bare": ["python", "-c", BARE],
            "unchecked": ["repro", "run", "--no-check", "train.sh"],
            "checked": ["repro", "run", "train.sh"],
        }
        times = medians(commands, folder, 15)
    added = (times["checked"] - times["unchecked"]) / launch
    print(f"no-op torchrun under bash  {launch:.2f} s")
    print(f"repro check --static       {times['static']:.2f} s (limit 0.5 s)")
    print(f"the quick checks add       {added:.1%} (limit 5%)")
    both, in_all = ((times["checked"] - times[baseline]) / launch for baseline in ("bare", "bash"))
    print(f"checks and recording add   {both:.1%} (limit 10%)")
    print(f"with repro's own start     {in_all:.1%} (limit 5%)")
    return times["static"] > 0.5 or added > 0.05 or both > 0.1 or in_all > 0.05


if __name__ == "__main__":
    sys.exit(main())
