"""`show` and `diff` on runs of a million steps, against runs of ten."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TRAINER = (
    "import sys\nfor step in range(1, int(sys.argv[1]) + 1):\n    print(f'step {step} loss {1 / step:.9f} lr 0.001')"
)
COMMANDS = {"show": ["show", "last"], "diff": ["diff", "last~1", "last"]}
MOST_TIMES, MOST_MEGABYTES = 15, 200


def measured(words, folder):
    """Its seconds, and its peak memory in MB."""
    began = time.perf_counter()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen([sys.executable, "-m", "repro", *words], cwd=folder, env={"HOME": folder}, **quiet)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, words
    return time.perf_counter() - began, usage.ru_maxrss / 1000


def of_runs(steps):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "train.py").write_text(TRAINER)
        for _ in range(2):
            measured(["run", sys.executable, "train.py", str(steps)], folder)
        rounds = {name: [measured(words, folder) for _ in range(5)] for name, words in COMMANDS.items()}
    return {name: [statistics.median(column) for column in zip(*rounds[name], strict=True)] for name in rounds}


def main():
    short, long = of_runs(10), of_runs(1_000_000)
    figures = {name: (long[name][0] / short[name][0], long[name][1]) for name in COMMANDS}
    for name, (times, megabytes) in figures.items():
        print(f"{name}: {times:.1f} times (limit {MOST_TIMES}), {megabytes:.0f} MB (limit {MOST_MEGABYTES})")
    return any(times > MOST_TIMES or megabytes > MOST_MEGABYTES for times, megabytes in figures.values())


if __name__ == "__main__":
    sys.exit(main())
