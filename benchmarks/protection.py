"""What protection adds to a launch at each level, as `verify --against` with it and with `--in-place`."""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROUNDS = 15
MOST_SECONDS = 0.2
FOLDERS, FILES_IN_EACH = 20, 25
SCRIPT = f"""rm -rf out; mkdir -p logs; date > logs/start
{sys.executable} train.py --output_dir out 2>&1 | tee logs/train.log
"""
VERIFY = [sys.executable, "-m", "repro", "verify"]


def seconds(folder, level):
    environ = {"PATH": "/usr/bin:/bin", "HOME": str(folder.parent), **({"REPRO_PROTECTION": level} if level else {})}
    argv = [*VERIFY, "--against", "golden.txt", *([] if level else ["--in-place"]), "train.sh"]
    began = time.perf_counter()
    subprocess.run(argv, cwd=folder, env=environ, check=True, capture_output=True)
    return time.perf_counter() - began


def main():
    levels = (None, "overlay", "landlock", "partial")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name, "work")
        for number in range(FOLDERS * FILES_IN_EACH):
            path = folder / f"package{number % FOLDERS}/module{number}.py"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text("x = 1\n" * 1000)
        (folder / "train.py").write_text("print('step 1 loss 0.5'); print('step 2 loss 0.25')")
        (folder / "train.sh").write_text(SCRIPT)
        subprocess.run([*VERIFY, "--save", "golden.txt", "train.sh"], cwd=folder, check=True, capture_output=True)
        rounds = [{level: seconds(folder, level) for level in levels} for _ in range(ROUNDS)]
    plain = statistics.median(times[None] for times in rounds)
    added = {level: statistics.median(times[level] - times[None] for times in rounds) for level in levels[1:]}
    print(f"{'in place':<10}{plain:6.3f} s")
    for level, extra in added.items():
        print(f"{level:<10}{extra:+6.3f} s  {1 + extra / plain:.2f} times (most {MOST_SECONDS} s)")
    return max(added.values()) > MOST_SECONDS


if __name__ == "__main__":
    sys.exit(main())
