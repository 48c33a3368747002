"""The runner's throughput against `| tee`, and its peak memory for 100 MB and 1 GB of output."""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROUNDS = 5
MEGABYTES = 1000
LEAST_RATIO, MOST_GROWTH = 0.5, 1.1
TRAINER = f"""#!{sys.executable}
import os, sys
line = b"step:1234 - train/loss:5.1281657218933105 - train/lr(1e-3):5.0 - train/time(s):1.7944338321685790123\\n"
for _ in range(int(os.environ["MEGABYTES"])):
    sys.stdout.buffer.write(line[-100:] * 10_000)
"""
TEE = ["sh", "-c", "torchrun 2>&1 | tee tee.log"]
REPRO = [sys.executable, "-m", "repro", "retool-sft", "--ascend-env", "none", "--no-check"]
SECRETS = {"HF_TOKEN": "hf_" + "x7Kq" * 8, "WANDB_API_KEY": "0f3a9c" * 6}


def measure(argv, folder, megabytes, secrets=None):
    """Seconds from start to exit, and the peak resident megabytes."""
    environ = {"PATH": f"{folder}:/usr/bin:/bin", "MEGABYTES": str(megabytes), **(secrets or {})}
    began = time.perf_counter()
    with subprocess.Popen(argv, cwd=folder, env=environ, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as run:
        _, status, usage = os.wait4(run.pid, 0)
    elapsed = time.perf_counter() - began
    (log,) = folder.rglob("*.log")
    assert (status, log.stat().st_size) == (0, megabytes * 10**6)
    log.unlink()
    shutil.rmtree(folder / ".repro", ignore_errors=True)
    return elapsed, usage.ru_maxrss / 1024


def main():
    cases = {"tee": (TEE, None), "repro": (REPRO, None), "repro, masking two secrets": (REPRO, SECRETS)}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "torchrun").write_text(TRAINER)
        (folder / "torchrun").chmod(0o755)
        rounds = [
            {case: measure(argv, folder, MEGABYTES, env)[0] for case, (argv, env) in cases.items()}
            for _ in range(ROUNDS)
        ]
        small, large = (measure(REPRO, folder, size, SECRETS)[1] for size in (MEGABYTES // 10, MEGABYTES))
    speeds = {case: MEGABYTES / statistics.median(times[case] for times in rounds) for case in cases}
    for case, speed in speeds.items():
        print(f"{case:<28}{speed:6.0f} MB/s  {speed / speeds['tee']:.2f} of tee (least {LEAST_RATIO})")
    print(f"peak memory: {small:.1f} MB for {MEGABYTES // 10} MB of output, {large:.1f} MB for {MEGABYTES} MB")
    return min(speeds.values()) < LEAST_RATIO * speeds["tee"] or large > MOST_GROWTH * small


if __name__ == "__main__":
    sys.exit(main())
