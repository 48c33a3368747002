"""Each command on a usual input, on one with ten times the keys and steps, and on one with ten times the launches."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

MOST_TIMES = 10
KEYS, LAUNCHES, STEPS = 200, 3, 200
TRAINER = """
import sys
for step in range(1, int(sys.argv[-1]) + 1):
    print(f"step {step} loss {1 / step:.6f} acc {1 - 1 / step:.4f}")
"""
REPRO = [sys.executable, "-m", "repro"]
COMMANDS = {
    "trace": [*REPRO, "trace", "sweep.sh"],
    "check": [*REPRO, "check", "--static", "sweep.sh"],
    "port": [*REPRO, "port", "sweep.sh"],
    "run": [*REPRO, "run", "sweep.sh"],
    "bash": ["bash", "sweep.sh"],
    "runs": [*REPRO, "runs", "--sort", "acc"],
    "show": [*REPRO, "show", "last"],
    "diff": [*REPRO, "diff", "last:1", "last:2"],
    "report": [*REPRO, "report", "last"],
    "export": [*REPRO, "export", "last"],
    "restore": [*REPRO, "restore", "last", "../restored"],
    "reader": [sys.executable, "-c", "from repro import runs; runs.rows(); runs.metrics()"],
    "replay": [*REPRO, "replay", "last"],
    "test": [*REPRO, "test", "sweep.sh"],
    "pytest": [sys.executable, "-m", "pytest", "--repro-only", "--repro-update"],
    "prune": [*REPRO, "prune", "--keep", "0"],
}


def seconds_at(scale, launches):
    with tempfile.TemporaryDirectory() as top:
        folder = Path(top, "project")
        folder.mkdir()
        (folder / "train.py").write_text(TRAINER)
        (folder / "c.yaml").write_text("".join(f"key{number}: {number}\n" for number in range(KEYS * scale)))
        (folder / "pyproject.toml").write_text('[tool.repro]\nscripts = ["sweep.sh"]\n')
        launch = f"{sys.executable} train.py --config c.yaml --lr $n --length {STEPS * scale}"
        (folder / "sweep.sh").write_text(f"set -e\nfor n in {{1..{launches}}}; do {launch}; done\n")
        found = {}
        for name, argv in COMMANDS.items():
            began = time.perf_counter()
            done = subprocess.run(argv, cwd=folder, capture_output=True, text=True)
            found[name] = time.perf_counter() - began
            assert done.returncode == (name == "diff"), (name, done.stdout[-500:], done.stderr[-500:])
        return found


def main():
    usual, *larger = seconds_at(1, LAUNCHES), seconds_at(10, LAUNCHES), seconds_at(1, 10 * LAUNCHES)
    for name in COMMANDS:
        print(f"{name:<9}{usual[name]:6.2f} s", *(f"{one[name] / usual[name]:5.1f} times" for one in larger))
    return any(one[name] > MOST_TIMES * usual[name] for one in larger for name in COMMANDS if name != "bash")


if __name__ == "__main__":
    sys.exit(main())
